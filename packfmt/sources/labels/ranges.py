"""The part of a burst or of a video file that a row of a label list names."""

import bisect
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from packfmt.base.errors import PackError
from packfmt.codecs.video.ranges import WHOLE, Range
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.media.videos import some_lengths
from packfmt.sources.options import Options

_IN_FRAMES = ("start", "end", "offset", "frames")
_IN_SECONDS = ("start_seconds", "end_seconds")
_LIKE_A_START = re.compile(r"(.*[ _-])?(start|begin).*", re.I | re.S)
_CLOCK = re.compile(r"(\d+:){0,2}\d+(\.\d+)?", re.ASCII)


def cut_to_ranges(listing: Listing, options: Options, where: Callable[[int], str]) -> None:
    """A burst loses its other frames, and a video file gets a `range`. One that lacks the frames gets a `problem`."""
    items, kind = listing.items, listing.kind
    columns = {column.lower(): column for column in sorted(items[0].values)}
    names = [name for name in (*_IN_FRAMES, *_IN_SECONDS) if name in columns]
    if kind == "videos" and names == ["frames"]:  # the length that some tool counted, which cuts nothing
        names = []
    if not names:
        if not options.group:
            _refuse_unused_starts(items, where)
        return
    are_seconds = any(name in _IN_SECONDS for name in names) or any(
        isinstance(item.values[columns[name]], float | str) for item in items for name in {"start", "end"} & {*names}
    )
    for at, item in enumerate(items):
        given = {name: value for name in names if (value := item.values[columns[name]]) not in (None, "")}
        if item.problem or not given:
            continue
        try:
            if kind == "videos":
                item.range = _seconds(given) if are_seconds else _frames(given)
            elif are_seconds:
                _cut_burst_by_time(item, _seconds(given), options.fps)
            else:
                _cut_burst(item, _whole_numbers(given))
        except ValueError as error:
            raise PackError(f"{where(at)}: {given} is no range, since {error}. Correct or rename them.") from None
    listing.understood["ranges"] = f"by {' and '.join(names)}, in {'seconds' if are_seconds else 'frames'}"
    is_chosen = options.columns or any(columns[name] in options.types for name in names)
    if kind == "videos" and set(names) <= {"start", "end"} and not are_seconds and not is_chosen:
        _refuse_what_may_be_seconds(listing, columns[names[0]], where)


def _refuse_what_may_be_seconds(listing: Listing, column: str, where: Callable[[int], str]) -> None:
    """Frame numbers soon pass a video's length in seconds."""
    lengths = some_lengths(listing.tree, [item.files[0] for item in listing.items if not item.problem])
    fits = [
        (item.range.start if math.isinf(item.range.stop) else item.range.stop - 1) <= math.ceil(lengths[item.key])
        for item in listing.items
        if item.key in lengths and item.range != WHOLE
    ]
    if fits and all(fits):
        raise PackError(
            f"{where(0)}: these ranges fit their videos as seconds and as frame numbers. "
            f"For seconds, give --types {column}=float. For frames, give --types {column}=int."
        )


def _refuse_unused_starts(items: Sequence[Item], where: Callable[[int], str]) -> None:
    """Kinetics names where each file was cut from. Only a file with several starts is surely still whole."""
    for name in filter(_LIKE_A_START.fullmatch, items[0].values):
        starts: dict[str, Any] = {}
        for at, item in enumerate(items):
            if starts.setdefault(item.key, item.values[name]) != item.values[name]:
                raise PackError(
                    f"{where(at)}: {item.key!r} has another {name!r} than before, but that column cuts nothing. "
                    "Call the columns start and end for frames, or start_seconds and end_seconds, in the list or with "
                    "--columns. To keep each video whole, give --group."
                )


def _whole_numbers(given: dict[str, Any]) -> dict[str, int]:
    if not all(type(bound) is int for bound in given.values()):
        raise ValueError("frames need whole numbers")
    return given


def _frames(given: dict[str, Any]) -> Range:
    start = _whole_numbers(given).get("start", given.get("offset", 0))
    stop = given["end"] + 1 if "end" in given else start + given.get("frames", math.inf)
    return _checked(Range(start, stop))


def _seconds(given: dict[str, Any]) -> Range:
    bounds = {name.removesuffix("_seconds"): _as_seconds(value) for name, value in given.items()}
    if len(bounds) < len(given) or not bounds.keys() <= {"start", "end"}:
        raise ValueError("it mixes frames and seconds")
    return _checked(Range(bounds.get("start", 0), bounds.get("end", math.inf), in_seconds=True))


def _as_seconds(value: Any) -> float:
    """From a number, or a clock's time such as 01:02:03.5."""
    if isinstance(value, str) and _CLOCK.fullmatch(value):
        return float(sum(float(part) * 60**place for place, part in enumerate(reversed(value.split(":")))))
    if type(value) not in (int, float):
        raise ValueError(f"{value!r} is not a number or a time such as 01:02:03.5")
    return float(value)


def _checked(wanted: Range) -> Range:
    if not 0 <= wanted.start < wanted.stop:
        raise ValueError("it must start at 0 or later, and end after that")
    return wanted


def _cut_burst(item: Item, given: dict[str, int]) -> None:
    """`start` and `end` are numbers in the frames' names, both included. `offset` counts from the first frame."""
    numbers = item.numbers
    first = bisect.bisect_left(numbers, given["start"]) if "start" in given else given.get("offset", 0)
    stop = first + given["frames"] if "frames" in given else len(numbers)
    stop = bisect.bisect_right(numbers, given["end"]) if "end" in given else stop
    is_inside = all(numbers[0] <= given[name] <= numbers[-1] for name in ("start", "end") if name in given)
    _keep(item, first, stop if is_inside else first, ", ".join(f"{name} {bound}" for name, bound in given.items()))


def _cut_burst_by_time(item: Item, wanted: Range, fps: float | None) -> None:
    if not fps:
        raise ValueError("frames need whole numbers, and seconds need --fps")

    def place_of(number: int) -> float:
        return wanted.place_of(number, (number - item.numbers[0]) / fps)

    first, stop = (bisect.bisect_left(item.numbers, bound, key=place_of) for bound in (wanted.start, wanted.stop))
    _keep(item, first, stop, str(wanted))


def _keep(item: Item, first: int, stop: int, asked: str) -> None:
    numbers = item.numbers
    if 0 <= first < stop <= len(numbers):
        item.files, item.numbers = item.files[first:stop], numbers[first:stop]
    else:
        item.problem = (
            f"the label list asks for {asked}, and its {len(numbers)} frames are numbered {numbers[0]} to "
            f"{numbers[-1]}; to take all frames, call those columns _ in --columns"
        )
