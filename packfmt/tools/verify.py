"""Checking every byte of a pack."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from packfmt.base.progress import Progress, progress_display
from packfmt.format.records import Records
from packfmt.reading.manifests import StorageOptions
from packfmt.reading.survey import Survey, checked_stretches
from packfmt.reading.whole import PackOrPath, survey_of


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
    survey = survey_of("verify", path, storage_options)
    findings = Findings(survey.storage.location)
    with progress_display(progress) as display:
        for _ in sound_records(survey, findings, display):
            pass
    return findings


def sound_records(survey: Survey, findings: Findings, progress: Progress) -> Iterator[Records | None]:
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
