"""What stands between a loader or a sampler and the training loop. Nothing tells it, so it looks at its callers."""

import inspect
import sys
import weakref
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

_LIBRARIES = ("torch.utils.data.", "torchdata.", "accelerate.", "lightning.pytorch.loops.", "pytorch_lightning.loops.")
_WORKER_ITERATORS = {"_MultiProcessingDataLoaderIter", "_StatefulMultiProcessingDataLoaderIter"}


@dataclass
class Consumers:
    batches: tuple[int, bool] | None = None
    """The batch_size and drop_last of a DataLoader that gathers the indices."""
    worker_tasks: Collection[int] = ()
    """The numbers of the batches that a DataLoader has ordered and not yet handed over. It keeps this up to date."""
    copies: int = 1
    """How many workers each run a copy of the IterableDataset that holds this loop."""
    epoch: int = 0
    """The one that Lightning is about to run. It starts a DataLoader's workers before it calls `set_epoch`."""
    prepared: weakref.ref[Any] | None = None
    """The loader from Accelerate's `prepare`, which takes one batch ahead."""
    partition: tuple[int, int] | None = None
    """The rank and world size by which Accelerate divides the batches."""
    is_dispatched: bool = False
    """Whether Accelerate takes the batches of all ranks from this one."""

    def are_ahead(self) -> bool:
        """Whether they hold indices that the training loop has not had."""
        if self.prepared:
            return not getattr(self.prepared(), "end_of_dataloader", False)
        return len(self.worker_tasks) > 0

    def have_delivered_nothing(self) -> bool:
        """Whether workers have begun the loop, and still hold all of its batches."""
        return set(self.worker_tasks) == set(range(max(len(self.worker_tasks), 1)))


def find_consumers() -> Consumers:
    consumers = Consumers()
    data = sys.modules.get("torch.utils.data")  # never imported here
    worker = data.get_worker_info() if data else None
    if data and worker and isinstance(worker.dataset, data.IterableDataset):
        consumers.copies = worker.num_workers
    for module, frame in calling_frames():
        if not module.startswith(_LIBRARIES):
            continue
        caller: Any = frame.f_locals.get("self")
        kinds = {kind.__name__ for kind in type(caller).__mro__}
        if kinds & {"BatchSamplerShard", "IterableDatasetShard"} and caller.num_processes > 1:
            consumers.partition = caller.process_index, caller.num_processes
        elif kinds & {"DataLoaderShard", "DataLoaderDispatcher"}:
            consumers.prepared = weakref.ref(caller)
            consumers.is_dispatched = "DataLoaderDispatcher" in kinds
        elif "_FitLoop" in kinds and frame.f_code.co_name == "setup_data":
            consumers.epoch = _coming_epoch(caller)
        elif kinds & _WORKER_ITERATORS:
            consumers.worker_tasks = getattr(caller, "_task_info", [-1])
        elif type(caller).__name__ in ("BatchSampler", "_BatchSamplerIterator"):
            consumers.batches = consumers.batches or (caller.batch_size, caller.drop_last)
    return consumers


def _coming_epoch(fit_loop: Any) -> int:
    epochs = fit_loop.epoch_progress.current
    was_saved_at_the_last_batch = epochs.started > epochs.processed and fit_loop.epoch_loop.batch_progress.is_last_batch
    return int(epochs.processed + 1 if was_saved_at_the_last_batch else epochs.processed)


def is_called_by_torchdata() -> bool:
    """It asks for a sampler's state as it takes each batch, and keeps that state until the batch is handed over."""
    return any(module.startswith("torchdata.") for module, _ in calling_frames())


def calling_frames() -> Iterator[tuple[str, FrameType]]:
    """This thread's frames, from the innermost on, each after the name of its module."""
    frame = inspect.currentframe()
    while frame:
        yield str(frame.f_globals.get("__name__")), frame
        frame = frame.f_back
