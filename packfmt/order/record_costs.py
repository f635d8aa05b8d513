"""What holding each record costs, or the clips that are drawn from it. These numbers decide the order."""

import numpy as np

from packfmt.base.arrays import NDArray, sums_between
from packfmt.format.index import Index
from packfmt.transforms.clips import Clip, ClipChoice, Segments, choose_frames, offsets_in, per_video

_PACKET_OVERHEAD = 64  # a frame of a still scene may be smaller than its Python object
_CLIP_OVERHEAD = 256  # the objects that name a clip's frames and hold its extents


def record_costs(index: Index, clip: ClipChoice | None, repeats: int, clips: NDArray | None) -> tuple[NDArray, NDArray]:
    """A record costs its stored bytes, and a fixed guess at what its Python objects take."""
    counts, layout = np.diff(index.group_offsets), index.layout
    objects = 16 + 120 * layout.varying_count
    of_a_repeat = objects + layout.stride  # repeats share images, but each has its own row
    weights = index.group_weights() + counts * (objects + (repeats - 1) * of_a_repeat)
    if clips is not None and not layout.with_frames:  # a column group without frames is repeated in each clip
        return np.arange(index.count + 1), np.repeat(weights // counts, counts) + clips * repeats * of_a_repeat
    if not clip or not layout.with_frames or not index.count:
        return index.group_offsets, -(-weights // counts)
    samples = per_video(clip) * repeats * (1 if clips is None else clips)
    fetched = np.zeros(index.count, np.int64) if clips is None else samples * of_a_repeat
    for name in layout.with_frames:
        offsets = offsets_in(clip).get(layout.schema.owner_of.get(name, name))
        own = Clip(max(offsets) - min(offsets) + 1) if offsets else clip
        sizes = sums_between(index.extent_array(name, "size"), index.frame_offsets(name))
        extents = np.diff(index.frame_offsets(name))
        weights = weights - np.add.reduceat(sizes, index.group_offsets[:-1])
        read, chosen = _extents_read(index, name, own)
        each = sizes // extents + _PACKET_OVERHEAD * (name in layout.with_key_frames)
        fetched += each * np.minimum(read * samples, extents)
        if clips is not None or name in layout.schema.series:  # these may well outweigh the bytes
            fetched += samples * (_CLIP_OVERHEAD + 16 * read + 8 * chosen)
    return np.arange(index.count + 1), fetched + np.repeat(weights.clip(0) // counts, counts)


def _extents_read(index: Index, name: str, clip: ClipChoice) -> tuple[NDArray, NDArray]:
    """About how many one draw reads of a field in each record, and how many frames it chooses."""
    frames, rates = index.media_array(name, "frames").astype(np.int64), index.media_array(name, "fps")
    ones = np.ones_like(frames)  # as if each frame were a GOP, which counts the distinct frames
    chosen = np.minimum(frames, clip.frames) if isinstance(clip, Clip) else _groups_read(clip, frames, ones, ones)
    if name in index.layout.schema.series:
        return np.minimum(_groups_read(clip, frames, index.frames_in_an_extent(name), rates), chosen), chosen
    if name in index.layout.with_key_frames:  # whole groups count, since their first frames are the largest
        gops = index.media_array(name, "gop").astype(np.int64)
        return np.minimum(_groups_read(clip, frames, gops, rates), chosen) * gops, chosen
    return chosen, chosen


def _groups_read(clip: ClipChoice, counts: NDArray, gops: NDArray, rates: NDArray) -> NDArray:
    """About how many GOPs one draw touches in each video."""
    if isinstance(clip, Segments):
        return np.minimum(counts, clip.n)
    if isinstance(clip, Clip):
        steps = np.full(len(counts), clip.stride) if clip.fps is None else np.nan_to_num(rates / clip.fps)
        spans = np.clip((clip.frames - 1) * steps.astype(np.float64), 0, counts).astype(np.int64)
        groups: NDArray = -(-spans // gops) + 1
        return groups
    kinds, back = np.unique(counts << 32 | gops, return_inverse=True)
    zeros = np.zeros(len(kinds), np.uint64)
    pairs = zip(choose_frames(clip, kinds >> 32, zeros, zeros), kinds & 0xFFFFFFFF, strict=True)
    return np.array([len(np.unique(chosen // gop)) for chosen, gop in pairs])[back]
