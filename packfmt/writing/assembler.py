"""Turning records that arrive in any order into a published pack, with points to resume from."""

import os
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from packfmt import core
from packfmt.base.arrays import NDArray
from packfmt.base.errors import CorruptError, PackError, UsageError, one_of, whole_number
from packfmt.base.limits import MAX_VALUE_BYTES, check_document_size, dump_json
from packfmt.base.machine import return_freed_memory
from packfmt.base.progress import Progress
from packfmt.base.text import GIB, KIB, MIB, parse_size, quoted
from packfmt.fields import Schema
from packfmt.format.damage import UnreadableRecord
from packfmt.format.layout import SEEK_TABLES, Layout
from packfmt.format.manifest import Contents, Manifest, common_classes
from packfmt.format.records import Records, StreamedFrames
from packfmt.format.report import Report
from packfmt.reading.checking import check_shard
from packfmt.reading.copying import make_new_tables, read_for_copy, stretches
from packfmt.reading.groups import open_shard
from packfmt.reading.manifests import read_manifest
from packfmt.reading.stored import StoredPack
from packfmt.storage.durable import make_folder, sync_files, sync_folder
from packfmt.storage.local import LocalStorage
from packfmt.writing.appending import append_to_groups, check_appendable
from packfmt.writing.runs import RUN_SHARD_BYTES, Merge, Signatures, come_after, in_order, positions_in, write_run
from packfmt.writing.shards import ShardWriter, writable, write_index
from packfmt.writing.staging import Staging

ONE_SHARD = 1 << 60
WITHOUT_THE_CORE = (
    "This was built without the compiled core, so JPEGs have no seek tables and load more slowly. "
    "`packfmt merge` adds the tables where the core is installed."
)
_SECONDS_BETWEEN_RUNS = 300
_MARGIN = 1.05  # for a forecast of the records to come
_FEW_RUNS = 16  # a merge of more has better use for the memory than to hold the last records


@dataclass(frozen=True)
class PackSettings:
    """How a pack is laid out. `seed` is None for the order of the source."""

    seed: int | None
    shard_size: int
    memory: int
    compress: str

    @classmethod
    def choose(
        cls, schema: Schema, seed: int | None, shard_size: int | str | None, memory: int | str, compress: str | None
    ) -> "PackSettings":
        """Fixed-shape arrays stay uncompressed and in one shard by default, so that they map as one tensor."""
        arrays = [field for field in schema.value_fields.values() if field.is_array and not field.per_frame]
        compress = compress or ("none" if any(field.fixed for field in arrays) else "zstd")
        one_of("compress", compress, ("zstd", "none"))
        if schema.media or schema.series:
            mappable = not schema.series and all(field.raw for field in schema.media.values())
        else:
            mappable = compress == "none" and bool(arrays)
        if shard_size is None:
            shard_size = ONE_SHARD if mappable else GIB
        return cls(
            None if seed is None else whole_number("seed", seed, 0),
            parse_size("shard_size", shard_size),
            parse_size("memory", memory, 64 * KIB),
            compress,
        )

    def room_to_merge(self, size: int) -> int:
        """The least on the disk, beside a pack of this size. One shard exists twice, and so does a part of each run."""
        runs = size // (self.memory // 2)
        return min(size, self.shard_size + RUN_SHARD_BYTES * runs) if runs else 0


class Assembler:
    """Call `add` for the steps of a source from `steps` on, then `finish`, and `discard` in any case.

    With `arrive_sorted`, each step is one record, and records go straight into shards.
    """

    def __init__(
        self,
        staging: Staging,
        schema: Schema,
        classes: Sequence[str] | None,
        settings: PackSettings,
        progress: Progress,
        *,
        arrive_sorted: bool,
        signatures: Signatures | None = None,
    ) -> None:
        self._staging, self._settings, self._arrive_sorted = staging, settings, arrive_sorted
        self._progress = progress
        self._run_bytes = settings.memory // 2  # a quarter is for the source, which reads ahead
        layout = Layout.choose(schema, settings.compress == "zstd")
        names = None if classes is None else tuple(classes)
        self._start = Contents(
            layout, (), names, compress=settings.compress, required_features=schema.required_features()
        )
        if layout.stride > MAX_VALUE_BYTES:
            raise UsageError("A record's fields, media apart, take more than the limit of 2 GiB. Split the record.")
        self._offset, self._folder, self._before = 0, staging.folder, self._start
        if base := staging.base:
            check_appendable(base, schema)
            joined = common_classes([(staging.destination, base.contents), ("the new data", self._start)])
            self._before = replace(writable(base.contents, base.location, progress), classes=joined)
            self._offset = base.first.next_position()
        if self._before.groups:  # the new records form a pack first, which is then divided among the groups
            self._folder = self._path("appended")
            make_folder(self._folder)
        else:
            self._start = self._before
        check_document_size(len(dump_json(self._start.to_json())))  # now, not after all the work
        self._signatures = signatures and replace(signatures, first=signatures.first + self._offset)
        journal = staging.journal
        written = Contents.from_json(journal["output"], staging.work) if "output" in journal else self._start
        with self._reading_work():
            for shard in written.shards[len(self._start.shards) :]:
                check_shard(LocalStorage(self._folder), shard)
        self._writer = ShardWriter(self._folder, written, settings.shard_size, self._after_shard)
        self._saved_size = written.size
        self._runs: list[str] = list(journal.get("runs", []))
        self._merge: Merge | None = None
        self._held: list[Records] = []
        self._held_bytes, self._held_steps, self._last_run_time = 0, 0, time.monotonic()
        self.steps: int = written.records - self._start.records if arrive_sorted else journal.get("steps", 0)
        self.report = Report.from_json(journal.get("tally", {}))

    def add(self, records: Records, steps: int, steps_left: int | None = None) -> None:
        self.steps += steps
        self._held_steps += steps
        if len(records):
            records = replace(records, positions=records.placed() + self._offset)
            if self._arrive_sorted:
                self._writer.add(records)
                return
            self._held.append(records)
            # Sorting copies arrays, so a run of them may take only a third of the memory. Images are not copied.
            self._held_bytes += records.memory() + sum(array.nbytes for array in records.arrays()) // 2
        is_due = time.monotonic() - self._last_run_time > _SECONDS_BETWEEN_RUNS
        if self._held_bytes > self._run_bytes or is_due or self._would_the_rest_fit_alone(steps_left):
            self.save()

    def adopt(self, parts: Sequence[str], steps: int) -> None:
        """Take packs in the work folder as runs. They hold what `steps` steps gave, sorted as this pack will be."""
        for name in parts:
            manifest = read_manifest(LocalStorage(self._path(name)))
            self.report.converted.update(manifest.contents.report.get("converted", {}))
            self._add_run(name)
        self.steps += steps
        self.save()

    def save(self) -> None:
        """Seal what is held as a sorted run."""
        if self._held:
            self._write_run(self._held)
        self._held, self._held_bytes, self._held_steps, self._last_run_time = [], 0, 0, time.monotonic()
        self._staging.save(steps=self.steps, runs=list(self._runs), tally=self.report.to_json())

    def not_stored(self, steps: NDArray) -> NDArray:
        """Those whose records are in no run and no shard. Runs whose files have moved in the source are sorted anew."""
        with self._reading_work():
            located = self._signatures.locate(map(self._path, self._runs)) if self._signatures else None
            if located:
                for name, positions in zip(list(self._runs), located, strict=True):
                    if not np.array_equal(positions, positions_in(self._path(name))):
                        self._renumber(name, positions)
            kept = [positions_in(self._path(name)) - self._offset for name in self._runs]
            is_unwritten = come_after(steps + self._offset, self._last_position(), self._settings.seed)
        return np.setdiff1d(steps[is_unwritten], np.concatenate([np.zeros(0, np.int64), *kept]))

    def finish(self, listed: Report, parts: Sequence[StoredPack] = (), **more_report: Any) -> Manifest:
        """Write the shards and publish. `listed` joins the report. `parts` are packs sorted as this one will be."""
        seed, memory = self._settings.seed, self._settings.memory
        if parts:
            merge = Merge(parts, seed, memory)
            self._write((make_new_tables(one, self._start.layout) for one in merge.records(None)), merge.count)
        elif self._runs:
            self._merge_runs()
        else:
            self._write(in_order(self._held, seed), sum(map(len, self._held)))
        contents = self._writer.finish()
        self._held = []
        report = Report.from_json(self._before.report)
        report.add(listed, self._offset)
        report.add(self.report, self._offset)
        report.notes = [note for note in report.notes if note != WITHOUT_THE_CORE]
        if contents.layout.seekable and not core.kernels and SEEK_TABLES not in contents.ignorable_features:
            report.notes.append(WITHOUT_THE_CORE)
        is_shuffled = seed is not None and (self._before.mixed_runs or not self._before.records)
        runs_now = self._before.mixed_runs + 1 if is_shuffled else 0
        mixed_runs = runs_now if contents.records > self._start.records else self._before.mixed_runs
        contents = replace(contents, mixed_runs=mixed_runs, report=report.to_json() | more_report)
        manifest = write_index(self._folder, contents)
        if self._before.groups:
            with self._reading_work():
                new = StoredPack(LocalStorage(self._folder), manifest)
                manifest = append_to_groups(self._staging.folder, self._before, new, self._settings.shard_size)
        self._staging.publish(manifest)
        return manifest

    def discard(self) -> None:
        self._writer.close()
        self._merge = None  # it maps the runs, and NFS and Windows do not remove a file that is mapped

    def _would_the_rest_fit_alone(self, steps_left: int | None) -> bool:
        """The records that are held at the end are written only once, so they should be as many as fit."""
        if not steps_left or not self._held or len(self._runs) + 1 > _FEW_RUNS:
            return False
        rest = self._held_bytes * steps_left // self._held_steps
        return rest * _MARGIN < self._run_bytes < self._held_bytes + rest

    def _merge_runs(self) -> None:
        """What is held joins from memory. If the merge is stopped, the next build takes that from the source again."""
        videos = (one for records in self._held for media in records.media.values() for one in media.images)
        # A long video is read as it is written, and damage in it must not pass for damage in the runs.
        if len(self._runs) > _FEW_RUNS or any(isinstance(one, StreamedFrames) for one in videos):
            self.save()
        elif self._held:
            self._held = [Records.concat(self._held)]
        return_freed_memory()
        with self._reading_work():
            # Only the merge may refer to the runs, or an error's traceback would keep them mapped.
            runs = map(StoredPack.open, map(self._path, self._runs))
            self._merge = Merge(list(runs), self._settings.seed, self._settings.memory, self._held)
            with closing(self._merge.records(self._last_position())) as slabs:
                self._write(slabs, self._merge.count)

    def _write_run(self, parts: Sequence[Records]) -> None:
        empty = replace(self._start, shards=(), classes=None, nullable=(), mixed_runs=0, report={})
        self._add_run(write_run(self._staging.work, self._runs, empty, in_order(parts, self._settings.seed)))

    def _add_run(self, name: str) -> None:
        if self._signatures:
            self._signatures.write(self._path(name))
        sync_files(self._path(name))
        self._runs.append(name)

    def _renumber(self, name: str, positions: NDArray) -> None:
        """Put runs with the new positions in a run's place, in one step of the journal."""
        run = StoredPack.open(self._path(name))
        if len(positions) != run.count:
            raise CorruptError("The run's signatures are cut short.")
        for numbers in stretches(run.groups, self._settings.memory // 3):
            records = read_for_copy(run, numbers).raise_damage()
            records.positions = positions[numbers]
            self._write_run([records])
        del run, records
        self._runs.remove(name)
        self.save()
        shutil.rmtree(self._path(name), ignore_errors=True)

    def _write(self, slabs: Iterable[Records], total: int) -> None:
        if total:
            written = self._writer.contents.records - self._start.records
            self._progress.stage("Writing", total, min(written, total))
        for records in slabs:
            self._writer.add(records)
            self._progress.advance(len(records))

    def _after_shard(self, contents: Contents) -> None:
        can_resume = self._arrive_sorted or self._merge
        # Saving after each of thousands of tiny shards would take longer than writing them.
        if can_resume and contents.size - self._saved_size >= min(16 * MIB, self._settings.memory // 8):
            self._saved_size = contents.size
            sync_folder(self._folder)
            self._staging.save(output=contents.to_json(), tally=self.report.to_json())
            if self._merge:
                self._merge.free(self._last_position())

    def _last_position(self) -> int | None:
        shards = self._writer.contents.shards
        if len(shards) == len(self._start.shards):
            return None
        stored = open_shard(LocalStorage(self._folder), shards[-1])
        return int(stored.positions(np.array([stored.count - 1]))[0])

    def _path(self, run: str) -> str:
        return os.path.join(self._staging.work, run)

    @contextmanager
    def _reading_work(self) -> Iterator[None]:
        """Work that proves damaged is removed, so that the next run can succeed."""
        work = quoted(self._staging.work)
        try:
            yield
        except UnreadableRecord as error:
            raise PackError(
                f"In the unfinished work in {work}, {error.cause}. Check the disk, then run the command again. "
                "If it fails again, delete that folder."
            ) from error
        except (CorruptError, FileNotFoundError) as error:
            self._staging.forget()
            raise PackError(
                f"The unfinished work in {work} was damaged, and has been removed. "
                "Check the disk, then run the command again."
            ) from error
