"""Sharing the machine's CPUs and memory between a loader, its siblings and the page cache."""

import math
import sys
from collections.abc import Sequence

import numpy as np
import psutil

from packfmt.base.arrays import NDArray, offsets_of
from packfmt.base.errors import UsageError
from packfmt.base.launcher import LocalRanks
from packfmt.base.machine import return_freed_memory, usable_cpus, usable_memory
from packfmt.base.text import MIB, parse_size, size_text
from packfmt.loading.batch.recipes import Recipe
from packfmt.loading.batch.spec import BatchSpec
from packfmt.reading.groups import StoredGroup
from packfmt.reading.selection import Selection
from packfmt.transforms.clips import ClipChoice, choose_frames, offsets_in

READ_AHEAD_BYTES = 256 * MIB
# The rest is for the model, the other programs, and pages on their way out of the cache.
_CACHEABLE_SHARE = 0.6
_SMALL_GROUP = 1 / 64  # of what is cached
_MOST_THREADS = 1024
_SLACK, _SLACK_SIDE_BY_SIDE = 48 * MIB, 96 * MIB  # more buffers come and go when many reads are under way
_most_in_use = 0


def default_threads(ranks: LocalRanks) -> int:
    return max(1, usable_cpus() // ranks.cpus)


class BatchMemory:
    """What batches take beside the window, judged from the index."""

    def __init__(self, spec: BatchSpec, mean_cost: int) -> None:
        selection = spec.selection
        self.mean_sample, self.largest_sample = mean_cost, 0
        self._images = np.zeros(0, np.int64)
        series = [name for name in spec.fields if name in selection.schema.series]
        decoded = np.zeros(len(selection) if spec.decoded or series else 0, np.int64)
        if not len(decoded):
            return
        numbers, images = np.arange(len(selection)), np.zeros_like(decoded)
        for name in series:
            decoded += selection.schema.value_fields[name].slot.nbytes * frames_per_sample(selection, name, spec.clip)
        for name, field in spec.decoded.items():
            height, width = field.raw or (selection.media_metadata(numbers, name, n) for n in ("height", "width"))
            pixels = np.multiply(height, width, dtype=np.int64)
            frames = frames_per_sample(selection, name, spec.clip) if selection.videos([name]) else 1
            results = sum(one.count_of_each * _result_pixels(spec, one.recipes[name]) for one in spec.view_specs)
            each = 3 if field.holds_ids else field.channels * np.dtype(field.dtype).itemsize
            decoded += each * (results if results and spec.decode else pixels) * frames
            images = np.maximum(images, (each + 1) * pixels)
        self.mean_sample, self.largest_sample = mean_cost + int(decoded.mean()), int(decoded.max())
        self._images = np.sort(images)[: -_MOST_THREADS - 1 : -1].copy()

    def total(self, samples: int, threads: int) -> int:
        """The samples of all batches, one of which may be the largest, and a decoded image for each thread."""
        return samples * self.mean_sample + self.largest_sample + int(self._images[:threads].sum())


def _result_pixels(spec: BatchSpec, recipe: Recipe) -> int:
    if not recipe.crop:
        return 0
    sizes = np.zeros((0, 2)) if recipe.crop.size else spec.image_sizes(recipe.leader)
    return int(recipe.crop.most_pixels(sizes) * (recipe.scale or 1) ** 2)


def frames_per_sample(selection: Selection, name: str, clip: ClipChoice | None) -> NDArray:
    """For each record of a video field. A function that chooses at random is asked once for each length."""
    counts = selection.media_metadata(np.arange(len(selection)), name, "frames").astype(np.int64)
    if clip is None:
        return counts
    if name in offsets_in(clip):
        return np.full(len(counts), len(offsets_in(clip)[name]))
    lengths, back = np.unique(counts, return_inverse=True)
    chosen = choose_frames(clip, lengths, lengths.astype(np.uint64), np.zeros_like(lengths))
    return np.array([frames.size for frames in chosen], np.int64)[back]


def check_memory(window: int, partition: int, batches: int, ranks: int = 1) -> int:
    """The most that the loaders of all local ranks hold. Raises if that cannot fit."""
    held, ahead = min(window, partition), min(READ_AHEAD_BYTES, partition)
    needed, memory = (held + ahead + batches) * ranks, usable_memory()
    if needed > memory:
        raise UsageError(
            f"The loader needs {size_text(needed)} of memory: {size_text(held)} for its window, {size_text(ahead)} to "
            f"read ahead and {size_text(batches)} for batches{f', on each of {ranks} ranks' if ranks > 1 else ''}. "
            f"This machine or container has {size_text(memory)}. Use a smaller window, batch_size or prefetch, "
            "or for long videos a clip."
        )
    return needed


def cached_share(cache: int | str, size: int, held: int) -> float:
    """The share of `size` bytes that is read through the page cache."""
    room = _CACHEABLE_SHARE * usable_memory() - held if cache == "auto" else parse_size("cache", cache, 0)
    return math.inf if room >= size else max(room, 0) / size


def page_cache_limits(selection: Selection, fields: Sequence[str], cache: int | str, held: int) -> dict[str, float]:
    """By a column group's digest, the address below which the selection's records stay in the page cache."""
    groups = selection.groups(fields)
    limits = {group.digest: math.inf for group in groups}
    if cached_share(cache, sum(group.contents.size for group in groups), held) >= 1:
        return limits
    used = {
        group: _bytes_used(group, selection.chosen, first)
        for pack, first in zip(selection.packs, selection.pack_offsets, strict=False)
        for group in pack.by_group(fields)
    }
    total = sum(int(offsets[-1]) for _, offsets in used.values())
    share = min(cached_share(cache, total, held), 1)
    firsts = {pack.first for pack in selection.packs}
    for group, (addresses, offsets) in used.items():
        # A small added group stays whole, since it would cost a seek for each block of the others.
        if group in firsts or group.contents.size > share * total * _SMALL_GROUP:
            limits[group.digest] = float(np.interp(share * offsets[-1], offsets, addresses)) if share else 0
    return limits


def _bytes_used(pack: StoredGroup, places: NDArray | None, first_place: int) -> tuple[NDArray, NDArray]:
    """The addresses between groups of rows, and how many bytes before each are read for the chosen places."""
    counts = np.diff(pack.group_offsets)
    rows = pack.group_array("size").astype(np.int64)
    shard_addresses = pack.shard_addresses[pack.shards_of(pack.group_offsets[:-1])]
    addresses = np.append(0, shard_addresses + pack.group_array("offset").astype(np.int64) + rows)
    whole = np.diff(addresses)
    if places is None:
        return addresses, addresses
    chosen = np.diff(np.unique(places).searchsorted(pack.group_offsets + first_place))
    # The gaps between small images are read with them.
    is_dense = (whole - rows) // counts < pack.storage.limits.merged_gap // 2
    used = np.where(is_dense, whole, rows + (whole - rows) // counts * chosen)
    return addresses, offsets_of(np.where(chosen > 0, used, 0))


def trim_if_grown(*, side_by_side: bool) -> None:
    """Give back freed memory that lay in no arena. glibc keeps it for its thread, so each could keep a whole window.

    Only past the most that the process has needed, since pages that were given back take time to get again.
    """
    global _most_in_use
    if sys.platform == "linux" and _resident() > _most_in_use + (_SLACK_SIDE_BY_SIDE if side_by_side else _SLACK):
        return_freed_memory()
        _most_in_use = max(_most_in_use, _resident())


def _resident() -> int:
    """Without mapped files, which only Linux tells."""
    memory = psutil.Process().memory_info()
    return int(memory.rss - memory.shared)
