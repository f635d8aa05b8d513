"""Deinterlacing decoded frames with FFmpeg's filters."""

import gc
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

from packfmt.codecs.libraries import import_av

_BY_NEIGHBOURS = ("bwdif", "mode=send_frame:parity=auto:deint=interlaced:threads=1")
_ON_ITS_OWN = ("estdif", "mode=frame:parity=auto:threads=1")  # bwdif would take a lone frame for a still scene


def with_whole_images(frames: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Each frame, and the image to show for it: the frame itself, or its earlier field made whole."""
    for _, alike in groupby(frames, _form_of):  # a filter serves one form
        yield from _of_one_form(alike)


def _of_one_form(frames: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    for frame in frames:
        if frame.interlaced_frame:
            yield from _filtered(frame, frames)
            return
        yield frame, frame


def _form_of(frame: Any) -> tuple[int, int, str, int, int]:
    return frame.width, frame.height, frame.format.name, int(frame.colorspace), int(frame.color_range)


def _filtered(first: Any, rest: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    """The filter lags by one frame, and gives the last one when it gets None."""
    av, second = import_av(), next(rest, None)
    graph = _graph(first, _ON_ITS_OWN if second is None else _BY_NEIGHBOURS)
    waiting: deque[Any] = deque()
    for frame in [first, None] if second is None else chain([first, second], rest, [None]):
        graph.vpush(frame)
        if frame is not None:
            waiting.append(frame)
        while waiting:
            try:
                image = graph.vpull()
            except av.BlockingIOError:
                break
            original = waiting.popleft()
            # The graph may have converted a progressive frame to a pixel format that the filter takes.
            yield original, image if original.interlaced_frame else original


def _graph(frame: Any, name_and_options: tuple[str, str]) -> Any:
    gc.collect()  # PyAV's graphs refer to themselves, so those of earlier videos still hold their frames
    graph = import_av().filter.Graph()
    source = "width={}:height={}:pix_fmt={}:colorspace={}:range={}:time_base=1/25".format(*_form_of(frame))
    graph.link_nodes(graph.add("buffer", source), graph.add(*name_and_options), graph.add("buffersink")).configure()
    return graph
