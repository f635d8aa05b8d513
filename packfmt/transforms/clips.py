"""Choosing which frames of a video make a sample."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from packfmt.base.arrays import NDArray, objects
from packfmt.base.errors import UsageError, one_of, whole_number
from packfmt.base.rng import uniform_rows
from packfmt.transforms.arguments import is_number

_TIE = 1e-3  # of a frame: between two that are equally near, rounding must not decide


@dataclass(frozen=True, repr=False)
class Clip:
    """`frames` frames, `stride` apart, or with `fps` that many to the second whatever the video's rate.

    `start` is "random", "center", "first", or "uniform" to spread the `per_video` draws evenly.
    A video that is too short starts again (`pad="loop"`) or repeats its last frame (`pad="last"`).
    Its random start then lies within the first step, so that every frame gets its turn.
    """

    frames: int
    stride: int = 1
    start: str = "random"
    pad: str = "loop"
    per_video: int = 1
    fps: float | None = None

    def __post_init__(self) -> None:
        for name in ("frames", "stride", "per_video"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))
        one_of("start", self.start, ("random", "center", "first", "uniform"))
        one_of("pad", self.pad, ("loop", "last"))
        if self.fps is None:
            return
        if not is_number(self.fps) or self.fps <= 0:
            raise UsageError(f"fps must be a number above 0, not {self.fps!r}.")
        if self.stride != 1:
            raise UsageError("A clip steps by frames or by time. Choose one of stride and fps.")
        object.__setattr__(self, "fps", float(self.fps))

    def __repr__(self) -> str:
        """Saved states hold this, so it names `fps` only where that is given."""
        given = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"{type(self).__qualname__}({', '.join(given)})"

    def choose(self, counts: NDArray, keys: NDArray, draws: NDArray) -> NDArray:
        room = counts - 1 - (self.frames - 1) * self.stride
        starts = self._starts(room, np.minimum(self.stride, counts), keys, draws)
        numbers = starts[:, None] + np.arange(self.frames) * self.stride
        chosen: NDArray = numbers % counts[:, None] if self.pad == "loop" else np.minimum(numbers, counts[:, None] - 1)
        return chosen

    def choose_by_time(self, times: NDArray, rates: NDArray, keys: NDArray, draws: NDArray) -> NDArray:
        """For each video, from its frames' times and its rate: the frames that are nearest to the clip's ticks."""
        assert self.fps
        chosen = []
        for at, (own, rate) in enumerate(zip(times, rates.tolist(), strict=True)):
            places = _places(own, rate)
            ticks = np.arange(self.frames) * rate / self.fps - _TIE
            room = places.searchsorted([places[-1] + 0.5 - ticks[-1]]) - 1
            first_step = places.searchsorted([max(rate / self.fps - _TIE, _TIE)])
            ticks += places[self._starts(room, first_step, keys[at : at + 1], draws[at : at + 1])[0]]
            if self.pad == "loop":
                ticks = (ticks + 0.5) % (places[-1] + 1) - 0.5
            chosen.append(((places[:-1] + places[1:]) / 2).searchsorted(ticks))
        return objects(chosen, len(times))

    def _starts(self, room: NDArray, first_step: NDArray, keys: NDArray, draws: NDArray) -> NDArray:
        """`room` is the last start from which the clip fits, if any. `first_step` counts the frames of one step."""
        choices = np.where(room < 0, first_step, room + 1)
        room = np.maximum(room, 0)
        starts: NDArray
        if self.start == "random":
            starts = (uniform_rows(keys, 1)[:, 0] * choices).astype(np.int64)
        elif self.start == "uniform" and self.per_video > 1:
            starts = np.rint(room * (draws % self.per_video) / (self.per_video - 1)).astype(np.int64)
        else:
            starts = np.zeros_like(room) if self.start == "first" else room // 2
        return starts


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
