"""The stretches of frames from which a Clip takes a record's samples: its ranges, or else all of it."""

from typing import Any, NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray, lengths_of, objects, offsets_of
from packfmt.base.errors import UsageError
from packfmt.reading.indices import field_names
from packfmt.reading.selection import Selection
from packfmt.reading.timing import Timing
from packfmt.reading.values import loaded_values
from packfmt.transforms.clips import Clip

_SLACK_SECONDS, _SLACK_FRAMES = 2, 60  # lists often let a range end a little after its video
_ROUNDING = 1e-3  # many containers keep times in milliseconds


class Spans(NamedTuple):
    """Those of all records, end to end. Each has one clip, or with `start="all"` one for each start."""

    offsets: NDArray
    """Between the records."""
    firsts: NDArray
    counts: NDArray
    clip_offsets: NDArray
    """Between the spans, counted in clips."""

    @classmethod
    def of(cls, selection: Selection, timing: Timing, clip: Clip) -> "Spans":
        """Raises UsageError."""
        numbers = np.arange(len(selection))
        offsets, firsts, counts = np.arange(len(numbers) + 1), np.zeros_like(numbers), timing.counts(numbers)
        if clip.within:
            ranges = _ranges(selection, timing, clip, counts)
            offsets = offsets_of(lengths_of(ranges))
            firsts, counts = np.concatenate([np.zeros((0, 2), np.int64), *ranges]).T
        if clip.start != "all":
            return cls(offsets, firsts, counts, np.arange(len(counts) + 1))
        room, owners = clip.room(counts), numbers.repeat(np.diff(offsets))
        if clip.fps:
            spans = zip(timing.times(owners), timing.rates(owners), firsts, firsts + counts, strict=True)
            room = np.array(
                [clip.room_by_time(times[first:stop], rate) for times, rate, first, stop in spans], np.int64
            )
        return cls(offsets, firsts, counts, offsets_of(clip.start_counts(room, counts)))

    @property
    def clips_in_records(self) -> NDArray:
        return np.diff(self.clip_offsets[self.offsets])

    def locate(self, records: NDArray, clips: NDArray) -> tuple[NDArray, NDArray]:
        """For clips that are numbered within their records: each one's span, and its number within that."""
        overall = self.clip_offsets[self.offsets[records]] + clips
        spans = self.clip_offsets.searchsorted(overall, "right") - 1
        return spans, overall - self.clip_offsets[spans]


def _ranges(selection: Selection, timing: Timing, clip: Clip, counts: NDArray) -> NDArray:
    """For each record [R, 2]: the first frame of each range, and how many it has."""
    numbers, names = np.arange(len(selection)), field_names(selection.schema, clip.within)
    if not set(names) <= selection.schema.value_fields.keys() - selection.schema.series or len(names) < 2:
        raise UsageError(f"within needs two fields that list the starts and the ends of ranges, not {clip.within!r}.")
    if clip.unit == "seconds":
        timing.require_rates(clip, 'give unit="frames"')
    records = selection.read(numbers, names)
    starts, ends = (selection.schema.value_fields[n].each_value(loaded_values(selection, records, n)) for n in names)
    places = timing.times(numbers) if clip.unit == "seconds" else timing.source_numbers(numbers)
    steps = 1 / timing.rates(numbers)
    ranges = []
    for number, (own, count) in enumerate(zip(places, counts.tolist(), strict=True)):
        try:
            bounds = _bounds(starts[number], ends[number])
            ranges.append(
                _in_seconds(own[:count], steps[number], *bounds)
                if clip.unit == "seconds"
                else _in_frames(own[:count], *bounds)
            )
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"The ranges of {timing.record_name(number)} do not suit {clip!r}: {error}. "
                "Check the unit, or leave the record out with pack.subset."
            ) from error
    return objects(ranges, len(ranges))


def _bounds(starts: object, ends: object) -> tuple[NDArray, NDArray]:
    """An end that is missing takes the rest."""
    if starts is None:
        return np.zeros(0), np.zeros(0)
    first, last = (np.array([_number(one) for one in np.array(side, object).flat]) for side in (starts, ends))
    if first.shape != last.shape or np.isnan(first).any() or (last < first).any():
        raise ValueError("each needs a start, and an end that does not lie before it")
    return first, np.where(np.isnan(last), np.inf, last)


def _number(value: Any) -> float:
    """A text is a time such as 00:01:30.5."""
    if not isinstance(value, str):
        return np.nan if value is None else float(value)
    return sum(float(part) * 60.0**place for place, part in enumerate(reversed(value.split(":")))) if value else np.nan


def _in_seconds(times: NDArray, step: float, starts: NDArray, ends: NDArray) -> NDArray:
    _check_inside(starts, ends, times[0], times[-1] + step - _ROUNDING, _SLACK_SECONDS)
    return _between(*(times.searchsorted(edges - _ROUNDING) for edges in (starts, ends)))


def _in_frames(numbers: NDArray, starts: NDArray, ends: NDArray) -> NDArray:
    if (np.concatenate([starts, ends[np.isfinite(ends)]]) % 1).any():
        raise ValueError("they are not whole numbers, and so no frames")
    _check_inside(starts, ends, numbers[0], numbers[-1] + np.diff(numbers).max(initial=1) - 1, _SLACK_FRAMES)
    return _between(numbers.searchsorted(starts), numbers.searchsorted(ends, "right"))


def _check_inside(starts: NDArray, ends: NDArray, first: float, last: float, slack: float) -> None:
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        if start > last or end < first or last + slack < end < np.inf:
            raise ValueError(f"{start:g} to {end:g} lies outside the video, which goes from {first:g} to {last:.5g}")


def _between(firsts: NDArray, stops: NDArray) -> NDArray:
    """A range that lies between two stored frames gets the one that is shown meanwhile."""
    firsts = np.minimum(firsts, stops - 1).clip(0)
    return np.column_stack([firsts, np.maximum(stops - firsts, 1)])
