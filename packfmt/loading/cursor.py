"""The place in training: the epoch, and the batches delivered in it. Loaders and samplers share this."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from packfmt.base.errors import UsageError, warn, whole_number
from packfmt.base.text import counted
from packfmt.loading.ranks import check_rank, find_rank, find_world_size

_STATE_VERSION = 1
_MEANINGS = {"pack": "the pack's contents", "records": "the number of records", "order": "the kind of order"}


@dataclass(frozen=True)
class Leg:
    """A stretch of an epoch that was run with one set of sizes. Each leg shares out what earlier ones left."""

    world_size: int
    batch_size: int
    window: int
    drop_last: bool
    batches: int = 0

    def total_batches(self, samples: int) -> int:
        """For every rank."""
        step = self.world_size * self.batch_size
        return samples // step if self.drop_last else -(-samples // step)

    def own_samples(self, samples: int, rank: int) -> int:
        return (samples + self.world_size - 1 - rank) // self.world_size

    def needs_repeat(self, samples: int, rank: int) -> bool:
        """Whether a rank has fewer samples than batches."""
        return self.own_samples(samples, rank) < self.total_batches(samples)

    def delivered(self, samples: int, rank: int, batches: int) -> int:
        """How many samples a rank's first batches hold. A last batch that would be empty shares the one before."""
        total, size = self.total_batches(samples), self.batch_size
        own = self.own_samples(samples, rank) + self.needs_repeat(samples, rank)
        if batches == total - 1 > 0 and own == batches * size:
            return own - size // 2
        return min(batches * size, own)

    def left(self, samples: int) -> int:
        if self.batches >= self.total_batches(samples):
            return 0
        extra = samples % self.world_size
        longer, shorter = (self.delivered(samples, rank, self.batches) for rank in (0, self.world_size - 1))
        return samples - extra * longer - (self.world_size - extra) * shorter


@dataclass(frozen=True)
class Place:
    """Where a loop starts. The last leg is the one that it runs."""

    epoch: int
    legs: tuple[Leg, ...]
    rank: int
    samples: int
    """What the last leg shares out."""

    @property
    def total_batches(self) -> int:
        return self.legs[-1].total_batches(self.samples)

    @property
    def ends_with_a_repeat(self) -> bool:
        return self.legs[-1].needs_repeat(self.samples, self.rank)

    def delivered(self, batches: int) -> int:
        return self.legs[-1].delivered(self.samples, self.rank, batches)

    def batch_sizes(self) -> list[int]:
        """Of the batches that are left."""
        first, total = self.legs[-1].batches, self.total_batches
        full = max(total - 2 - first, 0)
        last = [self.delivered(n + 1) - self.delivered(n) for n in range(first + full, total)]
        return [self.legs[-1].batch_size] * full + last


class Cursor:
    """`identity` holds all that must be the same for a saved place to mean the same."""

    def __init__(
        self, identity: dict[str, Any], samples: int, sizes: Leg, rank: int | None, world_size: int | None
    ) -> None:
        self._identity, self._samples, self._sizes = identity, samples, sizes
        self._given_rank = rank, world_size
        check_rank(rank, world_size)
        self.epoch = 0
        self._earlier: tuple[Leg, ...] = ()
        self._running: Leg | None = None
        self._restored = False
        self.batches = 0
        """Delivered by the loop under way."""
        self.loop = 0
        """Changes whenever a loop loses its right to go on."""

    def ranks(self) -> tuple[int, int]:
        """Looked up at each use, since a loader is often made before the process group."""
        return find_rank(*self._given_rank)

    def world_size(self) -> int:
        return find_world_size(self._given_rank[1])

    def set_epoch(self, epoch: int) -> None:
        epoch = whole_number("epoch", epoch, 0)
        if self._restored and (epoch < self.epoch or (epoch > self.epoch and self._earlier)):
            warn(
                f"set_epoch({epoch}) gives up the place in epoch {self.epoch} that was just restored. To keep it, "
                f"go on from epoch {self.epoch}; under Accelerate, call the prepared loader's set_epoch({self.epoch})."
            )
        if epoch != self.epoch or self._running:
            self.go_to(epoch, ())

    def skip_to(self, batches: int) -> None:
        """Start the next loop after this many batches of its epoch, unless a restored place lies further on."""
        place = self.peek()
        *earlier, leg = place.legs
        done = batches - sum(one.batches for one in earlier)
        if done > leg.batches:
            self.go_to(place.epoch, (*earlier, replace(leg, batches=done)))

    def peek(self) -> Place:
        """Where the next loop will start."""
        return self.fresh(self.epoch + 1) if self._running else self._place(self.epoch, self._earlier)

    def fresh(self, epoch: int) -> Place:
        """The start of an epoch."""
        return self._place(epoch, ())

    def samples_per_epoch(self) -> int:
        """This rank's."""
        place = self.fresh(0)
        return place.delivered(place.total_batches)

    def begin(self, *, marks_repeats: bool = False) -> Place:
        """Start a loop. Count each batch in `batches` before it is handed over."""
        place = self.peek()
        leg = place.legs[-1]
        self.go_to(place.epoch, place.legs[:-1])
        self._running, self.batches = leg, leg.batches
        if (short := place.total_batches * leg.world_size - place.samples) > 0 and not marks_repeats:
            warn(
                f"The last step has more ranks than records, so {counted(short, 'record')} will come twice. "
                "Use drop_last=True to leave that step out, or a Loader's pad_last=True to mark the repeats; "
                "a sampler needs no repeat if it is given batch_size."
            )
        if leg.drop_last and self._samples and not len(self):
            warn(
                f"{counted(self._samples, 'sample')} fill no batch on every rank, so drop_last leaves the epoch empty."
            )
        return place

    def __len__(self) -> int:
        """The batches of this epoch, delivered and to come; once it is finished, those of the next."""
        *earlier, leg = self._with_present_sizes(self._saved(self.batches)[1])
        return sum(one.batches for one in earlier) + leg.total_batches(self._left(tuple(earlier)))

    def state_dict(self, delivered: int | None = None) -> dict[str, Any]:
        batches = self.batches
        if delivered is not None:
            batches = (self._running.batches if self._running else 0) + whole_number("delivered", delivered, 0)
            if batches > self.batches:
                raise UsageError(f"delivered={delivered} is more than this loop has handed out.")
        epoch, legs = self._saved(batches)
        return {"packfmt_state": _STATE_VERSION, **self._identity, "epoch": epoch, "legs": list(map(asdict, legs))}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or state.get("packfmt_state") != _STATE_VERSION:
            raise UsageError("This is not a state from state_dict(), or a newer packfmt saved it.")
        if differences := [
            f"{_MEANINGS.get(name, name)} (saved {state.get(name)!r}, now {value!r})"
            for name, value in self._identity.items()
            if state.get(name) != value
        ]:
            raise UsageError(
                f"The saved state does not fit. It differs in {' and in '.join(differences)}. "
                "Resume with the same pack and settings, or start an epoch afresh with set_epoch."
            )
        try:
            epoch, legs, samples = whole_number("epoch", state["epoch"], 0), [], self._samples
            for entry in state["legs"]:
                sizes = {
                    name: whole_number(name, entry[name]) for name in ("world_size", "batch_size", "window", "batches")
                }
                legs.append(Leg(drop_last=bool(entry["drop_last"]), **sizes))
                if not (samples := legs[-1].left(samples)):
                    raise ValueError("it lies past the end of the epoch")
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"The saved state is damaged ({error}). Use another checkpoint, or set_epoch.") from error
        self.go_to(epoch, tuple(legs))
        self._restored = True

    def go_to(self, epoch: int, earlier: tuple[Leg, ...]) -> None:
        self.epoch, self._earlier, self._running, self.batches = epoch, earlier, None, 0
        self._restored = False
        self.loop += 1

    def _saved(self, batches: int) -> tuple[int, tuple[Leg, ...]]:
        if not self._running:
            return self.epoch, self._earlier
        if batches >= self._running.total_batches(self._left(self._earlier)):
            return self.epoch + 1, ()
        return self.epoch, (*self._earlier, replace(self._running, batches=batches)) if batches else self._earlier

    def _left(self, legs: tuple[Leg, ...]) -> int:
        samples = self._samples
        for leg in legs:
            samples = leg.left(samples)
        return samples

    def _place(self, epoch: int, legs: tuple[Leg, ...]) -> Place:
        legs = self._with_present_sizes(legs)
        return Place(epoch, legs, self.ranks()[0], self._left(legs[:-1]))

    def _with_present_sizes(self, legs: tuple[Leg, ...]) -> tuple[Leg, ...]:
        fresh = replace(self._sizes, world_size=self.world_size())
        return legs if legs and replace(legs[-1], batches=0) == fresh else (*legs, fresh)


class Resumable:
    """The methods that loaders, samplers and sources have in common."""

    _cursor: Cursor

    @property
    def epoch(self) -> int:
        """The epoch under way, or the one that has been chosen."""
        return self._cursor.epoch

    @property
    def rank(self) -> int:
        return self._cursor.ranks()[0]

    @property
    def world_size(self) -> int:
        return self._cursor.world_size()

    def __len__(self) -> int:
        return len(self._cursor)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop. A place that was just restored in that epoch is kept."""
        self._cursor.set_epoch(epoch)

    def state_dict(self, delivered: int | None = None) -> dict[str, Any]:
        """The place after the last batch handed over. It is small and JSON-safe, and serves all ranks.

        Where something reads ahead of the training step, `delivered` says how many of this loop's were used.
        """
        return self._cursor.state_dict(delivered)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved place, with any world size, batch size and window."""
        self._cursor.load_state_dict(state)
