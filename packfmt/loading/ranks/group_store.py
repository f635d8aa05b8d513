"""Leaving a value in the store of torch's process group, and seeing what another rank left there. Nothing waits."""

import os
import sys
import uuid
import weakref
from dataclasses import dataclass
from typing import Any

_WITHOUT_A_STORE = ("mpi", "fake")

# A random name for this process in each group. It is None in a fork, which must not use its parent's connection.
_members: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class GroupStore:
    store: Any
    rank: int
    size: int
    member: str

    def first_value(self, key: str, value: str) -> str:
        """What the first rank to come has left under this key."""
        try:
            return self._first_value(f"{self._attempt()}/{self.size}/{key}", value)
        except RuntimeError:  # the process that serves the store has finished its work
            return value

    def _attempt(self) -> int:
        """The store outlives an elastic restart. A process that finds its rank taken begins a new set of keys."""
        attempt = int(self._first_value("attempt", "0"))
        if self._first_value(f"{attempt}/rank/{self.rank}", self.member) != self.member:
            attempt = int(self.store.compare_set("packfmt/attempt", str(attempt), str(attempt + 1)))
            self._first_value(f"{attempt}/rank/{self.rank}", self.member)
        return attempt

    def _first_value(self, key: str, value: str) -> str:
        return str(self.store.compare_set(f"packfmt/{key}", "", value).decode())


def find_group_store() -> GroupStore | None:
    distributed = _distributed()
    if not distributed or distributed.get_backend() in _WITHOUT_A_STORE:
        return None
    member = _members.setdefault(distributed.group.WORLD, uuid.uuid4().hex)
    data = sys.modules.get("torch.utils.data")
    if member is None or (data and data.get_worker_info()):  # a worker may import packfmt only after its fork
        return None
    store = distributed.distributed_c10d._get_default_store()
    return GroupStore(store, distributed.get_rank(), distributed.get_world_size(), member)


def _distributed() -> Any:
    """torch.distributed, if it has a process group. It is never imported here."""
    distributed = sys.modules.get("torch.distributed")
    is_imported = hasattr(distributed, "is_initialized")  # a thread may fork in the middle of the import
    return distributed if distributed and is_imported and distributed.is_initialized() else None


def _leave_the_inherited_group() -> None:
    if distributed := _distributed():
        _members[distributed.group.WORLD] = None


os.register_at_fork(after_in_child=_leave_the_inherited_group)
