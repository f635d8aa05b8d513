"""Side arrays that have a row for each frame of their video."""

import io
from typing import IO

import numpy as np

from packfmt.base.text import some_of
from packfmt.fields import Array
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.media.videos import FILES_TRIED, look_into_videos

_FEWEST_FRAMES = 4  # as many rows as fewer frames would be no evidence
_SLACK = 2  # a header's count may be off, and an array may be meant for the steps between frames


def find_frame_arrays(listing: Listing, kept_as_is: list[str]) -> None:
    """A side array becomes per frame if it has about a row for each frame, in most of a few records."""
    found = []
    for name, field in listing.side_fields.items():
        if not isinstance(field, Array) or not field.shape or name in kept_as_is:
            continue
        items = {item.beside[name][0]: item for item in listing.items if name in item.beside}
        shapes = listing.tree.look_into(listing.tree.sample(items, FILES_TRIED), _shape_of)
        tried = [(shape, _frames(listing, items[entry])) for entry, shape in shapes.items()]
        known = [(shape, count) for shape, count in tried if len(shape) == len(field.shape) and count]
        near = [(shape, count) for shape, count in known if abs(shape[0] - count) <= _SLACK]
        if 2 * len(near) > len(known) and any(count >= _FEWEST_FRAMES for _, count in near):
            axes = [set(lengths) for lengths in zip(*(shape[1:] for shape, _ in near), strict=True)]
            listing.side_fields[name] = Array(
                field.dtype, [min(one) if len(one) == 1 else None for one in axes], per_frame=True
            )
            found.append(name)
    if found:
        listing.understood["per frame"] = f"{some_of(found)}, with a row for each frame; if not, give --keep-as-is"


def _shape_of(file: IO[bytes]) -> tuple[int, ...]:
    try:
        return tuple(np.load(io.BytesIO(file.read()), allow_pickle=False).shape)
    except (ValueError, EOFError):  # the build will name it
        return ()


def _frames(listing: Listing, item: Item) -> int:
    """As a video's header says, or 0."""
    if listing.kind == "frames":
        return item.source_frames
    return look_into_videos(listing.tree, item.files, lambda video: video.stated_count).get(item.files[0]) or 0
