"""simplejpeg has no wheel for some Pythons. Where it is None, Pillow does its work."""

import importlib
import importlib.util
from typing import Any

simplejpeg: Any = importlib.import_module("simplejpeg") if importlib.util.find_spec("simplejpeg") else None
