"""Adding fields to a pack from values that come in any order, and from any number of ranks."""

import os
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from packfmt.base.arrays import as_array
from packfmt.base.errors import PackError, UsageError, file_errors
from packfmt.base.launcher import find_rank, find_world_size
from packfmt.base.text import KIB, counted, parse_size, quoted, some_of
from packfmt.fields import Declared
from packfmt.format.records import Records
from packfmt.reading.pack import Pack
from packfmt.reading.selection import Selection
from packfmt.reading.whole import PackOrPath
from packfmt.writing.added_values import AddedValues
from packfmt.writing.changes import Change, as_it_is_now, selection_to_change
from packfmt.writing.field_work import FieldWork
from packfmt.writing.numbering import Numbering
from packfmt.writing.runs import in_order
from packfmt.writing.validator import check_classes

_SECONDS_BETWEEN_RUNS = 60


@dataclass(frozen=True)
class _Missing:
    """What `missing` gave. It goes with that Pack and its subsets, as their `on_loading`."""

    writer: "weakref.ref[FieldWriter]"
    selection: Selection

    def __call__(self, loaded: Selection) -> None:
        if writer := self.writer():
            writer._numbering.note_loaded(self.selection, loaded)


class FieldWriter(AbstractContextManager["FieldWriter"]):
    """Adds fields to a pack, and rewrites nothing else. The last rank to close publishes them.

        with packfmt.FieldWriter("train.pack", {"latent": packfmt.Array("bfloat16", (4, 32, 32))}) as writer:
            for batch in packfmt.torch.Loader(writer.missing(), 64, crop=packfmt.CenterCrop(256, 256)):
                writer.write_batch(batch["index"], {"latent": encode(batch["image"])})

    After an exception or a kill the pack is as it was, and a new writer goes on with the values so far.

    Args:
        pack: the one that the loader reads, or a subset of it, so that a record has the same number for both.
        replace: whether fields that the pack has may get new values.
        rank, world_size: by default as a loader finds them.
        classes: new names for the values of `label`.
        coordinates: if the build resized the images, whether boxes lie on those of the "pack" or of its "source".
        memory: the most that this process holds of the values.
        quality, fps, gop, crf: as for a Writer.
    """

    def __init__(
        self,
        pack: PackOrPath,
        schema: Mapping[str, Declared],
        *,
        replace: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        classes: Sequence[str] | None = None,
        coordinates: str | None = None,
        memory: int | str = "256MiB",
        quality: int | None = None,
        fps: float | None = None,
        gop: int | None = None,
        crf: int | None = None,
    ) -> None:
        self._selection = selection_to_change(pack, "FieldWriter")
        stored = as_it_is_now(self._selection.packs[0])
        check_classes(classes)
        self._path, self._run_bytes = stored.location, parse_size("memory", memory, 64 * KIB) // 3
        self._change = Change(stored, schema, may_replace=replace, classes=classes)
        self._values = AddedValues(
            stored, self._change, coordinates=coordinates, quality=quality, fps=fps, gop=gop, crf=crf
        )
        self._is_written = np.zeros(stored.count, bool)
        self._held: list[Records] = []
        self._held_bytes = self._saved_bytes = self._held_since = 0
        self._is_closed, self._lock = False, threading.RLock()
        origin = pack.on_loading if isinstance(pack, Pack) else None
        self._goes_on = isinstance(origin, _Missing)
        if isinstance(origin, _Missing) and (earlier := origin.writer()):
            earlier._hand_over()
        with file_errors(self._path):
            self._work = FieldWork(
                stored, self._change.empty_group(), find_rank(rank, world_size), find_world_size(world_size)
            )
        self._numbering = Numbering(self._selection, self._work)
        self._leave = weakref.finalize(self, _leave, self._work, os.getpid())

    def __exit__(self, kind: type | None, *exception: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    def missing(self) -> Pack:
        """The records of the pack that still need a value, as a subset. All ranks that have just begun get the same.

        Once a loader or a dataset reads it, the numbers that this writer takes count in it.
        """
        with self._lock, file_errors(self._path):
            is_open = self._leave.alive
            numbers = self._work.missing(before_this_attempt=is_open) if not self._is_published() else np.arange(0)
            stored = as_it_is_now(self._selection.packs[0], hold=True)
            whole = Selection((stored,), stored.contents.classes)
            missing = Pack(whole.subset(numbers[~self._is_written[numbers]] if is_open else numbers))
            missing.on_loading = _Missing(weakref.ref(self), missing.selection)
            self._numbering.note_missing(missing.selection.places(np.arange(len(missing))))
            self._goes_on = True
            return missing

    def write(self, index: int, record: Mapping[str, Any]) -> None:
        """The values of one record."""
        self._values.validator(self._work.folder).check_names(record, index)
        self.write_batch([index], {name: [value] for name, value in record.items()})

    def write_batch(self, indices: Any, columns: Mapping[str, Any]) -> None:
        """An array or a list for each field. A record that comes again keeps its first value."""
        with self._lock:
            self._check_open()
            places = self._numbering.places_of(as_array(indices))
            count = self._values.validator(self._work.folder).count_of(columns, places[0] if len(places) else 0)
            if count != len(places):
                raise UsageError(f"There are {len(places):,} indices and {count:,} values. Give one for each.")
            if not count:
                return
            records = self._values.records(columns, places, self._work.folder)
            _, firsts = np.unique(places, return_index=True)
            self._hold(records.take(firsts[~self._is_written[places[firsts]]]))

    def close(self) -> None:
        """If all ranks have closed, publish the fields."""
        if self._is_closed:
            return
        with self._working():
            self._save()
            if self._work.close():
                self._publish()
            self._is_closed = True
        self._leave()

    def abort(self) -> None:
        """Stop, and publish nothing. The values so far are kept for a new writer."""
        with self._lock:
            if self._leave.alive:
                with self._working():
                    self._save()
                self._leave()

    def _hand_over(self) -> None:
        """To a writer of the records that this one found missing."""
        self.abort()
        self._is_closed = True

    def _hold(self, records: Records) -> None:
        """Runs start small and double, so that a kill costs at most half of the work, or a minute."""
        if not len(records):
            return
        self._is_written[records.placed()] = True
        if not self._held:
            self._held_since = time.time_ns()
        self._held.append(records)
        self._held_bytes += records.memory()
        is_due = time.time_ns() - self._held_since > _SECONDS_BETWEEN_RUNS * 10**9
        if is_due or self._held_bytes >= min(self._saved_bytes, self._run_bytes):
            with self._working():
                self._save()

    def _save(self) -> None:
        if self._held:
            self._work.add_run(in_order(self._held, None), self._held_since, starts_over=not self._goes_on)
            self._held, self._held_bytes, self._saved_bytes = [], 0, self._saved_bytes + self._held_bytes

    def _publish(self) -> None:
        if self._work.is_in_doubt():
            raise PackError(
                f"{quoted(self._path)} is unchanged, and this run's values are not kept, since their numbers seem to "
                "count in other records than the writer's. To count in what missing() gives, give that to a "
                "FieldWriter of its own."
            )
        if len(missing := self._work.missing()):
            raise PackError(
                f"{quoted(self._path)} is unchanged, since {counted(len(missing), 'record')} got no value: "
                f"{some_of(missing[:100].tolist())}. The other values are kept. A new FieldWriter's missing() gives "
                "these records; write them, with None where there is no value."
            )
        with self._change.staged(is_field_writer=True) as staging:
            self._change.publish(staging, self._work.records(self._run_bytes))
        self._work.remove()

    def _is_published(self) -> bool:
        return self._is_closed and not os.path.isdir(self._work.folder)

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._lock:
            self._check_open()
            try:
                with file_errors(self._path, "go on with a new FieldWriter"):
                    yield
            except BaseException:
                self._leave()
                raise

    def _check_open(self) -> None:
        if not self._leave.alive:
            state = "is closed" if self._is_closed else "stopped early, and published nothing"
            raise PackError(f"This FieldWriter of {quoted(self._path)} {state}. Make a new one.")


def _leave(work: FieldWork, owner: int) -> None:
    if os.getpid() == owner:  # a forked child is no rank
        work.leave()
