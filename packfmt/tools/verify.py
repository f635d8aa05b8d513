"""Checking every byte of a pack, and copying what is sound into a new one."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import file_errors
from packfmt.base.progress import Progress, progress_display
from packfmt.base.text import counted
from packfmt.format.layout import Layout
from packfmt.format.records import Records
from packfmt.format.report import Report
from packfmt.reading.checking import STRETCH_BYTES, checked_records
from packfmt.reading.copying import make_new_tables, stretches
from packfmt.reading.manifests import StorageOptions, open_storage
from packfmt.reading.pack import Pack
from packfmt.reading.stored import changed_since_opened
from packfmt.reading.survey import Survey, SurveyedGroup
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
    damaged_fields: list[str] = field(default_factory=list)
    """If only added fields are damaged, those that share their files."""
    complete: bool = True
    """False if both manifest and index are lost, so that missing last shards would go unnoticed."""

    @property
    def ok(self) -> bool:
        return not self.damaged_files and not self.damaged_records

    def __bool__(self) -> bool:
        return self.ok


def verify(path: PackOrPath, *, progress: bool = False, storage_options: StorageOptions = None) -> Findings:
    """Check every byte of a pack. Damage is not raised: the result has `ok`, `damaged_files` and `damaged_records`."""
    survey = _survey_of("verify", path, storage_options)
    findings = Findings(survey.storage.location)
    with progress_display(progress) as display:
        for _ in chain(*_streams(survey, findings, display)):
            pass
    _conclude(survey, findings)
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
        if contents.groups:  # they are folded into one
            schema = contents.layout.schema
            layout, features = Layout.choose(schema, contents.compress == "zstd"), schema.required_features()
            contents = replace(contents, layout=layout, required_features=features, groups=())
        with closing(ShardWriter(staging.folder, replace(contents, shards=(), nullable=()), ONE_SHARD)) as writer:
            for records in _sound_in_all(_streams(survey, findings, display)):
                if records is None:
                    writer.finish()
                else:
                    writer.add(make_new_tables(records, contents.layout))
        _conclude(survey, findings)
        report = _with_losses(survey.contents.report, findings) if findings.damaged_records else survey.contents.report
        staging.publish(write_index(staging.folder, replace(writer.contents, report=report)))
    return findings


def _survey_of(job: str, pack: PackOrPath, options: StorageOptions) -> Survey:
    """A path need not open, since its manifest or its index may be what is damaged."""
    if not isinstance(pack, Pack):
        return Survey(open_storage(pack, options))
    stored = one_whole_pack(job, pack, options)
    survey = Survey(stored.storage)
    if survey.complete and survey.contents.all_shards != stored.contents.all_shards:
        raise changed_since_opened(stored.location)
    return survey


class _Sound(NamedTuple):
    """Records of one column group."""

    numbers: NDArray
    records: Records


_Stream = Iterator[_Sound | None]
"""In order, with None after each shard."""


def _streams(survey: Survey, findings: Findings, progress: Progress) -> list[_Stream]:
    progress.stage("Checking", survey.contents.records * len(survey.groups))
    return [_sound_records(survey, group, findings, progress) for group in survey.groups]


def _sound_records(survey: Survey, group: SurveyedGroup, findings: Findings, progress: Progress) -> _Stream:
    """The rest goes into `findings`."""

    def lose(record: int, file: str, cause: str, key: str | None = None, position: int | None = None) -> None:
        loss = {"record": record, "key": key, "position": position, "file": file, "cause": cause}
        findings.damaged_records.append(loss)
        findings.damaged_fields += [name for name in group.fields if name not in findings.damaged_fields]

    end, stored_fields = 0, list(group.contents.layout.schema)
    for shard, first, stored in survey.shards(group):
        for record in range(end, first):
            lose(record, "", "its shard is missing or unreadable")
        end = findings.records = first + shard.records
        findings.size += shard.size
        if stored is None:
            for record in range(first, end):
                lose(record, shard.name, "neither the index nor its shard's footer says where it lies")
            continue
        start = first - stored.first_record
        for numbers in stretches([stored], STRETCH_BYTES, start, start + shard.records):
            records = checked_records(stored, numbers, stored_fields)
            if records.losses() and len(group.fields) < len(stored_fields):
                losses, records = records.losses(), checked_records(stored, numbers, group.fields)
                if len(records.losses()) < len(losses):
                    survey.note_once(shard.name, "a dropped or replaced field is damaged, which costs no record")
            damaged = records.damaged()
            sound = records.take(np.delete(np.arange(len(records)), damaged)) if len(damaged) else records
            survey.check_seek_tables(stored, shard, np.delete(numbers, damaged), sound)
            for loss, position in zip(records.losses(), records.placed()[damaged].tolist(), strict=True):
                lose(
                    stored.first_record + loss.record,
                    shard.name,
                    loss.error().cause,
                    stored.key_of(loss.record),
                    position,
                )
            progress.advance(len(numbers), shard.size * len(numbers) // shard.records)
            yield _Sound(stored.first_record + np.delete(numbers, damaged), sound.only(group.fields))
        yield None


def _sound_in_all(streams: list[_Stream]) -> Iterator[Records | None]:
    """Whole records, with None after each shard of the first column group. It holds one piece of each group."""
    others = [(piece for piece in stream if piece and len(piece.numbers)) for stream in streams[1:]]
    held = [next(stream, None) for stream in others]
    for first in streams[0]:
        if first is None:
            yield None
        while first and len(first.numbers) and all(held):
            pieces = [first, *filter(None, held)]
            last = min(piece.numbers[-1] for piece in pieces)
            common = reduce(np.intersect1d, (piece.numbers for piece in pieces))
            yield Records.side_by_side([piece.records.take(piece.numbers.searchsorted(common)) for piece in pieces])
            done = int(first.numbers.searchsorted(last, "right"))
            first = _Sound(first.numbers[done:], first.records.slice(done, len(first.numbers)))
            for at, piece in enumerate(pieces[1:]):
                held[at] = piece if piece.numbers[-1] > last else next(others[at], None)
    for _ in chain(*others):  # for their findings
        pass


def _conclude(survey: Survey, findings: Findings) -> None:
    """A record may be lost in several column groups, and only some of them know its key and its position."""
    findings.damaged_files = [{"file": name, "cause": cause} for name, cause in survey.problems]
    findings.complete = survey.complete
    if set(findings.damaged_fields) & set(survey.groups[0].fields):
        findings.damaged_fields = []
    if not survey.contents.groups:
        return
    by_record = {loss["record"]: loss for loss in reversed(findings.damaged_records)}
    findings.damaged_records = [by_record[record] for record in sorted(by_record)]
    first, keys = survey.groups[0].index, next((one.index for one in survey.groups if "key" in one.fields), None)
    for record, loss in by_record.items():
        loss["key"] = keys and keys.key_of(record)
        loss["position"] = first and int(first.positions(np.array([record]))[0])


def _with_losses(stored_report: dict[str, Any], findings: Findings) -> dict[str, Any]:
    report = Report.from_json(stored_report)
    report.notes.append(f"A repair left out {counted(len(findings.damaged_records), 'damaged record')}.")
    for loss in findings.damaged_records[:_LOSSES_IN_MANIFEST]:
        name = loss["key"] or f"record {loss['record']}"
        position = max(loss["position"] or 0, 0)
        report.skipped.append({"name": name, "reason": f"lost to damage: {loss['cause']}", "position": position})
    return stored_report | report.to_json()
