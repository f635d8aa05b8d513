"""A label list with a column of frames, as trackers and robots write. With --group, each row goes to its frame."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from packfmt.base.errors import BadMediaError, PackError, UsageError
from packfmt.codecs.video.frames import EncodedVideo
from packfmt.fields import Array, Boxes, Json, ValueField, value_field
from packfmt.fields.registry import for_each_frame
from packfmt.sources.inference.fields import field_for
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.options import Options

_FRAME_COLUMN = re.compile(r"frame([ _]?(id|idx|index|no|num|number))?", re.I)


def frame_column(listing: Listing, options: Options) -> str | None:
    """For items whose rows have been joined."""
    has_frames = options.group and listing.kind != "images"
    names = [name for name in listing.items[0].values if has_frames and _FRAME_COLUMN.fullmatch(name)]
    if options.first_frame is not None and not names:
        raise UsageError("--first-frame needs --group, and a column called frame. Leave it out.")
    if len(names) > 1:
        raise UsageError(f"Both {names[0]!r} and {names[1]!r} may give the frames. Call one of them _ in --columns.")
    return names[0] if names and names[0] not in (options.keep_as_is or ()) else None


def give_rows_to_frames(listing: Listing, column: str, options: Options, where: Callable[[int], str]) -> None:
    """Every other column becomes a field that is per frame."""
    items = listing.items
    for at, item in enumerate(items):
        numbers = item.values[column]
        if not all(isinstance(number, int | float) and number % 1 == 0 for number in numbers):
            raise PackError(f"{where(at)}: a row of {item.key!r} has no whole number in {column!r}. Correct it.")
        if uneven := [name for name, rows in item.values.items() if len(rows) != len(numbers)]:
            raise PackError(f"{where(at)}: each row of {item.key!r} needs one {uneven[0]!r}. Correct the list.")
    first = _first_frame(listing, column, options)
    frames = {item.key: [int(number) - first for number in item.values.pop(column)] for item in items}
    is_dense = not options.boxes and all(_has_each_once(item, frames[item.key]) for item in items)
    fields = {name: _field(listing, name, column, is_dense) for name in items[0].values}
    for item in items:
        item.frame_of_rows = frames[item.key]
    listing.value_fields |= fields
    listing.by_frame = _ByFrame(fields, is_dense)
    listing.understood["per frame"] = f"the rows of the label list, by their {column!r}"


@dataclass(frozen=True)
class _ByFrame:
    fields: dict[str, ValueField]
    is_dense: bool
    """Whether each frame has one row, and so a value in the place of a list."""

    def __call__(self, item: Item, video: EncodedVideo) -> dict[str, Any]:
        rows_of: dict[int, list[int]] = defaultdict(list)
        for row, number in enumerate(item.frame_of_rows):
            rows_of[number].append(row)
        count = video.source_frames if video.is_counted else max(video.source_frames, max(rows_of, default=0) + 1)
        numbers = item.numbers or range(len(rows_of) if self.is_dense else count)
        if outside := sorted(rows_of.keys() - set(numbers)):
            raise BadMediaError(
                f"the label list names its frame {outside[0]}, and it has the frames {numbers[0]} to {numbers[-1]}"
            )
        values = {}
        for name, field in self.fields.items():
            each = [[item.values[name][row] for row in rows_of[number]] for number in numbers]
            try:
                values[name] = field.validate([rows[0] for rows in each] if self.is_dense else each)
            except ValueError as error:
                raise BadMediaError(f"{name!r}: {error}") from error
        return values


def _first_frame(listing: Listing, column: str, options: Options) -> int:
    """What is to be taken from the list's numbers, so that they are those in a burst's names, or count from 0."""
    lowest = min((number for item in listing.items for number in item.values[column]), default=0)
    own = min(item.numbers[0] if item.numbers else 0 for item in listing.items)
    if options.first_frame is not None:
        return options.first_frame - own
    if lowest > own and own < 2 and (listing.kind == "videos" or own == 0):
        raise UsageError(
            f"No row has the {column!r} 0, so nothing tells whether the list counts frames from 0 or from 1. "
            "Give --first-frame 0 or --first-frame 1."
        )
    return 0


def _has_each_once(item: Item, frames: Iterable[int]) -> bool:
    ordered = sorted(frames)
    return ordered == list(item.numbers or range(len(ordered))) and len(ordered) > 1


def _field(listing: Listing, name: str, column: str, is_dense: bool) -> ValueField:
    field = listing.value_fields.get(name)
    if isinstance(field, Boxes):
        return Boxes(field.format, field.relative, [one for one in field.companions if one != column], per_frame=True)
    field = field or field_for([item.values[name] for item in listing.items if item.values[name]])
    if not isinstance(field, Array):
        return Json(per_frame=True)
    if is_dense:
        lengths = {len(row) for item in listing.items for row in item.values[name]} if len(field.shape) == 2 else ()
        return Array(field.dtype, list(lengths) if len(lengths) == 1 else field.shape[1:], per_frame=True)
    return value_field(for_each_frame(field))
