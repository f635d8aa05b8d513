"""Looking into files before a build: which are videos, and how large their JPEG frames would be."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import IO

from packfmt.base.text import KIB
from packfmt.codecs.image.encode import encode_pixels
from packfmt.codecs.video.files import VideoFile, opened_video
from packfmt.codecs.video.ranges import Range
from packfmt.sources.files.kinds import ARCHIVE_SUFFIX, OTHER, VIDEO, kind_by_name, suffix_of
from packfmt.sources.files.tree import Entry, Result, Tree
from packfmt.sources.media.items import Item
from packfmt.sources.options import Options

H264_ADVICE = "For a pack near the size of the files, add --codec h264."

_SIDE_FILES = ("json", "jsonl", "txt", "csv", "cls", "xml", "npy", "npz")
_FILES_TRIED = 6
_LARGE_GROWTH = 3
_BYTES_THAT_MATTER = 100 * KIB
_SECONDS_TRIED = 2


def with_videos_found(tree: Tree, entries: Sequence[Entry]) -> list[Entry]:
    """FFmpeg knows many containers that neither a suffix nor the first bytes give away."""
    entries = list(entries)
    unknown = [at for at, entry in enumerate(entries) if _may_be_a_video(entry)] if find_spec("av") else []
    with closing(tree):
        for number in tree.reading_order([entries[at] for at in unknown]):
            at = unknown[number]
            if _looked_into(tree, entries[at], lambda video: next(video.frames(), None) is not None):
                entries[at] = entries[at]._replace(kind=VIDEO)
    return entries


def jpeg_size_notes(tree: Tree, files: Sequence[Entry], options: Options) -> list[str]:
    """Judged by one frame from each of a few files."""
    files = list({entry.name: entry for entry in files}.values())
    look = partial(_size_as_jpegs, options)
    with closing(tree):
        sizes = [(entry.size, _looked_into(tree, entry, look)) for entry in tree.sample(files, _FILES_TRIED)]
    before, after = sum(size for size, stored in sizes if stored), sum(stored or 0 for _, stored in sizes)
    growth = after / max(before, 1)
    if growth < _LARGE_GROWTH or growth * sum(entry.size for entry in files) < _BYTES_THAT_MATTER:
        return []
    return [f"As JPEG frames, these videos take about {growth:.0f} times the room of their files. {H264_ADVICE}"]


def some_lengths(tree: Tree, files: Sequence[Entry]) -> dict[str, float]:
    """In seconds and by name, for a few of the files whose headers tell."""
    tried = tree.sample(list({entry.name: entry for entry in files}.values()), _FILES_TRIED)
    with closing(tree):
        lengths = {entry.name: _looked_into(tree, entry, lambda video: video.seconds) for entry in tried}
    return {name: seconds for name, seconds in lengths.items() if seconds}


def stated_frames(tree: Tree, entry: Entry) -> int:
    """As its header says, or 0."""
    return _looked_into(tree, entry, lambda video: video.stated_count) or 0


def abridged(tree: Tree, item: Item) -> Item:
    """The first seconds of a video, for a dry run. Its file's size shrinks to their share of what the item wants."""
    (entry,), wanted = item.files, item.range
    with closing(tree):
        start, seconds, rate = _looked_into(tree, entry, _timing) or (0, 0, 1)
    if not seconds:
        return item
    unit = 1 if wanted.in_seconds else rate
    length = max(min(wanted.stop / unit, seconds) - wanted.start / unit, 1 / rate)
    taken = min(length, _SECONDS_TRIED)
    shrunk = entry._replace(size=round(entry.size * taken / length))
    return replace(item, files=[shrunk], range=Range(start, start + taken, True))


def _timing(video: VideoFile) -> tuple[float, float, float]:
    """The time of its first frame, its length and its rate."""
    first = next(video.frames(), None)
    return first.time if first else 0, video.seconds, video.rate


def _may_be_a_video(entry: Entry) -> bool:
    is_known = kind_by_name(entry.name) or suffix_of(entry.name) in _SIDE_FILES or ARCHIVE_SUFFIX.search(entry.name)
    return entry.kind == OTHER and not is_known


def _size_as_jpegs(options: Options, video: VideoFile) -> float:
    frame_bytes = len(encode_pixels(video.middle_pixels(), options.image_encoding).data)
    return frame_bytes * video.seconds * (options.fps or video.rate)


def _looked_into(tree: Tree, entry: Entry, look: Callable[[VideoFile], Result]) -> Result | None:
    def as_video(file: IO[bytes]) -> Result:
        with opened_video(file) as video:
            return look(video)

    return tree.look_into(entry, as_video)
