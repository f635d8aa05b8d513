"""Ranks that share an epoch must agree on all that decides its order.

A rank may have loaders and loops that the others lack, so counting them does not tell which belong together. The
program does: loaders that were made by the same chain of calls are compared, and so are their loops that the same
chain of calls began. The first rank to come leaves its settings in the group's store, and one that differs raises.
"""

import inspect
import json
import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from xxhash import xxh3_64_hexdigest

from packfmt.base.callers import calling_frames
from packfmt.base.errors import UsageError
from packfmt.loading.ranks.group_store import GroupStore, find_group_store

MEANINGS = {"pack": "the pack's contents", "records": "the number of records", "order": "the kind of order"}

_SAME_ARGUMENTS = (
    "Give all ranks the same: each takes its own share, with its own random crops. "
    "If each rank is to read all of its own data, give world_size=1."
)
_SAME_PLACE = (
    "Call set_epoch on all ranks before the loop, and load the same state on all. "
    "Every loop moves on by one epoch, even next(iter(loader))."
)

# By the chain of calls that made them: the loaders made since the last loop over one of them, and how many came before.
_new: defaultdict[str, list["Agreement"]] = defaultdict(list)
_earlier: Counter[str] = Counter()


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
        _new[self._made_at].append(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is another loader."""
        return Agreement, (self._arguments, self._made_at)

    def check(self, place: Mapping[str, Any], rank: int, world_size: int) -> None:
        """At the start of a loop that `world_size` ranks share."""
        if not self._name:
            self._name_the_new_loaders()
        self._loop_site = None
        store = find_group_store() if world_size > 1 else None
        if not store or world_size > store.size or (world_size == store.size and rank != store.rank):
            return  # these ranks are not the group's
        _compare(store, world_size, self._set_name, self._set, _SAME_ARGUMENTS)
        if not self._has_several_callers:
            self._loop_site = site = _call_site()
            self._loops[store.member, site] += 1
            loop = _digest(self._name, site, self._loops[store.member, site])
            _compare(store, world_size, loop, [dict(place)], _SAME_PLACE)

    def note_the_caller(self) -> None:
        """Later in a loop. If several lines share an iterator, ranks may begin the same loop at different lines."""
        if self._loop_site and self._loop_site != _call_site():
            self._has_several_callers = True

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


def _compare(store: GroupStore, world_size: int, key: str, own: list[dict[str, Any]], remedy: str) -> None:
    """A group that is several times `world_size` may hold as many separate jobs, each with its own settings."""
    text = json.dumps([store.rank, own])
    for job in range(-(-store.size // world_size)):
        other_rank, other = json.loads(store.first_value(f"{world_size}/{key}/{job}", text))
        if other == own:
            return
    pairs = [(here, there) for here, there in zip(own, other, strict=True) if here != there]
    here = next((one for one in own if one not in other), pairs[0][0])
    there = next((one for one in other if one not in own), pairs[0][1])
    names = [name for name in here | there if here.get(name) != there.get(name)]
    differences = [f"{MEANINGS.get(name, name)} ({here.get(name)!r} here, {there.get(name)!r} there)" for name in names]
    raise UsageError(
        f"Rank {store.rank} differs from rank {other_rank} in {' and in '.join(differences)}, "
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
