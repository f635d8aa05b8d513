"""Libraries that may be missing. PyAV is an extra, and takes long to import.

simplejpeg has no wheel for some Pythons. Where it is None, Pillow does its work.
"""

import ctypes
import functools
import importlib
import importlib.util
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import needs_extra

_KNOWN_AVUTILS = (60, 61)  # of FFmpeg 8 and 9
_FFMPEG_FUNCTIONS = (
    *("avcodec_find_decoder_by_name", "avcodec_alloc_context3", "av_opt_set_int", "avcodec_open2"),
    *("avcodec_flush_buffers", "avcodec_free_context", "av_packet_alloc", "av_new_packet", "av_packet_free"),
    *("av_frame_alloc", "av_frame_free", "avcodec_send_packet", "avcodec_receive_frame"),
)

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
    names = ("libdeflate_alloc_decompressor", "libdeflate_zlib_decompress", "libdeflate_free_decompressor")
    return _addresses([_file_of("deflate._deflate")], names)


@functools.cache
def ffmpeg() -> NDArray | None:
    """The addresses of the functions in core/video/h264.h, as PyAV has loaded them.

    None where they cannot be found, or for a version whose structures the core does not know. PyAV then decodes.
    """
    av = import_av()
    if av.library_versions["libavutil"][0] not in _KNOWN_AVUTILS:
        return None
    dlls = Path(av.__file__).parent.with_suffix(".libs").glob("av*.dll")  # Windows looks in no library that is linked
    addresses = _addresses([_file_of("av.codec.context"), *dlls], _FFMPEG_FUNCTIONS)
    return np.array(addresses, np.uint64) if all(addresses) else None


def _file_of(module: str) -> Path:
    return Path(importlib.import_module(module).__file__ or "")


def _addresses(files: Iterable[Path], names: Iterable[str]) -> tuple[int, ...]:
    """In these libraries or the ones that they link. 0 for a function that is not found."""
    libraries = [ctypes.CDLL(str(file)) for file in files]
    functions = (next((getattr(one, name) for one in libraries if hasattr(one, name)), 0) for name in names)
    return tuple(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions)
