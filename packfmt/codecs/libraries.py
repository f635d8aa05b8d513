"""Libraries that may be missing. PyAV is an extra, and takes long to import.

simplejpeg has no wheel for some Pythons. Where it is None, Pillow does its work.
"""

import ctypes
import functools
import importlib
import importlib.util
from typing import Any

from packfmt.base.errors import needs_extra

simplejpeg: Any = importlib.import_module("simplejpeg") if importlib.util.find_spec("simplejpeg") else None


def import_av() -> Any:
    with needs_extra("video", "av"):
        import av
    return av


@functools.cache
def inflater() -> tuple[int, ...]:
    """The addresses of libdeflate's functions, with which the core inflates PNGs.

    They are zeros on a platform whose modules do not export them, and Pillow then decodes PNGs.
    """
    library = ctypes.CDLL(importlib.import_module("deflate._deflate").__file__)
    names = ("libdeflate_alloc_decompressor", "libdeflate_zlib_decompress", "libdeflate_free_decompressor")
    return tuple(ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value or 0 for name in names)
