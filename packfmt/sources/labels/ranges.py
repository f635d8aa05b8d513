"""The part of a burst or of a video file that a row of a label list names."""

import bisect
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from packfmt.base.errors import PackError
from packfmt.codecs.video.ranges import WHOLE, Range
from packfmt.sources.files.kinds import VIDEO
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.media.videos import FILES_TRIED, look_into_videos
from packfmt.sources.options import Options

_IN_FRAMES = ("start", "end", "offset", "frames")
_IN_SECONDS = ("start_seconds", "end_seconds")
_LIKE_A_START = re.compile(r"(.*[ _-])?(start|begin).*|from", re.I | re.S)
_LIKE_AN_END = re.compile(r"(.*[ _-])?(end|stop|finish|duration)([ _-].*|time|frame)?|to", re.I | re.S)
_ROUNDED_UP_SECONDS = 2  # an end in seconds may lie this far past its video's
_HOW_TO_NAME = "Call the columns start and end, or start_seconds and end_seconds, in the list or with --columns."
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
    _refuse_half_a_range(names, list(columns.values()), where)
    bounds = [columns[name] for name in names if name in ("start", "end")]
    are_seconds = any(name in _IN_SECONDS for name in names) or _hold_seconds(items, bounds, options, where)
    for at, item in enumerate(items):
        cells = {name: item.values[columns[name]] for name in names}
        given = {name: cell for name, cell in cells.items() if cell not in (None, "")}
        if item.problem or not given:
            continue
        try:
            if kind == "videos":
                item.range = _seconds(given) if are_seconds else _frames(_whole_numbers(given))
            elif are_seconds:
                _cut_burst_by_time(item, _seconds(given), options.fps)
            else:
                _cut_burst(item, _whole_numbers(given))
        except ValueError as error:
            raise PackError(f"{where(at)}: {given} is no range, since {error}. Correct or rename them.") from None
    listing.understood["ranges"] = f"by {' and '.join(names)}, in {'seconds' if are_seconds else 'frames'}"
    is_chosen = any(columns[name] in options.types for name in names)
    if kind == "videos" and set(names) <= {"start", "end"} and not are_seconds and not is_chosen:
        _refuse_what_may_be_seconds(listing, columns[names[0]], where)


def _hold_seconds(items: Sequence[Item], columns: list[str], options: Options, where: Callable[[int], str]) -> bool:
    if declared := {options.types[column] for column in columns if column in options.types}:
        return "int" not in declared
    cells = [item.values[column] for item in items for column in columns]
    kinds = {type(cell) for cell in cells if cell not in (None, "")}
    if kinds == {int, float} and all(cell.is_integer() for cell in cells if type(cell) is float):
        raise _unclear_unit(columns[0], where)  # a slip, or pandas saving a column with gaps
    return bool(kinds & {float, str})


def _unclear_unit(column: str, where: Callable[[int], str]) -> PackError:
    return PackError(
        f"{where(0)}: these ranges may be seconds or frame numbers. "
        f"For seconds, give --types {column}=float. For frames, give --types {column}=int."
    )


def _refuse_half_a_range(names: list[str], columns: list[str], where: Callable[[int], str]) -> None:
    starts, ends = {"start", "start_seconds", "offset"} & set(names), {"end", "end_seconds", "frames"} & set(names)
    if (starts and ends) or names == ["frames"]:
        return
    like_the_other = _LIKE_AN_END if starts else _LIKE_A_START
    unused = [column for column in columns if like_the_other.fullmatch(column) and column.lower() not in names]
    if unused:
        raise PackError(
            f"{where(0)}: {names[0]!r} cuts the videos, but {unused[0]!r} cuts nothing. {_HOW_TO_NAME} "
            "If it is no part of the range, call it _ in --columns."
        )


def _refuse_what_may_be_seconds(listing: Listing, column: str, where: Callable[[int], str]) -> None:
    """Most frame numbers lie past their video's length in seconds. Of seconds, only a mistyped one does."""
    tried = listing.tree.sample((item.files[0] for item in listing.items if not item.problem), FILES_TRIED)
    lengths = look_into_videos(listing.tree, tried, lambda video: video.seconds)
    fits = []
    for item in listing.items:
        if item.range != WHOLE and (seconds := lengths.get(item.files[0])):
            largest = item.range.start if math.isinf(item.range.stop) else item.range.stop - 1
            fits.append(largest <= seconds + _ROUNDED_UP_SECONDS)
    if fits and 2 * sum(fits) >= len(fits):
        raise _unclear_unit(column, where)


def _refuse_unused_starts(items: Sequence[Item], where: Callable[[int], str]) -> None:
    """Kinetics names where each file was cut from. Only a file with several starts is surely still whole."""
    for name in filter(_LIKE_A_START.fullmatch, items[0].values):
        starts: dict[str, Any] = {}
        for at, item in enumerate(items):
            if starts.setdefault(item.key, item.values[name]) != item.values[name]:
                raise PackError(
                    f"{where(at)}: {item.key!r} has another {name!r} than before, but that column cuts nothing. "
                    f"{_HOW_TO_NAME} To keep each video whole, give --group."
                )


def _whole_numbers(given: dict[str, Any]) -> dict[str, int]:
    if not all(type(bound) in (int, float) and float(bound).is_integer() for bound in given.values()):
        raise ValueError("frames need whole numbers")
    return {name: int(bound) for name, bound in given.items()}


def _frames(given: dict[str, int]) -> Range:
    start = given.get("start", given.get("offset", 0))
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

    first = bisect.bisect_left(item.numbers, wanted.start, key=place_of)
    stop = bisect.bisect_left(item.numbers, wanted.stop, key=place_of)
    _keep(item, first, stop, str(wanted))


def _keep(item: Item, first: int, stop: int, asked: str) -> None:
    numbers = item.numbers
    if stop - first < len(numbers) and any(entry.kind == VIDEO for entry in item.all_files):
        item.problem = "a range of its frames cannot cut the video file beside them; make that the first --field"
    elif 0 <= first < stop <= len(numbers):
        item.files, item.numbers = item.files[first:stop], numbers[first:stop]
    else:
        item.problem = (
            f"the label list asks for {asked}, and its {len(numbers)} frames are numbered {numbers[0]} to "
            f"{numbers[-1]}; to take all frames, call those columns _ in --columns"
        )
