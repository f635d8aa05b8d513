"""Samplers for a stock DataLoader."""

import math
import os
import weakref
from collections.abc import Iterator, Sized
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import numpy.typing as npt
import torch.utils.data

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError, UsageError, one_of, whole_number
from packfmt.base.rng import key_of
from packfmt.base.workers import Cancellation, CancelledError
from packfmt.loading.buffer.read_queues import ReadQueues, are_side_by_side
from packfmt.loading.buffer.shuffle_buffer import HeadStart, ShuffleBuffer
from packfmt.loading.buffer.warming import FileRows, PackRows, Warmer
from packfmt.loading.epoch import Epoch
from packfmt.loading.ranks.consumers import Consumers, find_consumers, is_called_by_torchdata
from packfmt.loading.shuffle_quality import USUAL_BATCH, ShuffleQuality, warn_if_scattered, warn_of_unshuffled
from packfmt.loading.state import FIXED, Cursor, Resumable, read_only
from packfmt.loading.stats import Counters
from packfmt.order.plan import Order
from packfmt.order.skipping import skip_order
from packfmt.order.stages import Stage, Start
from packfmt.reading.indices import many_numbers
from packfmt.reading.pack import Pack, concat, open_pack
from packfmt.torch.datasets import TensorDataset

_STEP = 4096


# A DistributedSampler, so that Lightning does not put one of its own around it.
class _Sampler(Resumable, torch.utils.data.DistributedSampler[Any]):  # type: ignore[override]
    _batched: bool
    _consumed: tuple[int, Consumers] | None = None
    """The number of the last loop, and what takes its indices."""
    _chosen_again_at: tuple[int, int] | None = None
    """The loop and its count when set_epoch chose the epoch that it runs."""

    batch_size = FIXED

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_consumed": None}

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return self.world_size

    @property
    def num_samples(self) -> int:  # type: ignore[override]
        return self._cursor.samples_per_epoch()

    @property
    def total_size(self) -> int:  # type: ignore[override]
        return self.num_samples * self.world_size

    @property
    def sampler(self) -> "_Sampler":
        """Where Lightning looks for `set_epoch` on a batch sampler."""
        return self

    def set_epoch(self, epoch: int) -> None:
        if find_consumers().prepared:  # it would not move on from an epoch that the state has finished
            self._cursor.refuse_to_go_back(epoch)
        # Lightning sets the epoch when the workers have begun it. Only if that loop stops here is it begun again.
        consumers = self._consumers()
        if epoch != self.epoch or not consumers.are_ahead():
            super().set_epoch(epoch)
        elif not consumers.have_delivered_nothing():
            self._chosen_again_at = self._cursor.loop, self._cursor.batches

    def state_dict(self, delivered: int | None = None) -> dict[str, Any]:
        """Under a DataLoader that reads ahead, give `delivered`: how many indices or batches this loop has used."""
        if delivered is None and not is_called_by_torchdata():
            self._begin_again_if_chosen()
            if self._consumers().have_delivered_nothing():
                delivered = 0
            elif self._consumers().are_ahead():
                raise UsageError(
                    "The DataLoader has read ahead, so this state would skip records that you have not had. "
                    f"Give state_dict(delivered=n), where n counts the {'batches' if self._batched else 'records'} "
                    "that this loop has used; under Accelerate's prepare, those of all ranks."
                )
        return super().state_dict(delivered)

    def __iter__(self) -> Iterator[Any]:
        self._begin_again_if_chosen()
        if self._consumers().have_delivered_nothing():  # torchdata starts workers and discards them when it resumes
            self._cursor.rewind()
        return self._loop()

    def _loop(self) -> Iterator[Any]:
        """A generator, so that no loop begins before the first index is asked for: DataLoader calls iter() twice."""
        cursor, consumers = self._cursor, find_consumers()
        if consumers.epoch > cursor.epoch:
            cursor.set_epoch(consumers.epoch)
        start = cursor.peek()
        needs_no_repeat = not self._batched and _has_equal_batches_anyway(start, consumers)
        cursor.begin(consumers, None if needs_no_repeat else _remedy_for_repeats(start))
        loop = cursor.loop
        self._consumed = loop, consumers
        leaves_out_a_repeat = needs_no_repeat and start.ends_with_a_repeat
        count = start.batches_left - 1 if leaves_out_a_repeat else start.batches_left
        if count <= 0:
            return
        arrays = self._indices(start)
        try:
            steps = (array[at : at + _STEP].tolist() for array in arrays for at in range(0, len(array), _STEP))
            indices = chain.from_iterable(steps)
            batches = (list(islice(indices, size)) for size in start.batch_sizes()) if self._batched else indices
            for left, batch in zip(reversed(range(count)), batches, strict=False):
                cursor.count_batch(loop)
                if not left:  # the caller may never ask for more
                    arrays.close()
                    if leaves_out_a_repeat:
                        cursor.count_batch(loop)
                yield batch
        finally:
            arrays.close()

    def _consumers(self) -> Consumers:
        """Those of the loop under way."""
        if self._consumed and self._consumed[0] == self._cursor.loop:
            return self._consumed[1]
        return Consumers()

    def _begin_again_if_chosen(self) -> None:
        if self._chosen_again_at == (self._cursor.loop, self._cursor.batches):
            self._cursor.set_epoch(self.epoch)

    def _indices(self, start: Start) -> Any:
        """A generator of arrays: this rank's indices from `start` on."""
        raise NotImplementedError


def _remedy_for_repeats(start: Start) -> str:
    if start.samples < start.stages[-1].world_size:
        return "Give the sampler world_size=1, so that each rank reads all."
    return (
        "Give the sampler a batch_size above 1, and make it the DataLoader's batch_sampler. "
        "Or give it drop_last=True, which leaves that step out, or world_size=1, so that each rank reads all."
    )


def _has_equal_batches_anyway(start: Start, consumers: Consumers) -> bool:
    """Whether the DataLoader makes as many batches on the ranks that have one index less as on the others."""
    if not consumers.batches:
        return False
    batch_size, drop_last = consumers.batches
    loader = Stage(1, batch_size, 1, drop_last)
    longer = start.batches_left
    return longer > 1 and loader.total_batches(longer - 1) == loader.total_batches(longer)


class WindowSampler(_Sampler):
    """The Loader's order. It streams the coming blocks into the page cache, so that workers never seek.

    `dataset` is one of packfmt's, a Pack, or a Subset or ConcatDataset of those. With `batch_size` it gives
    lists, for DataLoader's `batch_sampler`; ranks then even out their last batches and repeat no record.
    The other keywords are those of `packfmt.Loader`.
    """

    seed: int = read_only(lambda self: self._order.seed)
    shuffle: bool = read_only(lambda self: self._order.shuffle)
    window = weights = FIXED

    def __init__(
        self,
        dataset: Any,
        *,
        shuffle: bool = True,
        seed: int = 0,
        window: int | str = "1GiB",
        weights: npt.ArrayLike | None = None,
        batch_size: int | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.dataset = dataset
        self._rows = rows = _rows_of(dataset)
        self._order = Order(rows.placement(), shuffle=shuffle, seed=seed, window=window, weights=weights)
        self._batched = batch_size is not None
        self._cursor = Cursor.over(self._order, 1 if batch_size is None else batch_size, drop_last, rank, world_size)
        if isinstance(rows, PackRows):
            warn_if_scattered(self._order, rows.selection)
        elif self._order.is_scattered:
            warn_of_unshuffled(self._order, [rows.path], "packfmt build {} {} --shuffle")
        ShuffleQuality(self._order, batch_size or USUAL_BATCH, self.world_size).warn_if_poor()
        self._head_start: HeadStart | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_head_start": None}

    def _indices(self, start: Start) -> Iterator[NDArray]:
        packs = self._rows.selection.packs if isinstance(self._rows, PackRows) else ()
        queues = ReadQueues(Counters(), Cancellation(), side_by_side=are_side_by_side(pack.storage for pack in packs))
        following = self._cursor.fresh(start.epoch + 1)
        window = ShuffleBuffer(self._order, start, following, Warmer(self._rows), queues, self._head_start)
        self._head_start = window.head_start
        identify = window.plan.population.identify
        epoch: Epoch[NDArray] = Epoch(window, ([identify(slot.numbers)[0]] for slot in window.slots()))
        end = weakref.finalize(self, epoch.close)
        try:
            yield from epoch
        except CancelledError:
            raise PackError("This loop over the sampler cannot go on in a forked process. Start a new one.") from None
        finally:
            epoch.cancel()
            end()


class SkipSampler(_Sampler):
    """Skips forward by heavy-tailed steps and wraps around, visiting each record once per epoch.

    A step passes over `scale` times the size of a draw from the Cauchy distribution, or with
    `distribution="t"` from Student's t with `df` degrees of freedom. It works on any sized dataset.
    """

    seed: int = read_only(lambda self: self._seed)
    distribution = scale = df = FIXED

    def __init__(
        self,
        dataset: Sized,
        distribution: str = "cauchy",
        scale: float = 1.0,
        df: float = 2.0,
        *,
        seed: int = 0,
        batch_size: int | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        one_of("distribution", distribution, ("cauchy", "t"))
        for name, value in (("scale", scale), ("df", df)):
            if not isinstance(value, int | float | np.integer | np.floating) or not 0 < value < math.inf:
                raise UsageError(f"{name} must be a number above 0, not {value!r}.")
        if distribution == "cauchy" and df not in (1, 2):
            raise UsageError(f'The Cauchy distribution has no df. For df={df}, give distribution="t".')
        self.dataset, self._count = dataset, len(dataset)  # type: ignore[assignment]
        self._seed = whole_number("seed", seed, 0)
        self._scale, self._df = float(scale), float(df if distribution == "t" else 1)
        try:
            contents = _rows_of(dataset).placement().identity
        except UsageError:
            contents = None
        identity = {
            "order": "skip",
            "pack": contents,
            "records": self._count,
            "seed": self.seed,
            "scale": self._scale,
            "df": self._df,
        }
        self._batched = batch_size is not None
        sizes = Stage(1, whole_number("batch_size", 1 if batch_size is None else batch_size), 1, bool(drop_last))
        self._cursor = Cursor(identity, self._count, sizes, rank, world_size)

    def _indices(self, start: Start) -> Iterator[NDArray]:
        order = skip_order(self._count, key_of("skip", self.seed, start.epoch), self._scale, self._df)
        # Ranks take turns along one walk, so that together they still move forward.
        for stage in start.stages[:-1]:
            left = np.ones(len(order), bool)
            for rank in range(stage.world_size):
                left[rank :: stage.world_size][: stage.delivered(len(order), rank, stage.batches)] = False
            order = order[left]
        stage = start.stages[-1]
        yield order[start.rank :: stage.world_size][start.delivered(stage.batches) :]
        if stage.needs_repeat(len(order), start.rank):
            yield order[[start.rank % len(order)]]


def _rows_of(dataset: Any) -> PackRows | FileRows:
    if isinstance(dataset, torch.utils.data.Subset):
        rows = _rows_of(dataset.dataset)
        return rows.subset(many_numbers(dataset.indices, len(dataset.dataset)))  # type: ignore[arg-type]
    if isinstance(dataset, torch.utils.data.ConcatDataset):
        found = [_rows_of(part) for part in dataset.datasets]
        parts = [rows for rows in found if isinstance(rows, PackRows)]
        if len(parts) == len(dataset.datasets):
            joined = concat(Pack(rows.selection) for rows in parts).selection
            agree = all((rows.fields, rows.clip) == (parts[0].fields, parts[0].clip) for rows in parts)
            return replace(parts[0], selection=joined) if agree else PackRows(joined, None)
    elif isinstance(dataset, TensorDataset) and dataset.file:
        return dataset.file
    elif isinstance(dataset, Pack | str | os.PathLike):
        return PackRows(open_pack(dataset).selection, None)
    # A dataset of one's own is taken at its word if it keeps a pack, or another dataset, of its own length.
    for inner in (getattr(dataset, "pack", None), getattr(dataset, "dataset", None)):
        if isinstance(inner, Sized) and len(inner) == len(dataset):
            rows = _rows_of(inner)
            if type(dataset).__module__.startswith("packfmt.") and isinstance(rows, PackRows):
                return replace(rows, fields=dataset.fields, clip=getattr(dataset, "_clip", None))
            return rows
    raise UsageError(
        f"WindowSampler cannot tell where the records of a {type(dataset).__name__} lie. "
        "Give it the Pack that the dataset reads, or one of packfmt's datasets."
    )
