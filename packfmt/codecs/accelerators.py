"""Two compiled libraries that have no wheel for some Pythons and CPUs. Where one is None, Pillow does its work."""

import importlib
import importlib.util
from typing import Any


def _if_installed(name: str) -> Any:
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


simplejpeg = _if_installed("simplejpeg")
resizer = _if_installed("cykooz_resizer")
