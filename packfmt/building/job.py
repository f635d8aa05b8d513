"""Running a build: from a source, through the assembler, to a published pack."""

import os
import shutil
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from packfmt.base.errors import PackError, UsageError
from packfmt.base.machine import usable_cpus
from packfmt.base.progress import Progress
from packfmt.base.text import quoted, size_text
from packfmt.fields import Schema
from packfmt.format.manifest import Manifest
from packfmt.format.report import Report
from packfmt.reading.stored import StoredPack
from packfmt.sources.options import Options
from packfmt.sources.source import NOTHING_LEFT, Piece, Source, Workspace, bad_files
from packfmt.writing.assembler import Assembler, PackSettings
from packfmt.writing.runs import Signatures
from packfmt.writing.staging import Staging

_MEND_OR_SKIP = (
    "Mend or remove them and run the same command again, or add --skip-bad to finish without them. "
    "The work so far is kept."
)
_WORK_VERSION = 3  # of what lies in a work folder; work of another version is not resumed


@dataclass(frozen=True)
class Summary:
    """What a build made. It serves as the pack's path too."""

    path: str
    records: int
    size: int
    shards: int
    classes: tuple[str, ...] | None = field(repr=False)
    seconds: float
    resumed: bool
    report: dict[str, Any] = field(repr=False)
    """"converted" and "ignored" (counts by reason), "skipped" (each bad file) and "notes"."""
    understood: dict[str, str] = field(default_factory=dict, repr=False)
    """In words: the "layout", what makes a "record", where the "labels" came from, and more."""

    def __fspath__(self) -> str:
        return self.path


class Job:
    """Builds one source, or one `options.part` of it, into a staging place."""

    def __init__(self, source: Source, options: Options, staging: Staging, progress: Progress, started: float) -> None:
        self.source, self.options, self.staging, self.progress = source, options, staging, progress
        self.settings = pack_settings(source, options)
        self._choices = (options.fingerprint(), self.settings.seed, source.schema, source.classes)
        number, parts = options.part or (0, 1)
        start, stop = source.count * number // parts, source.count * (number + 1) // parts
        self._steps = range(start, stop)
        self._signatures = None if source.signatures is None else Signatures(source.signatures[start:stop], start)
        self._started, self._resumed = started, False

    def begin(self, manner: object = None) -> Summary | None:
        """Pick up earlier work of the same job, or clear it. Returns a summary if that had published already."""
        source, staging = self.source, self.staging
        settings = _digest(_WORK_VERSION, *self._choices, manner)
        fingerprint = _digest(settings, source.fingerprint, source.stamp, self.options.part)
        if manifest := staging.published_earlier(fingerprint):
            staging.finish(manifest)
            return self._summary(manifest)
        if staging.journal.get("settings") == settings and self._runs_still_hold():
            staging.save(fingerprint=fingerprint)
        if staging.journal.get("fingerprint") == fingerprint and self._merge_lacks_a_mended_file():
            staging.save(fingerprint="outdated")
        if staging.start(fingerprint, settings=settings):
            self.progress.note("The source or the options changed since the unfinished build, so it starts afresh.")
        self._resumed = bool(staging.journal)
        if staging.base:
            source.check_appendable(staging.base)
        return None

    def run(self, parts: Sequence[str] = ()) -> Summary:
        """Read the source. `parts` are packs in the work folder that hold what other workers have read of it."""
        source, progress = self.source, self.progress
        has_runs = bool(parts or self.staging.journal.get("runs"))
        arrive_sorted = source.one_record_per_step and self.settings.seed is None and not has_runs
        assembler = self._assembler(arrive_sorted)
        try:
            if parts:
                assembler.adopt(parts, len(self._steps))
            steps = self._steps_left(assembler)
            done, is_merging = len(self._steps) - len(steps), has_runs and "output" in self.staging.journal
            if not is_merging:
                self._check_space(done, arrive_sorted)
            progress.stage("Resuming" if self._resumed else "Reading", len(self._steps), done)
            with closing(self._read(steps)) as pieces:
                for piece in pieces:
                    done += piece.steps
                    # A merge has saved the count of all conversions.
                    assembler.report.add(Report(skipped=piece.report.skipped) if is_merging else piece.report)
                    assembler.add(piece.records, piece.steps, len(self._steps) - done)
                    progress.advance(piece.steps, piece.size)
            bad = Report(skipped=[*source.bad_files, *assembler.report.skipped])
            are_all_bad = len(assembler.report.skipped) >= len(self._steps)
            if bad.skipped and (not self.options.skip_bad or (are_all_bad and not self.options.part)):
                assembler.save()
                raise bad_files(bad, NOTHING_LEFT if are_all_bad else _MEND_OR_SKIP)
            return self._finish(assembler, ())
        finally:
            assembler.discard()

    def join(self, parts: Sequence[StoredPack]) -> Summary:
        """Merge parts of this source that were built elsewhere."""
        assembler = self._assembler(arrive_sorted=False)
        try:
            return self._finish(assembler, parts)
        finally:
            assembler.discard()

    def _assembler(self, arrive_sorted: bool) -> Assembler:
        return Assembler(
            self.staging,
            Schema(self.source.schema),
            self.source.classes,
            self.settings,
            self.progress,
            arrive_sorted=arrive_sorted,
            signatures=self._signatures,
        )

    def _read(self, steps: Sequence[int]) -> Generator[Piece, None, None]:
        workspace = Workspace(self.staging.work, self.options.workers or usable_cpus(), self.settings.memory // 4)
        if steps:
            yield from self.source.read(steps, workspace)

    def _steps_left(self, assembler: Assembler) -> Sequence[int]:
        """Of files, all that are not stored. Those that were bad are tried again, unless the merge has begun."""
        if self.source.one_record_per_step:
            return self._steps[assembler.steps :]
        if "output" not in self.staging.journal:
            assembler.report.skipped.clear()
        steps = np.arange(self._steps.start, self._steps.stop)
        bad = [entry["position"] for entry in assembler.report.skipped]
        left: list[int] = np.setdiff1d(assembler.not_stored(steps), bad).tolist()
        return left

    def _runs_still_hold(self) -> bool:
        """Whether every file that has been stored is unchanged. Those that were bad or unread may have changed."""
        journal, signatures = self.staging.journal, self._signatures
        if not signatures or not journal.get("runs") or "output" in journal or "publishing" in journal:
            return False
        try:
            return signatures.locate(os.path.join(self.staging.work, run) for run in journal["runs"]) is not None
        except FileNotFoundError:
            return False

    def _merge_lacks_a_mended_file(self) -> bool:
        """Once the merge has begun, no record can join it."""
        journal = self.staging.journal
        if "output" not in journal:
            return False
        skipped = Report.from_json(journal.get("tally", {})).skipped
        with closing(self._read([entry["position"] for entry in skipped])) as pieces:
            return any(len(piece.records) for piece in pieces)

    def _finish(self, assembler: Assembler, parts: Sequence[StoredPack]) -> Summary:
        extra = {}
        if self.options.part:
            number, of = self.options.part
            build = _digest(self.source.fingerprint, *self._choices)
            extra["part"] = {"number": number, "of": of, "seed": self.settings.seed or 0, "build": build}
            extra["part"] |= {"shard_size": self.settings.shard_size, "mixed": self.settings.seed is not None}
        return self._summary(assembler.finish(self.source.report, parts, **extra))

    def _check_space(self, done: int, arrive_sorted: bool) -> None:
        size = self.source.stored_size * len(self._steps) // max(self.source.count, 1)
        needed = size * (len(self._steps) - done) // max(len(self._steps), 1)
        if not arrive_sorted:
            needed += self.settings.room_to_merge(size)
        free = shutil.disk_usage(self.staging.work).free
        if needed > free:
            raise PackError(
                f"{quoted(self.staging.destination)} needs about {size_text(needed)} more space, and its disk has "
                f"{size_text(free)} free. Free some, use another disk, or store less with --max-side or --shard-size."
            )

    def _summary(self, manifest: Manifest) -> Summary:
        contents = manifest.contents
        return Summary(
            path=os.fspath(self.staging.destination),
            records=contents.records,
            size=contents.size,
            shards=len(contents.all_shards),
            classes=contents.classes,
            seconds=time.monotonic() - self._started,
            resumed=self._resumed,
            report=whole_report(contents.report),
            understood=self.source.understood,
        )


def whole_report(stored: dict[str, Any]) -> dict[str, Any]:
    return {"converted": {}, "ignored": {}, "skipped": [], "notes": [], **stored}


def pack_settings(source: Source, options: Options) -> PackSettings:
    shuffle = source.shuffled_by_default if options.shuffle is None else options.shuffle
    if not shuffle and options.seed not in (0, source.seed):
        raise UsageError("--seed is for shuffling, and these records keep their order. Add --shuffle, or leave it out.")
    seed = options.seed if shuffle else None
    compress = options.compress or source.compress
    return PackSettings.choose(Schema(source.schema), seed, options.shard_size, options.memory, compress)


def _digest(*parts: object) -> str:
    return xxh3_128_hexdigest(ascii(parts).encode())
