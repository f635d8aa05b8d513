"""Libraries that may be missing. PyAV is an extra, and takes long to import.

simplejpeg has no wheel for some Pythons. Where it is None, Pillow does its work.
"""

import importlib
import importlib.util
from typing import Any

from packfmt.base.errors import needs_extra

simplejpeg: Any = importlib.import_module("simplejpeg") if importlib.util.find_spec("simplejpeg") else None


def import_av() -> Any:
    with needs_extra("video", "av"):
        import av
    return av
