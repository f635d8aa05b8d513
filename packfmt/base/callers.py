"""Who has called this code."""

import inspect
from collections.abc import Iterator
from types import FrameType


def calling_frames() -> Iterator[tuple[str, FrameType]]:
    """This thread's frames, from the innermost on, each after the name of its module."""
    frame = inspect.currentframe()
    while frame:
        yield str(frame.f_globals.get("__name__")), frame
        frame = frame.f_back
