"""Turning records that arrive in any order into a published pack, with points to resume from."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from packfmt.base.errors import CorruptError, PackError, one_of, whole_number
from packfmt.base.progress import Progress
from packfmt.base.text import GIB, KIB, MIB, parse_size, quoted
from packfmt.format.index import write_index
from packfmt.format.layout import Layout
from packfmt.format.manifest import MANIFEST, Contents, Manifest, common_classes
from packfmt.format.records import POSITION, Records
from packfmt.format.schema import Array, Schema, fixed_array, is_media, raw_size
from packfmt.format.shard import ShardWriter
from packfmt.format.store import Store
from packfmt.system.durable import make_folder, replace_file, sync_folder
from packfmt.writing.mixing import Merge, in_order
from packfmt.writing.staging import Staging
from packfmt.writing.survey import shard_is_sound, shard_store

ONE_SHARD = 1 << 60
_RUN_SHARD_BYTES = 64 * MIB
_SECONDS_BETWEEN_RUNS = 300


@dataclass(frozen=True)
class Storage:
    """How a pack is laid out. `seed` is None for the order of the source."""

    seed: int | None
    shard_size: int
    memory: int
    compress: str

    @classmethod
    def choose(
        cls, schema: Schema, seed: int | None, shard_size: int | str | None, memory: int | str, compress: str | None
    ) -> "Storage":
        """Fixed-shape arrays stay uncompressed and in one shard by default, so that they map as one tensor."""
        fields = schema.values()
        has_tensors = any(isinstance(kind, Array) and fixed_array(kind) for kind in fields)
        compress = compress or ("none" if has_tensors else "zstd")
        one_of("compress", compress, ("zstd", "none"))
        media = [kind for kind in fields if is_media(kind)]
        mappable = (
            all(map(raw_size, media)) if media else compress == "none" and any(isinstance(f, Array) for f in fields)
        )
        return cls(
            None if seed is None else whole_number("seed", seed, 0),
            (ONE_SHARD if mappable else GIB) if shard_size is None else parse_size("shard_size", shard_size),
            parse_size("memory", memory, 64 * KIB),
            compress,
        )


@dataclass
class Tally:
    """What a build converted and left out. It becomes the manifest's report."""

    converted: Counter[str] = field(default_factory=Counter)
    ignored: Counter[str] = field(default_factory=Counter)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    class_ids: list[int] = field(default_factory=list)
    """The numbers that the source's labels had for the classes, if not 0, 1, 2..."""

    @classmethod
    def from_json(cls, report: dict[str, Any]) -> "Tally":
        counters = {name: Counter(report.get(name, {})) for name in ("converted", "ignored")}
        return cls(**counters, **{name: list(report.get(name, [])) for name in ("skipped", "notes", "class_ids")})  # type: ignore[arg-type]

    def add(self, other: "Tally", offset: int = 0) -> None:
        self.converted.update(other.converted)
        self.ignored.update(other.ignored)
        self.skipped += [{**entry, "position": entry["position"] + offset} for entry in other.skipped]
        self.notes += [note for note in other.notes if note not in self.notes]
        self.class_ids = max(self.class_ids, other.class_ids, key=len)

    def to_json(self) -> dict[str, Any]:
        report = {
            "converted": dict(sorted(self.converted.items())),
            "ignored": dict(sorted(self.ignored.items())),
            "skipped": sorted(self.skipped, key=lambda entry: entry["position"]),
            "notes": self.notes,
            "class_ids": self.class_ids,
        }
        return {name: value for name, value in report.items() if value}


class Assembler:
    """Call `add` for the steps of a source from `steps` on, then `finish`, and `discard` in any case.

    With `arrive_sorted`, each step is one record, and records go straight into shards.
    """

    def __init__(
        self,
        staging: Staging,
        schema: Schema,
        classes: Sequence[str] | None,
        storage: Storage,
        *,
        arrive_sorted: bool,
    ) -> None:
        self._staging, self._storage, self._arrive_sorted = staging, storage, arrive_sorted
        layout = Layout.choose(schema, storage.compress == "zstd")
        self._start = Contents(layout, classes=None if classes is None else tuple(classes), compress=storage.compress)
        self._offset = 0
        if base := staging.base:
            joined = common_classes([(staging.destination, base.contents), ("the new data", self._start)])
            self._start, self._offset = replace(base.contents, classes=joined), base.next_position()
        journal = staging.journal
        written = Contents.from_json(journal["output"], staging.work) if "output" in journal else self._start
        if not all(shard_is_sound(staging.folder, shard) for shard in written.shards[len(self._start.shards) :]):
            raise self._damaged_work()
        self._writer = ShardWriter(staging.folder, written, storage.shard_size, self._after_shard)
        self._saved_size = written.size
        self._run_count: int = journal.get("runs", 0)
        self._merge: Merge | None = None
        self._held: list[Records] = []
        self._held_bytes, self._last_run_time = 0, time.monotonic()
        self.steps: int = written.records - self._start.records if arrive_sorted else journal.get("steps", 0)
        self.tally = Tally.from_json(journal.get("tally", {}))

    def add(self, records: Records, steps: int) -> None:
        self.steps += steps
        if len(records):
            records = replace(records, arrays={**records.arrays, POSITION: records[POSITION] + self._offset})
            if self._arrive_sorted:
                self._writer.add(records)
                return
            self._held.append(records)
            self._held_bytes += records.memory()
        # Sorting copies the arrays once, and the source needs room to read ahead.
        if (
            self._held_bytes > self._storage.memory // 3
            or time.monotonic() - self._last_run_time > _SECONDS_BETWEEN_RUNS
        ):
            self.save()

    def save(self) -> None:
        """Seal what is held as a sorted run."""
        if self._held:
            folder = self._run_folder(self._run_count)
            shutil.rmtree(folder, ignore_errors=True)
            make_folder(folder)
            writer = ShardWriter(folder, Contents(self._start.layout, compress=self._start.compress), _RUN_SHARD_BYTES)
            try:
                for records in in_order(self._held, self._storage.seed):
                    writer.add(records)
                manifest = write_index(folder, writer.finish())
            finally:
                writer.discard()
            replace_file(os.path.join(folder, MANIFEST), manifest.to_bytes())
            self._run_count += 1
        self._held, self._held_bytes, self._last_run_time = [], 0, time.monotonic()
        self._staging.save(steps=self.steps, runs=self._run_count, tally=self.tally.to_json())

    def finish(self, progress: Progress, listed: Tally, parts: Sequence[Store] = (), **report: Any) -> Manifest:
        """Write the shards and publish. `listed` joins the report. `parts` are packs sorted as this one will be."""
        try:
            if self._run_count or parts:
                self.save()
                runs = [Store.open(self._run_folder(number)) for number in range(self._run_count)]
                merge = Merge([*runs, *parts], self._storage.seed, self._storage.memory)
                self._merge = None if parts else merge
                total = sum(run.count for run in (*runs, *parts))
                self._write(merge.records(self._last_position()), total, progress)
            else:
                self._write(in_order(self._held, self._storage.seed), sum(map(len, self._held)), progress)
            contents = self._writer.finish()
        except CorruptError as error:
            if parts:
                raise
            raise self._damaged_work() from error
        self._held = []
        tally = Tally.from_json(self._start.report)
        tally.add(listed, self._offset)
        tally.add(self.tally, self._offset)
        mixed = self._storage.seed is not None and (self._start.mixed_runs or not self._start.records)
        runs_now = self._start.mixed_runs + 1 if mixed else 0
        mixed_runs = runs_now if contents.records > self._start.records else self._start.mixed_runs
        manifest = write_index(
            self._staging.folder, replace(contents, mixed_runs=mixed_runs, report=tally.to_json() | report)
        )
        self._staging.publish(manifest)
        return manifest

    def discard(self) -> None:
        self._writer.discard()

    def _write(self, slabs: Iterable[Records], total: int, progress: Progress) -> None:
        if total:
            progress.stage("Writing", total, self._writer.contents.records - self._start.records)
        for records in slabs:
            self._writer.add(records)
            progress.advance(len(records))

    def _after_shard(self, contents: Contents) -> None:
        can_resume = self._arrive_sorted or self._merge
        # Saving after each of thousands of tiny shards would take longer than writing them.
        if can_resume and contents.size - self._saved_size >= min(16 * MIB, self._storage.memory // 8):
            self._saved_size = contents.size
            sync_folder(self._staging.folder)
            self._staging.save(output=contents.to_json())
            if self._merge and (position := self._last_position()) is not None:
                self._merge.free(position)

    def _last_position(self) -> int | None:
        shards = self._writer.contents.shards
        if len(shards) == len(self._start.shards):
            return None
        store = shard_store(self._staging.folder, shards[-1])
        return int(store.positions(np.array([store.count - 1]))[0])

    def _run_folder(self, number: int) -> str:
        return os.path.join(self._staging.work, f"run-{number}")

    def _damaged_work(self) -> PackError:
        self._staging.forget()
        return PackError(
            f"The unfinished work in {quoted(self._staging.work)} was damaged, and has been removed. "
            "Check the disk, then run the command again."
        )
