"""Checking every byte of a pack, and copying what is sound into a new one."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from packfmt.base.errors import file_errors
from packfmt.base.progress import Progress, progress_display
from packfmt.base.text import counted
from packfmt.format.records import Records
from packfmt.format.report import Report
from packfmt.reading.copying import make_new_tables
from packfmt.reading.manifests import StorageOptions, open_storage
from packfmt.reading.pack import Pack
from packfmt.reading.stored import changed_since_opened
from packfmt.reading.survey import Survey, checked_stretches
from packfmt.reading.whole import PackOrPath, one_whole_pack
from packfmt.writing.assembler import ONE_SHARD
from packfmt.writing.shards import ShardWriter, writable, write_index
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


def verify(path: PackOrPath, *, progress: bool = False, storage_options: StorageOptions = None) -> Findings:
    """Check every byte of a pack. Damage is reported in the result, not raised."""
    survey = _survey_of("verify", path, storage_options)
    findings = Findings(survey.storage.location)
    with progress_display(progress) as display:
        for _ in _sound_records(survey, findings, display):
            pass
    return findings


def repair(
    path: PackOrPath,
    dst: str | os.PathLike[str],
    *,
    progress: bool = False,
    storage_options: StorageOptions = None,
) -> Findings:
    """Write all the sound records of a pack to a new one. The damaged pack is only read."""
    survey = _survey_of("repair", path, storage_options)
    findings = Findings(survey.storage.location)
    with file_errors(dst), Staging(dst, sources=[survey.storage]) as staging, progress_display(progress) as display:
        staging.start(None)
        contents = writable(survey.contents, findings.path, display)
        with closing(ShardWriter(staging.folder, replace(contents, shards=(), nullable=()), ONE_SHARD)) as writer:
            for records in _sound_records(survey, findings, display):
                if records is None:
                    writer.finish()
                else:
                    writer.add(make_new_tables(records, contents.layout))
        report = _with_losses(survey.contents.report, findings) if findings.damaged_records else survey.contents.report
        staging.publish(write_index(staging.folder, replace(writer.contents, report=report)))
    return findings


def _survey_of(job: str, pack: PackOrPath, options: StorageOptions) -> Survey:
    """A path need not open, since its manifest or its index may be what is damaged."""
    if not isinstance(pack, Pack):
        return Survey(open_storage(pack, options))
    stored = one_whole_pack(job, pack, options)
    survey = Survey(stored.storage)
    if survey.complete and survey.contents.shards != stored.contents.shards:
        raise changed_since_opened(stored.location)
    return survey


def _sound_records(survey: Survey, findings: Findings, progress: Progress) -> Iterator[Records | None]:
    """The sound records in order, with None after each shard. The rest goes into `findings`."""

    def lose(record: int, file: str, cause: str, key: str | None = None, position: int | None = None) -> None:
        loss = {"record": record, "key": key, "position": position, "file": file, "cause": cause}
        findings.damaged_records.append(loss)

    progress.stage("Checking", survey.contents.records)
    for shard, first, stored in survey.shards():
        for record in range(findings.records, first):
            lose(record, "", "its shard is missing or unreadable")
        findings.records = first + shard.records
        findings.size += shard.size
        if stored is None:
            for record in range(first, findings.records):
                lose(record, shard.name, "neither the index nor its shard's footer says where it lies")
            continue
        start = first - stored.first_record
        for numbers, records in checked_stretches(stored, start, start + shard.records):
            damaged = records.damaged()
            sound = records.take(np.delete(np.arange(len(records)), damaged)) if len(damaged) else records
            survey.check_seek_tables(stored, shard, np.delete(numbers, damaged), sound)
            positions = stored.positions(numbers[damaged]).tolist()
            for loss, position in zip(records.losses(), positions, strict=True):
                key = stored.key_of(loss.record)
                lose(stored.first_record + loss.record, shard.name, loss.error().cause, key, position)
            progress.advance(len(numbers), shard.size * len(numbers) // shard.records)
            yield sound
        yield None
    findings.damaged_files = [{"file": name, "cause": cause} for name, cause in survey.problems]
    findings.complete = survey.complete


def _with_losses(stored_report: dict[str, Any], findings: Findings) -> dict[str, Any]:
    report = Report.from_json(stored_report)
    report.notes.append(f"A repair left out {counted(len(findings.damaged_records), 'damaged record')}.")
    for loss in findings.damaged_records[:_LOSSES_IN_MANIFEST]:
        name = loss["key"] or f"record {loss['record']}"
        position = max(loss["position"] or 0, 0)
        report.skipped.append({"name": name, "reason": f"lost to damage: {loss['cause']}", "position": position})
    return stored_report | report.to_json()
