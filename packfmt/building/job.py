"""Running a build: from a source, through the assembler, to a published pack."""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_128_hexdigest

from packfmt.base.errors import BadFilesError, PackError
from packfmt.base.progress import Progress
from packfmt.base.text import MIB, counted, printable, quoted, size_text
from packfmt.building.options import Options
from packfmt.building.sources.source import Source, Workspace
from packfmt.format.manifest import Manifest
from packfmt.format.store import Store
from packfmt.system.machine import usable_cpus
from packfmt.writing.assembler import Assembler, Storage, Tally
from packfmt.writing.staging import Staging

_BAD_FILES_IN_MESSAGE = 20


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

    def __fspath__(self) -> str:
        return self.path


class Job:
    """Builds one source, or one `options.part` of it, into a staging place."""

    def __init__(self, source: Source, options: Options, staging: Staging, progress: Progress) -> None:
        self.source, self.options, self.staging, self.progress = source, options, staging, progress
        shuffle = source.mixed_by_default if options.shuffle is None else options.shuffle
        seed = options.seed if shuffle else None
        compress = options.compress or source.compress
        self.storage = Storage.choose(source.schema, seed, options.shard_size, options.memory, compress)
        self._content = _digest(
            source.fingerprint, options.fingerprint(), self.storage.seed, source.schema, source.classes
        )
        number, parts = options.part or (0, 1)
        self._steps = range(source.count * number // parts, source.count * (number + 1) // parts)
        self._started, self._resumed = time.monotonic(), False

    def begin(self, manner: object = None) -> Summary | None:
        """Pick up earlier work of the same job, or clear it. Returns a summary if that had published already."""
        fingerprint = _digest(self._content, self.source.stamp, self.options.part, manner)
        if manifest := self.staging.published_earlier(fingerprint):
            self.staging.finish(manifest)
            return self._summary(manifest)
        if self.staging.start(fingerprint):
            self.progress.note(
                "The source or the options have changed since the unfinished build, so it starts afresh."
            )
        self._resumed = bool(self.staging.journal)
        if self.staging.base:
            self.source.check_appendable(self.staging.base)
        return None

    def run(self) -> Summary:
        """Read the source."""
        source, progress = self.source, self.progress
        arrive_sorted = source.one_record_per_step and self.storage.seed is None
        assembler = Assembler(self.staging, source.schema, source.classes, self.storage, arrive_sorted=arrive_sorted)
        try:
            self._check_space(assembler.steps, arrive_sorted)
            progress.stage("Resuming" if self._resumed else "Reading", len(self._steps), assembler.steps)
            workspace = Workspace(self.staging.work, self.options.workers or usable_cpus(), self.storage.memory // 4)
            with closing(source.read(self._steps, assembler.steps, workspace)) as pieces:
                for piece in pieces:
                    assembler.tally.add(piece.tally)
                    assembler.add(piece.records, piece.steps)
                    progress.advance(piece.steps, piece.size)
            if assembler.tally.skipped and not self._may_skip(assembler.tally):
                assembler.save()
            return self._finish(assembler, ())
        finally:
            assembler.discard()

    def join(self, parts: Sequence[Store], found: Tally) -> Summary:
        """Merge parts of this source that were built elsewhere. `found` is what reading them met."""
        assembler = Assembler(self.staging, self.source.schema, self.source.classes, self.storage, arrive_sorted=False)
        try:
            assembler.tally = found
            return self._finish(assembler, parts)
        finally:
            assembler.discard()

    def _may_skip(self, tally: Tally) -> bool:
        return self.options.skip_bad and (len(tally.skipped) < len(self._steps) or bool(self.options.part))

    def _finish(self, assembler: Assembler, parts: Sequence[Store]) -> Summary:
        if assembler.tally.skipped and not self._may_skip(assembler.tally):
            raise _bad_files(assembler.tally, len(self._steps))
        extra = {}
        if self.options.part:
            number, of = self.options.part
            extra["part"] = {"number": number, "of": of, "seed": self.storage.seed or 0, "build": self._content}
            extra["part"] |= {"shard_size": self.storage.shard_size, "mixed": self.storage.seed is not None}
        return self._summary(assembler.finish(self.progress, self.source.tally, parts, **extra))

    def _check_space(self, done: int, arrive_sorted: bool) -> None:
        size = self.source.stored_size * len(self._steps) // max(self.source.count, 1)
        # While runs are merged, one shard exists twice.
        twice = 0 if arrive_sorted or size < self.storage.memory // 3 else min(size, self.storage.shard_size + 64 * MIB)
        needed = size * (len(self._steps) - done) // max(len(self._steps), 1) + (
            0 if "output" in self.staging.journal else twice
        )
        free = shutil.disk_usage(self.staging.work).free
        if needed > free:
            raise PackError(
                f"{quoted(self.staging.destination)} needs about {size_text(needed)} more space, and its disk has "
                f"{size_text(free)} free. "
                "Free some, choose another disk, or store less with --max-side or --shard-size."
            )

    def _summary(self, manifest: Manifest) -> Summary:
        contents = manifest.contents
        report = {"converted": {}, "ignored": {}, "skipped": [], "notes": [], **contents.report}
        seconds = time.monotonic() - self._started
        path = os.fspath(self.staging.destination)
        return Summary(
            path,
            contents.records,
            contents.size,
            len(contents.shards),
            contents.classes,
            seconds,
            self._resumed,
            report,
        )


def _digest(*parts: object) -> str:
    return xxh3_128_hexdigest(ascii(parts).encode())


def _bad_files(tally: Tally, total: int) -> BadFilesError:
    files = [(entry["name"], entry["reason"]) for entry in tally.to_json()["skipped"]]
    lines = [printable(f"  {name}: {reason}") for name, reason in files[:_BAD_FILES_IN_MESSAGE]]
    if len(files) > len(lines):
        lines.append(f"  and {len(files) - len(lines):,} more, in this error's `files`")
    remedy = (
        "Mend or remove them, or run the same command with --skip-bad to finish without them; the work so far is kept."
    )
    if len(files) == total:
        remedy = "Nothing else is left to pack. Check the source and --kind."
    return BadFilesError(
        f"{counted(len(files), 'file')} cannot be used, so nothing was published. {remedy}\n" + "\n".join(lines), files
    )
