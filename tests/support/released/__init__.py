"""What each release gave, asked through public names only, so that any later version can be asked the same.

`record.py` ran once, with the release installed, and wrote the answers to `tests/golden`.
"""

from pathlib import Path

GOLDEN = Path(__file__).parents[2] / "golden/v1"
