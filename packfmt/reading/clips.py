"""Which frames of each field a sample gets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray, by_owner, objects, shapes_of
from packfmt.base.errors import UsageError
from packfmt.base.text import some_of
from packfmt.format.read_plan import ChosenFrames
from packfmt.format.records import Records
from packfmt.reading.selection import Selection
from packfmt.reading.spans import Spans
from packfmt.reading.timing import Timing
from packfmt.transforms.clips import (
    Clip,
    ClipChoice,
    Segments,
    choose_frames,
    has_several_places,
    offsets_in,
    per_video,
    steps_by_time,
)


class Clips(NamedTuple):
    """What a Clip has chosen for some samples. `frames` and `is_valid` are [N, T]."""

    frames: NDArray
    is_valid: NDArray
    firsts: NDArray
    lasts: NDArray
    """Of the span in which each lies."""
    ranges: NDArray | None


class FrameChooser:
    """One draw of times serves all `fields`. Samples are given as their records' numbers, their keys and their draws.

    Raises UsageError if the clip does not suit the records.
    """

    def __init__(self, selection: Selection, fields: Sequence[str], clip: Any, repeats: int = 1) -> None:
        schema = selection.schema
        if clip is not None and not (isinstance(clip, Clip | Segments) or callable(clip)):
            raise UsageError(f"clip must be a Clip, Segments or a function f(n_frames, rng), not {clip!r}.")
        if clip is not None and not schema.clock:
            raise UsageError(
                "clip needs a video, or a field with per_frame=True. For folders of frames, build with `--kind frames`."
            )
        self.clip: ClipChoice | None = clip
        self.names, self._selection = selection.with_frames(fields), selection
        self._draws_of_a_clip = per_video(clip) * repeats
        videos = [name for name in self.names if not schema[name].per_frame]
        if not videos or len(videos) < len(self.names) or has_several_places(clip):
            videos = list(dict.fromkeys([schema.clock or "", *videos]))
        self._timing, self.offsets = Timing(selection, videos), self._offsets_by_field()
        if steps_by_time(clip):
            self._timing.require_rates(clip, "give the clip a stride")
        self._spans = Spans.of(selection, self._timing, clip) if has_several_places(clip) else None

    @property
    def clips_in_records(self) -> NDArray | None:
        """None where each record gives one."""
        return self._spans.clips_in_records if self._spans else None

    def frames(self, numbers: NDArray, keys: NDArray, draws: NDArray) -> ChosenFrames:
        selection, timing, others = self._selection, self._timing, {}
        if self.clip is None:
            counts = {name: selection.media_metadata(numbers, name, "frames") for name in self.names}
            return {name: choose_frames(None, own, keys, draws) for name, own in counts.items()}
        if isinstance(self.clip, Clip):
            clips = self._choose(self.clip, numbers, keys, draws)
            frames = objects(clips.frames, len(numbers))
            for name, offsets in self.offsets.items():
                others[name] = objects((clips.frames[:, :1] + offsets).clip(clips.firsts, clips.lasts), len(numbers))
        else:
            frames = choose_frames(self.clip, timing.counts(numbers), keys, draws)
        return {name: timing.frames_of(name, numbers, others.get(name, frames)) for name in self.names}

    def descriptions(self, records: Records, numbers: NDArray, keys: NDArray, draws: NDArray) -> dict[str, NDArray]:
        """What a batch says of the frames of samples that have been read. A stored field may have such a name."""
        described = {}
        if isinstance(self.clip, Clip) and (self.names or self._spans):
            clips = self._choose(self.clip, numbers, keys, draws)
            described = {"frame_index": clips.frames, "frame_valid": clips.is_valid}
            for name in offsets_in(self.clip):
                places = clips.frames[:, :1] + self.offsets[name]
                described[f"{name}_valid"] = (places >= clips.firsts) & (places <= clips.lasts)
            if clips.ranges is not None:
                described["range"] = clips.ranges
        elif self.names:
            frames = records.media[min(self.names, key=lambda name: name != self._timing.videos[0])].frames
            assert frames is not None
            described = {"frame_index": frames} | ({} if self.clip is None else {"frame_valid": _are_new(frames)})
        return {key: value for key, value in described.items() if key not in self._selection.schema}

    def _offsets_by_field(self) -> dict[str, NDArray]:
        """A companion has those of its boxes."""
        offsets, owner_of = offsets_in(self.clip), self._selection.schema.owner_of
        known = [name for name in self.names if name not in owner_of]
        for name in offsets:
            if name in owner_of:
                raise UsageError(f"{name!r} follows {owner_of[name]!r}, and has its offsets. Name that in their place.")
            if name not in known:
                raise UsageError(f"offsets names {name!r}, and the fields that have frames are {some_of(known, 10)}.")
        owners = {name: owner_of.get(name, name) for name in self.names}
        return {name: np.array(offsets[owner]) for name, owner in owners.items() if owner in offsets}

    def _choose(self, clip: Clip, numbers: NDArray, keys: NDArray, draws: NDArray) -> Clips:
        ranges = None
        if self._spans:
            spans, starts = self._spans.locate(numbers, draws // self._draws_of_a_clip)
            firsts, counts = self._spans.firsts[spans], self._spans.counts[spans]
            draws = starts if clip.start == "all" else draws
            ranges = spans - self._spans.offsets[numbers] if clip.within else None
        else:
            spans, firsts, counts = numbers, np.zeros_like(numbers), self._timing.counts(numbers)
        places = clip.places(counts, keys, draws)
        frames, is_valid = clip.padded(places, counts), places < counts[:, None]
        if clip.fps and len(numbers):
            groups = [own for _, own in by_owner(spans)[0]]
            records = numbers[[own[0] for own in groups]]
            for own, times, rate in zip(groups, self._timing.times(records), self._timing.rates(records), strict=True):
                times = times[firsts[own[0]] :][: counts[own[0]]]
                frames[own], is_valid[own] = clip.choose_by_time(times, rate, keys[own], draws[own])
        return Clips(firsts[:, None] + frames, is_valid, firsts[:, None], (firsts + counts - 1)[:, None], ranges)


def _are_new(frames: NDArray) -> NDArray:
    """For each sample's frames: False for one that its clip has had before."""
    if len(set(shapes_of(frames))) > 1:
        return objects((_are_new(objects([one]))[0] for one in frames), len(frames))
    clips = np.array(frames.tolist())
    order = clips.argsort(kind="stable")
    is_new = np.empty(clips.shape, bool)
    np.put_along_axis(is_new, order, np.diff(np.take_along_axis(clips, order, -1), prepend=-1) > 0, -1)
    return is_new
