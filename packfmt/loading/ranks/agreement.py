"""Ranks that share an epoch must agree on all that decides its order.

A rank may have loaders and loops that the others lack, so counting them does not tell which belong together. The
program does: loaders that the same chain of calls made are compared, and so are their loops that the same chain of
calls began. The first rank to come leaves its settings in the group's store, and one that differs raises.
"""

import inspect
import json
import os
import sys
import uuid
import weakref
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_64_hexdigest

from packfmt.base.errors import UsageError
from packfmt.base.launcher import process_group
from packfmt.loading.ranks.consumers import calling_frames

MEANINGS = {"pack": "the pack's contents", "records": "the number of records", "order": "the kind of order"}

_SAME_ARGUMENTS = (
    "Give all ranks the same: each takes its own part, with its own random crops. "
    "If each rank is to read all of its own data, give world_size=1."
)
_SAME_PLACE = (
    "Call set_epoch on all ranks before the loop, and load the same state on all. "
    "Every loop moves on by one epoch, even next(iter(loader))."
)

# By the chain of calls that made them: the loaders made since the last loop over one of them, and how many came before.
_new: defaultdict[str, list["Agreement"]] = defaultdict(list)
_earlier: Counter[str] = Counter()
_made: set[str] = set()  # the arguments of all of this process's loaders
_WITHOUT_A_STORE = ("mpi", "fake")

# A random name for this process in each group. It is None in a fork, which must not use its parent's connection.
_members: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class GroupStore:
    """The store of torch's process group, where ranks leave values for each other. Nothing waits."""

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
    distributed = process_group()
    if not distributed or distributed.get_backend() in _WITHOUT_A_STORE:
        return None
    member = _members.setdefault(distributed.group.WORLD, uuid.uuid4().hex)
    data = sys.modules.get("torch.utils.data")
    if member is None or (data and data.get_worker_info()):  # a worker may import packfmt only after its fork
        return None
    store = distributed.distributed_c10d._get_default_store()
    return GroupStore(store, distributed.get_rank(), distributed.get_world_size(), member)


def _leave_the_inherited_group() -> None:
    if distributed := process_group():
        _members[distributed.group.WORLD] = None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_the_inherited_group)


class Agreement:
    """One loader's side of the comparison. `origin` sets it apart from others that the same calls make."""

    def __init__(self, arguments: Mapping[str, Any], origin: str) -> None:
        self._arguments = dict(arguments)
        self._made_at = _digest(origin, _call_site())
        self._set_name = self._name = ""
        self._set: list[dict[str, Any]] = []
        self._loops: Counter[tuple[str, str]] = Counter()
        self._loop_site: str | None = None
        self._has_several_callers = False
        self._chosen_epochs: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self._choice: str | None = None
        self._ranks = (0, 1)
        _made.add(_digest(self._arguments))
        _new[self._made_at].append(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is another loader."""
        return Agreement, (self._arguments, self._made_at)

    def note_set_epoch(self, epoch: int) -> None:
        """A choice is named by its line, and by how many other epochs that line has chosen before."""
        site = _call_site()
        chosen = self._chosen_epochs[site]
        self._choice = _digest(site, chosen.setdefault(epoch, len(chosen)))

    def check_start(self, place: dict[str, Any], rank: int, world_size: int) -> None:
        """At the start of a loop that `world_size` ranks divide among them."""
        if not self._name:
            self._name_the_new_loaders()
        choice, self._choice = self._choice, None
        self._loop_site = None
        self._ranks = rank, world_size
        store = find_group_store() if world_size > 1 else None
        if not store or world_size > store.size:
            return  # these ranks are not the group's
        if rival := _rival(store, world_size, f"{self._name}/rank/{rank}", store.rank):
            raise UsageError(
                f"Processes {store.rank} and {rival[0]} both have rank={rank}, so some records would come twice and "
                "others not at all. Leave out `rank` and `world_size`, or give each process its own rank."
            )
        if rival := _rival(store, world_size, self._set_name, self._set):
            other_rank, others = rival
            here, there = _unmatched(self._set, others), _unmatched(others, self._set)
            raise _difference(store, other_rank, here, there, _SAME_ARGUMENTS)
        if not self._has_several_callers:
            self._compare_places(store, world_size, place, choice)

    def check_end(self) -> None:
        """Find `seed + rank` where different lines made the loaders. Until its end, a loop might be one rank's peek."""
        rank, world_size = self._ranks
        seed = self._arguments.get("seed")
        store = find_group_store() if world_size > 1 and rank < 2 and seed is not None else None
        if not store or world_size != store.size:
            return
        first_seed = self._arguments["seed"] - rank
        pair = [self._arguments | {"seed": first_seed}, self._arguments | {"seed": first_seed + 1}]
        if _digest(pair[1 - rank]) in _made:
            return  # the program uses both seeds
        if rival := _rival(store, world_size, _digest(pair), pair[rank]):
            raise _difference(store, rival[0], pair[rank], rival[1], _SAME_ARGUMENTS)

    def note_the_caller(self) -> None:
        """Later in a loop. If several lines share an iterator, ranks may begin the same loop at different lines."""
        if self._loop_site and self._loop_site != _call_site():
            self._has_several_callers = True

    def _compare_places(self, store: GroupStore, world_size: int, place: dict[str, Any], choice: str | None) -> None:
        """One rank may have more loops at a line, so where both have called set_epoch, those calls pair the loops."""
        self._loop_site = site = _call_site()
        self._loops[store.member, site] += 1
        loop = _digest(self._name, site, self._loops[store.member, site])
        if rival := _rival(store, world_size, loop, [place, choice is not None]):
            other_rank, (other_place, has_chosen) = rival
            if other_place != place and not (choice and has_chosen):
                raise _difference(store, other_rank, place, other_place, _SAME_PLACE)
        if choice and not self._loops[store.member, choice]:
            self._loops[store.member, choice] += 1
            if rival := _rival(store, world_size, _digest(self._name, choice), place):
                raise _difference(store, rival[0], place, rival[1], _SAME_PLACE)

    def _name_the_new_loaders(self) -> None:
        """Loaders that one line made before any was used are compared as a set, since their order is free."""
        loaders = _new.pop(self._made_at, [])
        set_name = _digest(self._made_at, _earlier[self._made_at], len(loaders))
        _earlier[self._made_at] += len(loaders)
        arguments = sorted((loader._arguments for loader in loaders), key=json.dumps)
        alike: Counter[str] = Counter()
        for loader in loaders:
            name = _digest(set_name, loader._arguments)
            alike[name] += 1
            loader._set, loader._set_name, loader._name = arguments, set_name, f"{name}-{alike[name]}"


def _rival(store: GroupStore, world_size: int, key: str, own: Any) -> tuple[int, Any] | None:
    """A rank that has left another value under this key, and that value.

    A group that is several times `world_size` may hold as many separate jobs, each with its own value.
    """
    text = json.dumps([store.rank, own])
    for job in range(-(-store.size // world_size)):
        other_rank, other = json.loads(store.first_value(f"{world_size}/{key}/{job}", text))
        if other == own:
            return None
    return other_rank, other


def _unmatched(own: list[dict[str, Any]], others: list[dict[str, Any]]) -> dict[str, Any]:
    return max(own, key=lambda one: own.count(one) - others.count(one))


def _difference(store: GroupStore, rank: int, here: dict[str, Any], there: dict[str, Any], remedy: str) -> UsageError:
    names = [name for name in here | there if here.get(name) != there.get(name)]
    differences = [f"{MEANINGS.get(name, name)} ({here.get(name)!r} here, {there.get(name)!r} there)" for name in names]
    return UsageError(
        f"Rank {store.rank} differs from rank {rank} in {' and in '.join(differences)}, "
        f"so some records would come twice and others not at all. {remedy}"
    )


def _call_site() -> str:
    """The program's lines that lead here. Generators are left out, since often only one rank has a progress bar."""
    lines = []
    for module, frame in calling_frames():
        code = frame.f_code
        if not module.startswith("packfmt.") and not code.co_flags & inspect.CO_GENERATOR:
            lines.append((os.path.basename(code.co_filename), frame.f_lineno))
        if code.co_name == "<module>":  # launchers start the first rank and the others in different ways
            break
    return _digest(lines)


def _digest(*values: Any) -> str:
    return xxh3_64_hexdigest(json.dumps(values).encode())
