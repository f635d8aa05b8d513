"""The place in training: the epoch, and the batches delivered in it. Loaders and samplers share this."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from packfmt.base.errors import UsageError, warn, whole_number
from packfmt.base.launcher import check_rank, find_rank, find_world_size
from packfmt.base.text import counted
from packfmt.loading.ranks.agreement import MEANINGS, Agreement
from packfmt.loading.ranks.consumers import Consumers
from packfmt.order.plan import Order
from packfmt.order.stages import Stage, Start, Variant
from packfmt.transforms.arguments import number
from packfmt.transforms.clips import Clip, Segments

_STATE_FORMS = (1, 2, 3)  # the second names its order's version, and the third may also have buckets and a scale
_FIRST_VARIANT = Variant()

Value = TypeVar("Value")


class Cursor:
    """`identity` holds all that must be the same for a saved place to mean the same."""

    def __init__(
        self,
        identity: dict[str, Any],
        samples: int,
        sizes: Stage,
        rank: int | None,
        world_size: int | None,
        variant: Variant = _FIRST_VARIANT,
    ) -> None:
        self._newest = variant
        self._identity, self._samples, self.sizes = identity, samples, sizes
        self._given_rank = rank, world_size
        check_rank(rank, world_size)
        self.loop = 0
        """Changes whenever a loop loses its right to go on."""
        self.go_to(0, (), variant)
        self._is_shuffled = identity.get("shuffle", True)
        self._is_random = self._is_shuffled or identity.get("weights") is not None
        self._agreement = Agreement(self._shared_arguments(), f"world_size={world_size}")
        self.refuse_an_empty_epoch()

    @classmethod
    def over(
        cls,
        order: Order,
        batch_size: int,
        drop_last: bool,
        rank: int | None,
        world_size: int | None,
        clip: Any = None,
        repeats: int = 1,
    ) -> "Cursor":
        clip_name = None
        if clip is not None:
            clip_name = repr(clip) if isinstance(clip, Clip | Segments) else "a function"
        sizes = Stage(1, whole_number("batch_size", batch_size), order.window, bool(drop_last))
        identity = order.identity(clip=clip_name)
        if repeats > 1:
            identity["repeats"] = repeats
        return cls(identity, order.samples, sizes, rank, world_size, order.variant)

    def go_to(self, epoch: int, earlier: tuple[Stage, ...], variant: Variant) -> None:
        self.epoch, self._earlier, self._variant = epoch, earlier, variant
        self._running: Stage | None = None
        self._restored = False
        self.batches = 0
        """Delivered by the loop under way."""
        self.loop += 1

    def rank(self) -> int:
        """Looked up at each use, since a loader is often made before the process group."""
        return find_rank(*self._given_rank)

    def world_size(self) -> int:
        return find_world_size(self._given_rank[1])

    def set_epoch(self, epoch: int) -> None:
        epoch = whole_number("epoch", epoch, 0)
        self._agreement.note_set_epoch(epoch)
        if self._is_restored_between_epochs() and epoch == self.epoch - 1:
            self._go_to_the_end_of(epoch)  # the checkpoint was saved at its last batch
            return
        self.refuse_to_go_back(epoch)
        if epoch != self.epoch or self._running:
            self.go_to(epoch, (), self._newest)

    def refuse_to_go_back(self, epoch: int) -> None:
        """A later epoch is fine: the run that saved the state may have left its loop early."""
        if self._restored and epoch < self.epoch:
            raise UsageError(
                f"set_epoch({epoch}) would give up the place in epoch {self.epoch} that was just restored, and repeat "
                f"records. Go on with set_epoch({self.epoch}); under Accelerate, call the prepared loader's "
                f"set_epoch({self.epoch}). To start again at epoch {epoch}, do not load the state."
            )

    def refuse_an_empty_epoch(self) -> None:
        stage = self._new_stage()
        if self._samples and not stage.total_batches(self._samples):
            raise UsageError(
                f"With drop_last an epoch would be empty: it has {counted(self._samples, 'sample')}, and a step takes "
                f"{stage.batch_size:,} on {counted(stage.world_size, 'rank')}. Give drop_last=False."
            )

    def skip_to(self, batches: int) -> None:
        """Start the next loop after this many batches of its epoch, unless a restored place lies further on."""
        start = self.peek()
        *earlier, stage = start.stages
        done = batches - sum(one.batches for one in earlier)
        if self._is_restored_between_epochs() and done >= start.total_batches:
            self._go_to_the_end_of(self.epoch - 1)  # the state has counted these batches already
        elif done > stage.batches:
            self.go_to(start.epoch, (*earlier, replace(stage, batches=done)), start.variant)

    def peek(self) -> Start:
        """Where the next loop will start."""
        return self.fresh(self.epoch + 1) if self._running else self._start_of(self.epoch, self._earlier, self._variant)

    def fresh(self, epoch: int) -> Start:
        """The start of an epoch."""
        return self._start_of(epoch, (), self._newest)

    def samples_per_epoch(self) -> int:
        """This rank's."""
        stage = self._new_stage()
        try:
            rank = self.rank()
        except UsageError:  # it is not known yet, and ranks differ by one sample at most
            rank = 0
        return stage.delivered(self._samples, rank, stage.total_batches(self._samples))

    def count_batch(self, loop: int) -> None:
        """Before it is handed over. `set_epoch` may have chosen the next epoch while this loop goes on."""
        if loop != self.loop or not self._running:
            return
        self.batches += 1
        if self.batches in (self._running.batches + 2, self._total_batches):
            self._agreement.note_the_caller()
        if self.batches == self._total_batches:
            self._agreement.check_end()

    def begin(self, consumers: Consumers, remedy_for_repeats: str | None) -> Start:
        """Start a loop, whose number is then `loop`. A caller that marks or leaves out repeats needs no remedy."""
        self._refuse_a_second_division(consumers)
        self.refuse_an_empty_epoch()
        start = self.peek()
        stage = start.stages[-1]
        rank, world_size = consumers.partition or (start.rank, stage.world_size)
        place = {
            "the epoch": start.epoch if self._is_random else None,
            "the batches already delivered": sum(one.batches for one in start.stages),
            "the sizes before resuming": [one.to_json() for one in start.stages[:-1]],
            "the field for Buckets": stage.pooled_by,
            "the version of the order": start.variant.version,
            "the size of the added fields that are read": start.variant.scale,
        }
        self._agreement.check_start(place, rank, world_size)
        if remedy_for_repeats:
            self._report_repeats(start, remedy_for_repeats)
        self.go_to(start.epoch, start.stages[:-1], start.variant)
        self._running, self.batches = stage, stage.batches
        self._total_batches = start.total_batches
        return start

    def rewind(self) -> None:
        """Take back the loop under way, so that the next starts where it did."""
        if self._running:
            self.go_to(*self._saved(self._running.batches), self._variant)

    def __len__(self) -> int:
        """The batches of this epoch, delivered and to come; once it is finished, those of the next."""
        *earlier, stage = self._with_present_sizes(self._saved(self.batches)[1])
        return sum(one.batches for one in earlier) + stage.total_batches(self._left(tuple(earlier)))

    def state_dict(self, delivered: int | None = None) -> dict[str, Any]:
        batches = self.batches
        if delivered is not None:
            batches = (self._running.batches if self._running else 0) + whole_number("delivered", delivered, 0)
            if batches > self.batches:
                raise UsageError(f"delivered={delivered} is more than this loop has handed out.")
        epoch, stages = self._saved(batches)
        version, scale = self._variant if stages else self._newest
        form: dict[str, Any] = {"packfmt_state": 1} if version == 1 else {"packfmt_state": 2, "order_version": version}
        if scale != 1 or any(stage.pooled_by for stage in stages):
            form = {"packfmt_state": 3, "order_version": version, "scale": scale}
        return {**form, **self._identity, "epoch": epoch, "legs": [stage.to_json() for stage in stages]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or state.get("packfmt_state") not in _STATE_FORMS:
            raise UsageError("This is not a state from state_dict(), or a newer packfmt saved it.")
        saved, present = {"repeats": 1, **state}, {"repeats": 1, **self._identity}
        if saved["repeats"] != present["repeats"]:
            present.pop("bytes", None)  # they count the repeats
        differences = [
            f"{MEANINGS.get(name, name)} (saved {saved.get(name)!r}, now {value!r})"
            for name, value in present.items()
            if saved.get(name) != value
        ]
        if differences:
            raise UsageError(
                f"The saved state does not fit. It differs in {' and in '.join(differences)}. "
                "Resume with the same pack and settings, or start an epoch afresh with set_epoch."
            )
        version = state.get("order_version", 1)
        if version not in (1, self._newest.version):
            raise UsageError(
                f"The saved state has version {version!r} of the order, so a newer packfmt saved it. "
                "Upgrade packfmt, or start an epoch afresh with set_epoch."
            )
        try:
            epoch = whole_number("epoch", state["epoch"], 0)
            variant = Variant(version, number("scale", state.get("scale", 1), 2**-40, 2**40))
            stages, samples = [], self._samples
            for entry in state["legs"]:
                sizes = {
                    name: whole_number(name, entry[name]) for name in ("world_size", "batch_size", "window", "batches")
                }
                stages.append(Stage(drop_last=bool(entry["drop_last"]), pooled_by=None, **sizes))
                if "pooled_by" in entry:
                    pool = whole_number("pool", entry["pool"])
                    stages[-1] = replace(stages[-1], pooled_by=str(entry["pooled_by"]), pool=pool)
                samples = stages[-1].left(samples)
                if not samples:
                    raise ValueError("it lies past the end of the epoch")
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"The saved state is damaged ({error}). Use another checkpoint, or set_epoch.") from error
        self.go_to(epoch, tuple(stages), variant if stages else self._newest)
        self._restored = True

    def _is_restored_between_epochs(self) -> bool:
        return self._restored and self.epoch > 0 and not self._earlier

    def _go_to_the_end_of(self, epoch: int) -> None:
        """The next loop is empty, and the one after it is the next epoch."""
        stage = self._new_stage()
        self.go_to(epoch, (replace(stage, batches=stage.total_batches(self._samples)),), self._newest)

    def _refuse_a_second_division(self, consumers: Consumers) -> None:
        world_size = self.world_size()
        if consumers.copies > 1:
            if self._given_rank[0] is None or 1 < world_size == find_world_size(None):
                raise UsageError(
                    f"Each of this DataLoader's {consumers.copies} workers runs the same loop, so every record would "
                    f"come {consumers.copies} times. Give the DataLoader num_workers=0: packfmt has threads of its "
                    "own. If your dataset divides the work, give a `rank` and a `world_size` that count the workers."
                )
        elif (consumers.partition or consumers.is_dispatched) and world_size > 1:
            raise UsageError(
                "Accelerate's prepare divides this DataLoader among the ranks, and so does packfmt, which would "
                "leave most records out. Give packfmt's sampler or loader world_size=1."
            )

    def _report_repeats(self, start: Start, remedy: str) -> None:
        """Every rank needs a last batch. In a pass in order, as for validation, a repeat would falsify the figures."""
        repeats = start.total_batches * start.stages[-1].world_size - start.samples
        if repeats <= 0 or not start.batches_left:
            return
        message = (
            f"The last step has more ranks than records, so {counted(repeats, 'record')} would come twice. {remedy}"
        )
        if not self._is_shuffled:
            raise UsageError(message)
        warn(message)

    def _shared_arguments(self) -> dict[str, Any]:
        """A shuffle depends on the window, and one rank's state must describe the shuffles of all."""
        arguments = {"repeats": 1, **self._identity}
        arguments.pop("bytes", None)  # they follow from the others
        arguments |= {"batch_size": self.sizes.batch_size, "drop_last": self.sizes.drop_last}
        if self._is_shuffled:
            arguments["window"] = self.sizes.window
        if not self._is_random:
            del arguments["seed"]
        return arguments

    def _saved(self, batches: int) -> tuple[int, tuple[Stage, ...]]:
        if not self._running:
            is_finished = self._earlier and not self._left(self._earlier)
            return (self.epoch + 1, ()) if is_finished else (self.epoch, self._earlier)
        if batches >= self._running.total_batches(self._left(self._earlier)):
            return self.epoch + 1, ()
        if not batches:
            return self.epoch, self._earlier
        return self.epoch, (*self._earlier, replace(self._running, batches=batches))

    def _left(self, stages: tuple[Stage, ...]) -> int:
        samples = self._samples
        for stage in stages:
            samples = stage.left(samples)
        return samples

    def _start_of(self, epoch: int, stages: tuple[Stage, ...], variant: Variant) -> Start:
        stages = self._with_present_sizes(stages)
        return Start(epoch, stages, self.rank(), self._left(stages[:-1]), variant)

    def _with_present_sizes(self, stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
        fresh = self._new_stage()
        return stages if stages and replace(stages[-1], batches=0) == fresh else (*stages, fresh)

    def _new_stage(self) -> Stage:
        return replace(self.sizes, world_size=self.world_size())


def read_only(get: Callable[[Any], Value]) -> Value:
    """A property for an argument that cannot change."""
    return property(get, _refuse_to_set)  # type: ignore[return-value]


def _refuse_to_set(owner: object, value: object) -> None:
    kind = type(owner).__name__
    raise UsageError(
        f"This argument cannot be set: a {kind} takes it only when it is made. "
        f"Make a new {kind}, and move the place with state_dict() if you need it."
    )


FIXED = property(fset=_refuse_to_set)
"""For an argument that is no attribute, and so would be set in vain."""


class Resumable:
    """The methods that loaders, samplers and sources have in common."""

    _cursor: Cursor

    @property
    def epoch(self) -> int:
        """The epoch under way, or the one that has been chosen."""
        return self._cursor.epoch

    @read_only
    def rank(self) -> int:
        return self._cursor.rank()

    @read_only
    def world_size(self) -> int:
        return self._cursor.world_size()

    @read_only
    def drop_last(self) -> bool:
        return self._cursor.sizes.drop_last

    def __len__(self) -> int:
        return len(self._cursor)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop. A place that was just restored is kept, unless the epoch is later."""
        self._cursor.set_epoch(epoch)

    def state_dict(self, delivered: int | None = None) -> dict[str, Any]:
        """The place after the last batch handed over. It is small and JSON-safe, and serves all ranks.

        Where something reads ahead of the training step, `delivered` says how many of this loop's were used.
        """
        return self._cursor.state_dict(delivered)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved place, with any world size, batch size and window."""
        self._cursor.load_state_dict(state)
