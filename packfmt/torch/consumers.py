"""What stands between a sampler and the training loop. Nothing tells a sampler, so it looks at its callers."""

import weakref
from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

from packfmt.base.callers import calling_frames

_LIBRARIES = ("torch.utils.data.", "torchdata.", "accelerate.")
_WORKER_ITERATORS = {"_MultiProcessingDataLoaderIter", "_StatefulMultiProcessingDataLoaderIter"}


@dataclass
class Consumers:
    batches: tuple[int, bool] | None = None
    """The batch_size and drop_last of a DataLoader that gathers the indices."""
    worker_tasks: Sized = ()
    """The batches that a DataLoader has ordered from its workers and not yet handed over. It keeps this up to date."""
    prepared: weakref.ref[Any] | None = None
    """The loader from Accelerate's `prepare`, which takes one batch ahead."""
    share: tuple[int, int] | None = None
    """The rank and world size by which Accelerate divides the batches."""
    is_dispatched: bool = False
    """Whether Accelerate takes the batches of all ranks from this one."""

    def are_ahead(self) -> bool:
        """Whether they hold indices that the training loop has not had."""
        if self.prepared:
            return not getattr(self.prepared(), "end_of_dataloader", False)
        return len(self.worker_tasks) > 0


def find_consumers() -> Consumers:
    consumers = Consumers()
    for module, frame in calling_frames():
        if not module.startswith(_LIBRARIES):
            continue
        caller: Any = frame.f_locals.get("self")
        kinds = {kind.__name__ for kind in type(caller).__mro__}
        if "BatchSamplerShard" in kinds and caller.num_processes > 1:
            consumers.share = caller.process_index, caller.num_processes
        elif kinds & {"DataLoaderShard", "DataLoaderDispatcher"}:
            consumers.prepared, consumers.is_dispatched = weakref.ref(caller), "DataLoaderDispatcher" in kinds
        elif kinds & _WORKER_ITERATORS:
            consumers.worker_tasks = getattr(caller, "_task_info", ["unknown"])
        elif type(caller).__name__ in ("BatchSampler", "_BatchSamplerIterator"):
            consumers.batches = consumers.batches or (caller.batch_size, caller.drop_last)
    return consumers


def is_called_by_torchdata() -> bool:
    """It asks for a sampler's state as it takes each batch, and keeps that state until the batch is handed over."""
    return any(module.startswith("torchdata.") for module, _ in calling_frames())
