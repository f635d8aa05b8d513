"""The loader: shuffled batches at the disk's streaming speed."""

import os
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from types import TracebackType
from typing import Any

import numpy.typing as npt

from packfmt.base.errors import PackError, UsageError, one_of, warn, whole_number
from packfmt.base.text import MIB
from packfmt.format.schema import RESERVED_NAMES, Schema, Video
from packfmt.loading.batches import Batch, Recipe, Transform
from packfmt.loading.budget import cached_share, check_memory, default_threads, warn_if_scattered
from packfmt.loading.cursor import Cursor, Resumable
from packfmt.loading.disk import StoppedError
from packfmt.loading.pipeline import Pipeline, Settings
from packfmt.loading.ranks import local_ranks
from packfmt.loading.samples import SampleReader
from packfmt.loading.scheduler import Schedulers
from packfmt.loading.stats import Counters, LoopTimes, Stats
from packfmt.order.plan import Order
from packfmt.order.stages import Start
from packfmt.reading.indices import field_names
from packfmt.reading.pack import Pack, open_pack
from packfmt.transforms.clips import Clip, ClipChoice, Segments
from packfmt.transforms.crops import Crop

_CHUNK_BYTES = 4 * MIB
_MOST_BATCHES_TOGETHER = 256
_SKIPS_WARNED_OF = 20


class Loader(Resumable):
    """Batches of NumPy arrays. Each loop over it is the next epoch.

        loader = packfmt.Loader("train.pack", batch_size=256, crop=packfmt.RandomResizedCrop(224, flip=True))
        for batch in loader:
            batch["image"], batch["label"], batch["index"]

    Args:
        shuffle, seed: False gives the pack's order.
        fields: the fields to deliver; all by default.
        decode: False gives each image's stored bytes, and a list of those for a clip.
        crop: RandomResizedCrop, RandomCrop, CenterCrop or Resize. One box serves all pictures of a sample.
        clip: Clip, Segments, or `f(n_frames, rng) -> frame numbers`; whole videos by default.
        transform: `f(sample, rng) -> sample`, run on the decode threads.
        weights: one for each record. An epoch then draws `len(pack)` records with repeats.
        drop_last: leave out the last step if it cannot fill a batch on every rank.
        pad_last: fill the last batches with repeated records. Every batch has "valid", which is False for those.
        window: the bytes that this process holds for shuffling.
        prefetch: the batches held ready.
        cache: the bytes of the pack that stay in the page cache between epochs.
        threads: decode threads; by default this rank's share of the usable CPUs.
        rank, world_size: by default from torch.distributed, torchrun or Slurm.
        on_error: "skip" puts a sound record in a damaged one's place, warns and counts.
    """

    def __init__(
        self,
        pack: Pack | str | os.PathLike[str],
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        fields: Sequence[str] | None = None,
        decode: bool = True,
        crop: Crop | None = None,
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
    ) -> None:
        selection = open_pack(pack).selection
        self.pack = Pack(selection)
        self.pad_last = bool(pad_last)
        names = _field_names(selection.schema, fields, self.pad_last)
        if pad_last and drop_last:
            raise UsageError("Choose one of pad_last and drop_last.")
        _check_choices(self.pack, crop, clip, transform)
        one_of("on_error", on_error, ("raise", "skip"))
        self.batch_size, self.drop_last = whole_number("batch_size", batch_size), bool(drop_last)
        self._threads_given = None if threads is None else whole_number("threads", threads)
        self._order = order = Order(
            selection.placement(clip), shuffle=shuffle, seed=seed, window=window, weights=weights
        )
        self._cursor = Cursor.over(order, batch_size, drop_last, rank, world_size, clip)
        has_draws = weights is not None or order.placement.draws > 1
        self._recipe = Recipe(selection, names, order.seed, bool(decode), crop, clip, transform, has_draws)
        self._prefetch = max(1, whole_number("prefetch", prefetch, 0))
        self._batch_bytes = (self.batch_size if pad_last else min(self.batch_size, order.samples)) * (
            order.total_cost // max(order.samples, 1) + self._recipe.decoded_bytes()
        )
        self._cache = cache
        self._reader = SampleReader(selection, names, clip, order.seed, 0, on_error == "skip")
        self._share_the_machine()
        warn_if_scattered(order, self.pack.path)
        if clip is not None and not any(isinstance(selection.schema[name], Video) for name in names):
            warn("clip chooses no frames, since no video is among the fields. It still bears on the order.")
        self._start_afresh()

    @property
    def threads(self) -> int:
        """The decode threads of the next loop."""
        return self._threads_given or default_threads(self._local_ranks)

    @threads.setter
    def threads(self, count: int) -> None:
        self._threads_given = whole_number("threads", count)

    def _share_the_machine(self) -> None:
        """Done again for each loop, since a loader is often made before its launcher has started the other ranks."""
        order, world_size = self._order, self.world_size
        self._local_ranks = local_ranks(world_size)
        batches = self._batch_bytes * (self._prefetch + 1)
        held = check_memory(order.window, order.total_cost // world_size, batches, self._local_ranks.memory)
        size = sum(store.contents.size for store in self._recipe.selection.stores)
        self._reader.cached_share = cached_share(self._cache, size, held)

    def _start_afresh(self) -> None:
        self._counters, self._times = Counters(), LoopTimes()
        self._threads = _Threads(Schedulers(self._reader, self._counters))
        self._skips = 0
        weakref.finalize(self, self._threads.stop)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_counters", "_threads")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

    def __iter__(self) -> Iterator[Batch]:
        return self._loop(lambda batch: batch)

    def _loop(
        self, finish: Callable[[Batch], Batch], prepare_thread: Callable[[], None] | None = None
    ) -> Iterator[Batch]:
        """`finish` is an adapter's last step. Both run on the threads, so they must not refer to the loader."""
        # A generator, so that nothing happens before the first batch is asked for: Lightning calls iter() twice.
        asked = time.perf_counter()
        if self._threads.owner != os.getpid():
            self._start_afresh()
        self._threads.stop()
        cursor, times = self._cursor, self._times
        self._share_the_machine()
        place = cursor.begin(marks_repeats=self.pad_last)
        loop, sizes = cursor.loop, list(place.batch_sizes())
        if not sizes:
            return
        pipeline = self._start(place, finish, prepare_thread)
        try:
            for number, size, (batch, skipped) in zip(count(1), sizes, pipeline.batches()):
                if self._threads.pipeline is not pipeline:
                    raise StoppedError
                if skipped:
                    self._report(skipped)
                cursor.batches += cursor.loop == loop  # set_epoch may have chosen the next epoch already
                if number == len(sizes):  # the caller may never ask for more
                    self._threads.stop()
                given = time.perf_counter()
                times.count_batch(size, given - asked, pipeline.disk_wait, is_first=number == 1)
                pipeline.disk_wait = 0.0
                yield batch
                asked = time.perf_counter()
                times.step += asked - given
        except StoppedError:
            raise PackError("This loop cannot go on: the loader was closed, or a newer loop over it began.") from None
        finally:
            if self._threads.pipeline is pipeline:
                self._threads.stop()

    def stats(self, *, reset: bool = False) -> Stats:
        """Where the time has gone since the loader was made, or since the last reset. Print it for a verdict."""
        stats = Stats.of(self._counters.read(reset=reset) | vars(self._times), self.threads)
        if reset:
            vars(self._times).update(vars(LoopTimes()))
        return stats

    def close(self) -> None:
        """End the threads and free what was read ahead. The state stays, and a new loop starts them again."""
        self._threads.stop()
        self._threads.schedulers.clear()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def _start(
        self, place: Start, finish: Callable[[Batch], Batch], prepare_thread: Callable[[], None] | None
    ) -> Pipeline:
        order, schedulers, recipe = self._order, self._threads.schedulers, self._recipe
        following = self._cursor.fresh(place.epoch + 1)
        alone = recipe.transform or recipe.deferred or (recipe.needs_threads and not recipe.is_all_raw)
        together = 1 if alone else min(max(_CHUNK_BYTES // max(self._batch_bytes, 1), 1), _MOST_BATCHES_TOGETHER)
        self._threads.pipeline = Pipeline(
            schedulers.begin(lambda: order.plan(place), place),
            recipe,
            Settings(self.threads, self._prefetch, together, finish, prepare_thread, self.pad_last),
            self._counters,
            lambda: schedulers.look_ahead(lambda: order.plan(following)),
        )
        return self._threads.pipeline

    def _report(self, skipped: list[Exception]) -> None:
        for error in skipped:
            self._counters.add(skipped=1)
            self._skips += 1
            if self._skips <= _SKIPS_WARNED_OF:
                more = " Further ones are only counted in stats()." if self._skips == _SKIPS_WARNED_OF else ""
                warn(f"Skipped a record. {error}{more}")


class _Threads:
    """All that runs in the background, apart from the loader so that it can be stopped when that is collected."""

    def __init__(self, schedulers: Schedulers) -> None:
        self.schedulers, self.owner = schedulers, os.getpid()
        self.pipeline: Pipeline | None = None

    def stop(self) -> None:
        pipeline, self.pipeline = self.pipeline, None
        if pipeline and self.owner == os.getpid():
            pipeline.stop()
            self.schedulers.pause()


def _field_names(schema: Schema, fields: Sequence[str] | None, pad_last: bool) -> list[str]:
    """`fields` may also name what a batch holds beside the fields."""
    if fields is not None and not isinstance(fields, str):
        beside = (*RESERVED_NAMES, "valid") if pad_last and "valid" not in schema else RESERVED_NAMES
        fields = [name for name in fields if name not in beside]
    names = field_names(schema, fields)
    if pad_last and "valid" in names:
        raise UsageError(
            "pad_last adds 'valid' to each batch, and the pack has such a field. Leave it out of `fields`."
        )
    return names


def _check_choices(pack: Pack, crop: Any, clip: Any, transform: Any) -> None:
    if crop is not None and not isinstance(crop, Crop):
        raise UsageError(f"crop must be packfmt's RandomResizedCrop, RandomCrop, CenterCrop or Resize, not {crop!r}.")
    if transform is not None and not callable(transform):
        raise UsageError(f"transform must be a function f(sample, rng) -> sample, not {transform!r}.")
    if clip is not None and not (isinstance(clip, Clip | Segments) or callable(clip)):
        raise UsageError(f"clip must be a Clip, Segments or a function f(n_frames, rng), not {clip!r}.")
    if clip is not None and not any(isinstance(field, Video) for field in pack.schema.values()):
        raise UsageError("clip needs a pack of videos. For folders of frames, build with `--kind frames`.")
