"""Looking into files before a build: which are videos, and how large their JPEG frames would be."""

from collections.abc import Callable, Collection, Sequence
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
FILES_TRIED = 6

_SIDE_FILES = ("json", "jsonl", "txt", "csv", "cls", "xml", "npy", "npz")
_LARGE_GROWTH = 3
_BYTES_THAT_MATTER = 100 * KIB
_SECONDS_TRIED = 2


def with_videos_found(tree: Tree, entries: Sequence[Entry]) -> list[Entry]:
    """FFmpeg knows many containers that neither a suffix nor the first bytes give away."""
    unknown = list(filter(_may_be_a_video, entries)) if find_spec("av") else []
    has_frames = look_into_videos(tree, unknown, lambda video: next(video.frames(), None) is not None)
    return [entry._replace(kind=VIDEO) if has_frames.get(entry) else entry for entry in entries]


def jpeg_size_notes(tree: Tree, files: Collection[Entry], options: Options) -> list[str]:
    """Judged by one frame from each of a few files."""
    sizes = look_into_videos(tree, tree.sample(files, FILES_TRIED), partial(_size_as_jpegs, options))
    growth = sum(sizes.values()) / max(sum(entry.size for entry in sizes if sizes[entry]), 1)
    if growth < _LARGE_GROWTH or growth * sum(entry.size for entry in set(files)) < _BYTES_THAT_MATTER:
        return []
    return [f"As JPEG frames, these videos take about {growth:.0f} times the room of their files. {H264_ADVICE}"]


def abridged(tree: Tree, item: Item) -> Item:
    """The first seconds of a video, for a dry run. Its file's size shrinks to their share of what the item wants."""
    (entry,), wanted = item.files, item.range
    start, seconds, rate = look_into_videos(tree, [entry], _timing).get(entry, (0, 0, 1))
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


def look_into_videos(tree: Tree, entries: Sequence[Entry], look: Callable[[VideoFile], Result]) -> dict[Entry, Result]:
    def as_video(file: IO[bytes]) -> Result:
        with opened_video(file) as video:
            return look(video)

    return tree.look_into(entries, as_video)
