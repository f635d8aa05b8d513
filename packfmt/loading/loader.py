"""The loader: shuffled batches at the disk's streaming speed."""

import os
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt

from packfmt import core
from packfmt.base.errors import PackError, UsageError, one_of, warn, whole_number
from packfmt.base.launcher import local_ranks
from packfmt.base.machine import usable_cpus
from packfmt.base.text import size_text
from packfmt.base.workers import Cancellation, CancelledError
from packfmt.fields.schema import RESERVED_NAMES
from packfmt.fields.unaligned import checked_keep_as_is
from packfmt.format.damage import Damage
from packfmt.loading.batch.adapter import Adapter
from packfmt.loading.batch.checks import check_spec
from packfmt.loading.batch.normalising import ByField, Normaliser, NormalisingAdapter, float_type
from packfmt.loading.batch.spec import CLIP_KEYS, GEOMETRY_KEYS, Batch, BatchSpec, Transform
from packfmt.loading.batch.tasks import TASK_BYTES, TASK_BYTES_OF_ROWS, Batching
from packfmt.loading.buffer.budget import BatchMemory, check_memory, default_threads, page_cache_limits
from packfmt.loading.buffer.caching import Caching, cache_choice
from packfmt.loading.buffer.read_queues import ReadQueues, are_side_by_side
from packfmt.loading.buffer.samples import SampleReader
from packfmt.loading.buffer.shuffle_buffer import HeadStart, ShuffleBuffer
from packfmt.loading.epoch import Epoch
from packfmt.loading.ranks.consumers import find_consumers
from packfmt.loading.shuffle_quality import ShuffleQuality, warn_if_scattered
from packfmt.loading.state import FIXED, Cursor, Resumable, read_only
from packfmt.loading.stats import Counters, LoopTimes, Stats
from packfmt.order.batches import pool_size
from packfmt.order.plan import Order
from packfmt.reading.clips import FrameChooser
from packfmt.reading.indices import field_names
from packfmt.reading.pack import Pack, open_for_loading
from packfmt.reading.selection import Selection
from packfmt.reading.values import metadata_of
from packfmt.transforms.arguments import number
from packfmt.transforms.clips import ClipChoice
from packfmt.transforms.views import AugmentChoice, CropChoice, View, checked_augments, checked_crop, checked_views

_MOST_BATCHES_TOGETHER = 256
_DECODERS_FOR_A_READER = 6
_SKIPS_WARNED_OF = 20
_OF_ONE_PROCESS = ("_counters", "_end_loop", "_head_start", "_reader", "_caching", "_adapter", "_after_skipping")
_REMEDY_FOR_REPEATS = "Give pad_last=True, which marks the repeats, or drop_last=True, which leaves that step out."


def _settable(name: str) -> Any:
    """A property for crop, augment or views, which is checked when it is set."""

    def set_value(loader: "Loader", value: Any) -> None:
        checked = _checked_transforms(loader._transforms | {name: value})
        if not (checked["views"] and (checked["crop"] or checked["augment"])):  # the other may be set next
            loader._set_spec(replace(loader._spec, **checked))
        loader._transforms = loader._transforms | {name: value}

    return property(lambda loader: loader._transforms[name], set_value)


class Loader(Resumable, AbstractContextManager["Loader"]):
    """Batches of NumPy arrays. Each loop over it is the next epoch.

        loader = packfmt.Loader("train.pack", batch_size=256, crop=packfmt.RandomResizedCrop(224, flip=True))
        for batch in loader:
            batch["image"], batch["label"], batch["index"]

    `pack`, `batch_size`, `drop_last`, `pad_last`, `rank` and `world_size` can be read as attributes. Of all arguments,
    only `crop`, `augment`, `views` and `threads` can be set later.

    Args:
        shuffle, seed: False gives the pack's order.
        fields: the fields to deliver; all by default. It may also name what `pack.column` gives, such as "position".
        decode: False gives each image's stored bytes, and for a clip a list of those, or a Stream of H.264.
        crop: RandomResizedCrop, RandomCrop, CenterCrop, Letterbox, Resize, Buckets or Mosaic. One box serves all of a
            sample, unless this is a dict by field.
        augment: a list from `packfmt.augment`, which follows the crop, or a dict of those by field.
        min_box: boxes with a shorter side, in the delivered image, are dropped.
        dtype, mean, std: media is uint8 unless one is given. Floats are 0 to 1 before mean and std apply.
            They act on uint8 RGB, or else on a first image of uint8. mean and std may be dicts by field.
        views: a dict of Views, in place of `crop` and `augment`. A change to these three counts from the next loop on.
        repeats: how often each record comes in an epoch, from one read and with different draws.
        clip: Clip, Segments, or `f(n_frames, rng) -> frame numbers`; whole videos by default.
        transform: `f(sample, rng) -> sample`, run on the decode threads.
        keep_as_is: fields that look like coordinates or maps, and are not meant to follow the crop.
        weights: one for each record. An epoch then draws `len(pack)` records with repeats.
        drop_last: leave out the last step if it cannot fill a batch on every rank.
        pad_last: fill the last batches with repeated records. Every batch has "valid", which is False for those.
        window: the bytes that this process holds for shuffling, and for the records that `weights` draws often.
        prefetch: the batches held ready.
        cache: the bytes of the pack that stay in the page cache between epochs.
        cache_dir: a folder on a fast disk that keeps a part of a remote or slow pack, for all ranks and jobs.
        cache_dir_size: the most that this folder holds; by default half of the free space.
        threads: decode threads; by default this rank's share of the usable CPUs.
        rank, world_size: by default from torch.distributed, torchrun or Slurm.
        on_error: "skip" puts a sound record in a damaged one's place, warns and counts.
    """

    crop: CropChoice | None = _settable("crop")
    augment: AugmentChoice | None = _settable("augment")
    views: Mapping[str, View] | None = _settable("views")
    pack: Pack = read_only(lambda self: self._pack)
    batch_size: int = read_only(lambda self: self._cursor.sizes.batch_size)
    pad_last: bool = read_only(lambda self: self._spec.pad_last)
    shuffle = seed = fields = decode = clip = transform = weights = repeats = keep_as_is = min_box = FIXED
    window = prefetch = cache = cache_dir = cache_dir_size = on_error = dtype = mean = std = FIXED
    _float_type: Callable[[Any, ByField, ByField], Any] = staticmethod(float_type)

    def __init__(
        self,
        pack: Pack | str | os.PathLike[str],
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        fields: Sequence[str] | None = None,
        decode: bool = True,
        crop: CropChoice | None = None,
        clip: ClipChoice | None = None,
        transform: Transform | None = None,
        weights: npt.ArrayLike | None = None,
        drop_last: bool = False,
        window: int | str = "1GiB",
        prefetch: int = 3,
        cache: int | str = "auto",
        threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        on_error: str = "raise",
        pad_last: bool = False,
        augment: AugmentChoice | None = None,
        views: Mapping[str, View] | None = None,
        repeats: int = 1,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_size: int | str | None = None,
        keep_as_is: Sequence[str] = (),
        min_box: float = 0,
        dtype: Any = None,
        mean: ByField = None,
        std: ByField = None,
    ) -> None:
        self._normaliser = Normaliser(self._float_type(dtype, mean, std), mean, std)
        selection = open_for_loading(pack).selection
        self._pack = Pack(selection)
        self._transforms = {"crop": crop, "augment": augment, "views": views}
        names, metadata = _fields_and_metadata(selection, fields, pad_last)
        if pad_last and drop_last:
            raise UsageError("Choose one of pad_last and drop_last.")
        if transform is not None and not callable(transform):
            raise UsageError(f"transform must be a function f(sample, rng) -> sample, not {transform!r}.")
        one_of("on_error", on_error, ("raise", "skip"))
        self._threads_given = None if threads is None else whole_number("threads", threads)
        repeats = whole_number("repeats", repeats)
        owners = [selection.schema.owner_of[name] for name in names if name in selection.schema.owner_of]
        stored = list(dict.fromkeys([*names, *owners]))
        chooser = FrameChooser(selection, stored, clip, repeats)
        self._order = order = Order(
            selection.placement(stored, clip, repeats, chooser.clips_in_records),
            shuffle=shuffle,
            seed=seed,
            window=window,
            weights=weights,
            image_sizes=selection.image_sizes,
        )
        self._cursor = Cursor.over(order, batch_size, drop_last, rank, world_size, clip, repeats)
        spec = BatchSpec(
            selection=selection,
            fields=names,
            metadata=metadata,
            seed=order.seed,
            decode=bool(decode),
            chooser=chooser,
            transform=transform,
            has_draws=weights is not None or order.placement.draws > 1 or order.placement.clips is not None,
            pad_last=bool(pad_last),
            repeats=repeats,
            keep_as_is=tuple(checked_keep_as_is(keep_as_is, selection.schema)),
            min_box=number("min_box", min_box, 0, np.inf),
            **_checked_transforms(self._transforms),
        )
        self._set_spec(spec)
        self._prefetch = max(1, whole_number("prefetch", prefetch, 0))
        self._cache = cache
        self._skips_damage = on_error == "skip"
        self._cache_choice = cache_choice(cache_dir, cache_dir_size)
        self._held = -1
        self._share_the_machine()
        if self._spec.decode and self._spec.media:
            core.warn_if_missing()
        warn_if_scattered(order, selection)
        self._quality = ShuffleQuality(order, self.batch_size, self.world_size)
        self._quality.warn_if_poor()
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Make what belongs to one process, and so is neither pickled nor used after a fork."""
        self._process = os.getpid()
        self._counters, self._times = Counters(), LoopTimes()
        self._end_loop: Callable[[], object] = lambda: None
        self._adapter: Adapter | None = None
        self._skips, self._has_overflowed = 0, False
        self._caching = Caching(self._spec.selection.groups(self._spec.stored_fields), self._cache_choice)
        self._forget_what_was_read()

    def _forget_what_was_read(self) -> None:
        spec = self._spec
        self._head_start: HeadStart | None = None
        self._reader = SampleReader(
            spec.selection,
            spec.stored_fields,
            spec.chooser,
            spec.seed,
            self._page_cache_limits,
            self._skips_damage,
            spec.small_raw_images,
            self._caching.storages,
        )

    @property
    def threads(self) -> int:
        """The decode threads of the next loop."""
        return self._threads_given or default_threads(self._local_ranks)

    @threads.setter
    def threads(self, count: int) -> None:
        self._threads_given = whole_number("threads", count)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _OF_ONE_PROCESS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

    def __iter__(self) -> Iterator[Batch]:
        # A generator, so that nothing happens before the first batch is asked for: Lightning calls iter() twice.
        asked = time.perf_counter()
        if self._process != os.getpid():
            self._start_afresh()
        self._end_loop()
        transforms = _checked_transforms(self._transforms)
        if any(getattr(self._spec, name) != value for name, value in transforms.items()):
            self._set_spec(replace(self._spec, **transforms))  # a list or a dict was changed in place
        self._share_the_machine()
        cursor, times, reader = self._cursor, self._times, self._reader
        start = cursor.begin(find_consumers(), None if self.pad_last else _REMEDY_FOR_REPEATS)
        if not start.batches_left:
            return
        loop, left = cursor.loop, start.batches_left
        adapter = self._adapter_for_a_loop()
        reader.page_cache_limits = self._page_cache_limits
        side_by_side = are_side_by_side(self._caching.storages.values())
        queues = ReadQueues(self._counters, Cancellation(), self._cache_threads(), side_by_side=side_by_side)
        window = ShuffleBuffer(self._order, start, cursor.fresh(start.epoch + 1), reader, queues, self._head_start)
        self._head_start = window.head_start
        tasks = Batching(window, reader, adapter, self._counters, self.threads, self._batches_together()).tasks()
        epoch = Epoch(window, tasks, self.threads, self._prefetch, adapter.prepare_thread)
        self._end_loop = end = weakref.finalize(self, epoch.close)
        try:
            for size, (batch, skipped) in zip(start.batch_sizes(), epoch, strict=False):
                if skipped or window.has_overflowed:
                    self._report(skipped, window.has_overflowed)
                batch = adapter.take_over(batch)
                cursor.count_batch(loop)
                left -= 1
                if not left:  # the caller may never ask for more
                    end()
                    self._caching.warn_of_a_failure()
                given = time.perf_counter()
                times.count_batch(size, given - asked, epoch.disk_wait, is_first=left + 1 == start.batches_left)
                epoch.disk_wait = 0.0
                yield batch
                asked = time.perf_counter()
                times.step += asked - given
        except CancelledError:
            raise PackError(
                "This loop cannot go on: the loader was closed, a newer loop over it began, "
                "or this is a forked process."
            ) from None
        finally:
            epoch.cancel()  # first, since a KeyboardInterrupt may cut the next line short
            end()
            adapter.forget_spare_memory()

    def stats(self, *, reset: bool = False) -> Stats:
        """Where the time has gone since the loader was made, or since the last reset. Print it for a verdict."""
        if self._quality.world_size != self.world_size:
            self._quality = ShuffleQuality(self._order, self.batch_size, self.world_size)
        stats = Stats.of(self._counters.read(reset=reset) | vars(self._times), self.threads, self._quality.figures)
        if reset:
            vars(self._times).update(vars(LoopTimes()))
        return stats

    def close(self) -> None:
        """End the threads and free what was read ahead. The state stays, and a new loop starts them again."""
        self._end_loop()
        self._forget_what_was_read()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _set_spec(self, spec: BatchSpec) -> None:
        """From the next loop on."""
        self._normaliser.check(spec)
        check_spec(spec)
        mean_cost = self._order.total_cost // max(self._order.samples, 1)
        self._memory = BatchMemory(spec, mean_cost)
        pool = (
            pool_size(mean_cost * self.batch_size, self._order.window) if spec.pooled_by and self.batch_size > 1 else 1
        )
        self._cursor.sizes = replace(self._cursor.sizes, pooled_by=spec.pooled_by, pool=pool)
        self._spec: BatchSpec = spec
        self._adapter = None

    def _adapter_for_a_loop(self) -> Adapter:
        if self._adapter is None:
            spec, normaliser = self._spec, self._normaliser
            self._adapter = NormalisingAdapter(spec, normaliser) if normaliser.gives_floats else Adapter(spec)
        return self._adapter

    def _share_the_machine(self) -> None:
        """Check and divide the memory. Each loop asks again, since the ranks may have become known meanwhile."""
        order, world_size = self._order, self.world_size
        self._local_ranks = local_ranks(world_size)
        batch = self.batch_size if self.pad_last else min(self.batch_size, order.samples)
        batches = self._memory.total(batch * (self._prefetch + 1), self.threads)
        held = check_memory(
            order.window, order.total_cost // world_size + order.cached.cost, batches, self._local_ranks.memory
        )
        if self._held != held:
            self._page_cache_limits = page_cache_limits(
                self._spec.selection, self._spec.stored_fields, self._cache, held
            )
            self._held = held

    def _cache_threads(self) -> int:
        """How many are worth having to read from the page cache. Handing reads to them takes the GIL."""
        decodes_files = self._spec.decode and not all(field.raw for field in self._spec.media.values())
        return -(-self.threads // _DECODERS_FOR_A_READER) if decodes_files else usable_cpus()

    def _batches_together(self) -> int:
        """How many batches one task makes. Small batches that need no decoding cost less than a change of threads."""
        spec = self._spec
        is_all_raw = not spec.selection.videos(spec.fields) and all(field.raw for field in spec.media.values())
        if (
            spec.transform
            or spec.depends_on_its_batch
            or spec.has_instance_masks
            or (spec.needs_threads and not is_all_raw)
        ):
            return 1
        batch_bytes = max(self.batch_size * self._memory.mean_sample, 1)
        return min(max((TASK_BYTES if spec.media else TASK_BYTES_OF_ROWS) // batch_bytes, 1), _MOST_BATCHES_TOGETHER)

    def _report(self, skipped: list[Damage], has_overflowed: bool) -> None:
        if has_overflowed and not self._has_overflowed:
            self._has_overflowed = True
            warn(
                f"These records do not all fit the window of {size_text(self._order.window)}, since they take more "
                "memory than the pack's average, or the epoch began with a larger window. The rest are read when their "
                "batch is due, which is slow on a spinning disk. Raise `window`, or build a pack of these records "
                "alone."
            )
        for damage in skipped:
            self._counters.add(skipped=1)
            self._skips += 1
            if self._skips <= _SKIPS_WARNED_OF:
                more = " Further ones are only counted in stats()." if self._skips == _SKIPS_WARNED_OF else ""
                warn(f"Skipped a record. {damage.error()}{more}")


def _checked_transforms(transforms: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "crop": checked_crop(transforms["crop"]),
        "augment": checked_augments(transforms["augment"]),
        "views": checked_views(transforms["views"]),
    }


def _fields_and_metadata(
    selection: Selection, fields: Sequence[str] | None, pad_last: bool
) -> tuple[list[str], list[str]]:
    """`fields` may also name metadata, and what a batch holds anyway."""
    schema = selection.schema
    beside = [
        name
        for name in (*RESERVED_NAMES, *GEOMETRY_KEYS, *CLIP_KEYS, *["valid"] * bool(pad_last))
        if name not in schema
    ]
    if isinstance(fields, str):
        fields = [fields]
    wanted = list(schema if fields is None else fields)
    metadata = list(metadata_of(selection, map(str, wanted), np.arange(0)))
    names = field_names(schema, [name for name in wanted if name not in (*beside, *metadata)])
    if pad_last and "valid" in names:
        raise UsageError(
            "pad_last adds 'valid' to each batch, and the pack has such a field. Leave it out of `fields`."
        )
    return names, metadata
