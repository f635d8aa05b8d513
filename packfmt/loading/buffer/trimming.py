"""Giving freed memory back to the system, for what lies in no arena: values of varying size, batches and downloads.

glibc keeps what is freed for the thread that allocated it. Other threads read the cache than the disk, and each epoch
has new ones, so several threads could each come to keep a whole window.
"""

import ctypes
import sys

import psutil

from packfmt.base.text import MIB

_SLACK, _SLACK_SIDE_BY_SIDE = 48 * MIB, 96 * MIB  # more buffers come and go when many reads are under way
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_most_in_use = 0


def trim_if_grown(*, side_by_side: bool) -> None:
    """Only past the most that the process has needed, since pages that were given back take time to get again."""
    global _most_in_use
    if _malloc_trim and _resident() > _most_in_use + (_SLACK_SIDE_BY_SIDE if side_by_side else _SLACK):
        _malloc_trim(ctypes.c_size_t(0))
        _most_in_use = max(_most_in_use, _resident())


def _resident() -> int:
    """Without mapped files."""
    memory = psutil.Process().memory_info()
    return int(memory.rss - memory.shared)
