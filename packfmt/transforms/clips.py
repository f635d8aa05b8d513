"""Choosing which frames of a video make a sample."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeGuard

import numpy as np

from packfmt.base.arrays import NDArray, objects
from packfmt.base.errors import UsageError, one_of, whole_number
from packfmt.base.limits import MAX_FRAMES
from packfmt.base.rng import uniform_rows
from packfmt.transforms.arguments import is_number

_TIE = 1e-3  # of a frame: between two that are equally near, rounding must not decide


@dataclass(frozen=True, repr=False)
class Clip:
    """`frames` frames, `stride` apart, or with `fps` that many to the second whatever the video's rate.

    `start` is "random", "center", "first", or "uniform" to spread the `per_video` draws evenly.
    A video that is too short starts again (`pad="loop"`) or repeats its last frame (`pad="last"`).
    Its random start then lies within the first step, so that every frame gets its turn.

    With `start="all"` there is a sample for every `step`-th start. `offsets` gives some fields other frames, counted
    from the clip's first. `within` names two fields with the starts and ends of ranges, in that `unit`: "seconds", or
    "frames" of the source, both included. Each range then counts as a video of its own.
    """

    frames: int
    stride: int = 1
    start: str = "random"
    pad: str = "loop"
    per_video: int = 1
    fps: float | None = None
    _: KW_ONLY
    step: int = 1
    offsets: Mapping[str, Sequence[int]] | None = field(default=None, hash=False)
    within: Sequence[str] | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        vars(self).update(
            {name: whole_number(name, getattr(self, name)) for name in ("frames", "stride", "per_video", "step")}
        )
        one_of("start", self.start, ("random", "center", "first", "uniform", "all"))
        one_of("pad", self.pad, ("loop", "last"))
        if self.step > 1 and self.start != "all":
            raise UsageError('step lies between the starts of start="all". Between the frames of a clip, it is stride.')
        if self.per_video > 1 and self.start == "all":
            raise UsageError('start="all" takes every clip already. Leave out per_video, or give the loader repeats.')
        vars(self).update(fps=self._checked_fps(), offsets=self._checked_offsets(), within=self._checked_within())

    def __repr__(self) -> str:
        """Saved states hold this, so it names the later arguments only where they are given."""
        given = {
            name: value for name, value in vars(self).items() if value is not None and (name, value) != ("step", 1)
        }
        return f"{type(self).__qualname__}({', '.join(f'{name}={value!r}' for name, value in given.items())})"

    def places(self, counts: NDArray, keys: NDArray, draws: NDArray) -> NDArray:
        """[N, T]: its frames, were each video to go on for ever. With `start="all"`, `draws` number the starts."""
        starts = self._starts(self.room(counts), np.minimum(self.stride, counts), keys, draws)
        return starts[:, None] + np.arange(self.frames) * self.stride

    def padded(self, places: NDArray, counts: NDArray) -> NDArray:
        chosen: NDArray = places % counts[:, None] if self.pad == "loop" else np.minimum(places, counts[:, None] - 1)
        return chosen

    def choose(self, counts: NDArray, keys: NDArray, draws: NDArray) -> NDArray:
        return self.padded(self.places(counts, keys, draws), counts)

    def choose_by_time(self, times: NDArray, rate: float, keys: NDArray, draws: NDArray) -> tuple[NDArray, NDArray]:
        """Some clips of one video, from its frames' times: those nearest to the ticks, and which are no padding."""
        assert self.fps
        places, room = _places(times, rate), np.full(len(keys), self.room_by_time(times, rate))
        first_step = places.searchsorted([max(rate / self.fps - _TIE, _TIE)])
        ticks = self._ticks(rate) + places[self._starts(room, first_step, keys, draws), None]
        is_inside = ticks < places[-1] + 0.5
        if self.pad == "loop":
            ticks = (ticks + 0.5) % (places[-1] + 1) - 0.5
        return ((places[:-1] + places[1:]) / 2).searchsorted(ticks), is_inside

    def room(self, counts: NDArray) -> NDArray:
        """The last start from which the clip fits. It is negative for a video that is too short."""
        room: NDArray = counts - 1 - (self.frames - 1) * self.stride
        return room

    def room_by_time(self, times: NDArray, rate: float) -> int:
        places = _places(times, rate)
        return int(places.searchsorted(places[-1] + 0.5 - self._ticks(rate)[-1])) - 1

    def start_counts(self, room: NDArray, counts: NDArray) -> NDArray:
        """For `start="all"`: up to the first clip that reaches the last frame."""
        last: NDArray = np.minimum(-(-room.clip(0) // self.step), (counts - 1) // self.step)
        return last + 1

    def _ticks(self, rate: float) -> NDArray:
        assert self.fps
        return np.arange(self.frames) * rate / self.fps - _TIE

    def _starts(self, room: NDArray, first_step: NDArray, keys: NDArray, draws: NDArray) -> NDArray:
        """`first_step` counts the frames of one step."""
        choices = np.where(room < 0, first_step, room + 1)
        room = np.maximum(room, 0)
        starts: NDArray
        if self.start == "random":
            starts = (uniform_rows(keys, 1)[:, 0] * choices).astype(np.int64)
        elif self.start == "all":
            starts = draws.astype(np.int64) * self.step
        elif self.start == "uniform" and self.per_video > 1:
            starts = np.rint(room * (draws % self.per_video) / (self.per_video - 1)).astype(np.int64)
        else:
            starts = np.zeros_like(room) if self.start == "first" else room // 2
        return starts

    def _checked_fps(self) -> float | None:
        if self.fps is None:
            return None
        if not is_number(self.fps) or self.fps <= 0:
            raise UsageError(f"fps must be a number above 0, not {self.fps!r}.")
        if self.stride != 1:
            raise UsageError("A clip steps by frames or by time. Choose one of stride and fps.")
        return float(self.fps)

    def _checked_offsets(self) -> dict[str, tuple[int, ...]] | None:
        if not isinstance(self.offsets, Mapping | None):
            raise UsageError('offsets must be a dict by field, such as {"action": range(1, 17)}.')
        checked = {}
        for name, numbers in sorted((self.offsets or {}).items()):
            if np.ndim(numbers) != 1 or not len(numbers):
                raise UsageError(f"The offsets of {name!r} must be a list of whole numbers, not {numbers!r:.60}.")
            checked[name] = tuple(whole_number("An offset", number, -MAX_FRAMES) for number in numbers)
        return checked or None

    def _checked_within(self) -> tuple[str, ...] | None:
        if self.within is None and self.unit is None:
            return None
        if not isinstance(self.within, tuple | list) or len(self.within) != 2:
            raise UsageError('within must name two fields, such as ("start", "end"), and unit needs it.')
        if self.unit not in ("seconds", "frames"):
            raise UsageError('within needs unit="seconds" or unit="frames".')
        return tuple(self.within)


def _places(times: NDArray, rate: float) -> NDArray:
    """Each frame's time, counted in frames. Times that were rounded, or resampled to the rate, count as even."""
    places: NDArray = (times - times[0]) * rate
    even = np.arange(len(times), dtype=np.float64)
    is_uneven = np.isfinite(places).all() and (np.diff(places) > 0).all() and np.abs(places - even).max() > 0.5
    return places if is_uneven else even


class Timelines:
    """The videos of one record, side by side. Where a rate is unknown, frames of one number go together."""

    def __init__(self, times: Sequence[NDArray], rates: Sequence[float]) -> None:
        if not all(0 < rate < math.inf for rate in rates):
            times, rates = [np.arange(len(own), dtype=np.float64) for own in times], [1.0] * len(times)
        # All are counted in frames of the first.
        self._places = [_places(own, rate) * (rates[0] / rate) for own, rate in zip(times, rates, strict=True)]
        end = min(places[-1] + rates[0] / rate for places, rate in zip(self._places, rates, strict=True))
        self.shared_count = max(int(self._places[0].searchsorted(end - 0.5)), 1)
        """How many frames of the first video lie within all."""

    def nearest(self, video: int, numbers: NDArray) -> NDArray:
        """The frames of a video that are shown with these of the first."""
        places = self._places[video]
        nearest: NDArray = ((places[:-1] + places[1:]) / 2).searchsorted(self._places[0][numbers] - _TIE)
        return nearest


@dataclass(frozen=True)
class Segments:
    """One frame from each of `n` equal parts of the video: a random one, or with `random=False` the middle one."""

    n: int
    random: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", whole_number("n", self.n))

    def choose(self, counts: NDArray, keys: NDArray, draws: NDArray) -> NDArray:
        if not self.random:
            middles: NDArray = counts[:, None] * (2 * np.arange(self.n) + 1) // (2 * self.n)
            return middles
        offsets = counts[:, None] * np.arange(self.n + 1) // self.n
        chosen: NDArray = offsets[:, :-1] + (uniform_rows(keys, self.n) * np.diff(offsets)).astype(np.int64)
        return chosen


ClipChoice = Clip | Segments | Callable[[int, np.random.Generator], Sequence[int] | NDArray]


def per_video(clip: ClipChoice | None) -> int:
    return clip.per_video if isinstance(clip, Clip) else 1


def steps_by_time(clip: ClipChoice | None) -> TypeGuard[Clip]:
    return isinstance(clip, Clip) and clip.fps is not None


def has_several_places(clip: ClipChoice | None) -> TypeGuard[Clip]:
    """Whether a record gives a sample for each of its starts or ranges."""
    return isinstance(clip, Clip) and (clip.start == "all" or clip.within is not None)


def offsets_in(clip: ClipChoice | None) -> Mapping[str, Sequence[int]]:
    return (clip.offsets or {}) if isinstance(clip, Clip) else {}


def is_fixed(clip: ClipChoice | None) -> bool:
    """Whether it chooses the same frames of a video every time."""
    return (isinstance(clip, Clip) and clip.start != "random") or (isinstance(clip, Segments) and not clip.random)


def choose_frames(clip: ClipChoice | None, counts: NDArray, keys: NDArray, draws: NDArray) -> NDArray:
    """For each sample an array of frame numbers, given how many frames its video has. It ignores a Clip's `fps`."""
    counts = counts.astype(np.int64)
    if clip is None:
        return objects(np.arange(count) for count in counts)
    if isinstance(clip, Clip | Segments):
        return objects(clip.choose(counts, keys, draws))
    pairs = zip(counts.tolist(), keys.tolist(), strict=True)
    return objects(_checked(clip(count, np.random.default_rng(key)), count) for count, key in pairs)


def _checked(chosen: Any, count: int) -> NDArray:
    try:
        numbers = np.asarray(chosen)
    except ValueError:
        numbers = np.zeros(0)
    if numbers.dtype.kind not in "iu" or not numbers.size or numbers.min() < 0 or numbers.max() >= count:
        raise UsageError(
            f"The clip function returned {chosen!r:.200} for a video of {count} frames. "
            f"It must return whole numbers from 0 to {count - 1}, as one list or as lists of one length."
        )
    return np.atleast_1d(numbers).astype(np.int64)
