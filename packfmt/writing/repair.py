"""Checking every byte of a pack, and copying what is sound into a new one."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from packfmt.base.errors import file_errors
from packfmt.base.progress import Progress, progress_display
from packfmt.base.text import counted
from packfmt.format.fetch import record_key
from packfmt.format.records import DAMAGE, Records
from packfmt.format.report import Tally
from packfmt.reading.survey import Survey, checked_stretches
from packfmt.storage.paths import local_path
from packfmt.writing.assembler import ONE_SHARD
from packfmt.writing.index import write_index
from packfmt.writing.shards import ShardWriter
from packfmt.writing.staging import Staging

_LOSSES_IN_MANIFEST = 10_000


@dataclass
class Findings:
    """What `verify` or `repair` found. Record numbers are those of the damaged pack."""

    path: str
    records: int = 0
    size: int = 0
    damaged_files: list[dict[str, str]] = field(default_factory=list)
    """Each has "file" and "cause"."""
    damaged_records: list[dict[str, Any]] = field(default_factory=list)
    """Each has "record", "key" (or None), "position" (or None), "file" and "cause"."""
    complete: bool = True
    """False if both manifest and index are lost, so that missing last shards would go unnoticed."""

    @property
    def ok(self) -> bool:
        return not self.damaged_files and not self.damaged_records

    def __bool__(self) -> bool:
        return self.ok


def verify(path: str | os.PathLike[str], *, progress: bool = False) -> Findings:
    """Check every byte of a pack. Damage is reported in the result, not raised."""
    survey, findings = Survey(local_path(path)), Findings(local_path(path))
    with progress_display(progress) as display:
        for _ in _sound_records(survey, findings, display):
            pass
    return findings


def repair(path: str | os.PathLike[str], dst: str | os.PathLike[str], *, progress: bool = False) -> Findings:
    """Write all the sound records of a pack to a new one. The damaged pack is only read."""
    survey, findings = Survey(local_path(path)), Findings(local_path(path))
    with file_errors(dst), Staging(dst) as staging, progress_display(progress) as display:
        staging.start(None)
        writer = ShardWriter(staging.folder, replace(survey.contents, shards=(), nullable=()), ONE_SHARD)
        try:
            for records in _sound_records(survey, findings, display):
                writer.finish() if records is None else writer.add(records)
        finally:
            writer.discard()
        report = _with_losses(survey.contents.report, findings) if findings.damaged_records else survey.contents.report
        staging.publish(write_index(staging.folder, replace(writer.contents, report=report)))
    return findings


def _with_losses(report: dict[str, Any], findings: Findings) -> dict[str, Any]:
    tally = Tally.from_json(report)
    tally.notes.append(f"A repair left out {counted(len(findings.damaged_records), 'damaged record')}.")
    for loss in findings.damaged_records[:_LOSSES_IN_MANIFEST]:
        name, position = loss["key"] or f"record {loss['record']}", max(loss["position"] or 0, 0)
        tally.skipped.append({"name": name, "reason": f"lost to damage: {loss['cause']}", "position": position})
    return report | tally.to_json()


def _sound_records(survey: Survey, findings: Findings, progress: Progress) -> Iterator[Records | None]:
    """The sound records in order, with None after each shard. The rest goes into `findings`."""

    def lose(record: int, file: str, cause: str, key: str | None = None, position: int | None = None) -> None:
        findings.damaged_records.append(
            {"record": record, "key": key, "position": position, "file": file, "cause": cause}
        )

    progress.stage("Checking", survey.contents.records)
    for shard, first, store in survey.shards():
        for record in range(findings.records, first):
            lose(record, "", "its shard is missing or unreadable")
        findings.records = first + shard.records
        findings.size += shard.size
        if store is None:
            for record in range(first, findings.records):
                lose(record, shard.name, "neither the index nor its shard's footer says where it lies")
            continue
        start = first - store.first_record
        for numbers, records in checked_stretches(store, start, start + shard.records):
            damaged, errors = records.damaged(), records.arrays.pop(DAMAGE)
            for number, error, position in zip(
                numbers[damaged].tolist(), errors[damaged], store.positions(numbers[damaged]).tolist(), strict=True
            ):
                lose(store.first_record + number, shard.name, error.cause, record_key(store, number), position)
            progress.advance(len(numbers), shard.size * len(numbers) // shard.records)
            yield records.take(np.delete(np.arange(len(records)), damaged)) if len(damaged) else records
        yield None
    findings.damaged_files = [{"file": name, "cause": cause} for name, cause in survey.problems]
    findings.complete = survey.complete
