"""Copying what is sound in a pack into a new one."""

import os
from dataclasses import replace
from typing import Any

from packfmt.base.errors import file_errors
from packfmt.base.progress import progress_display
from packfmt.base.text import counted
from packfmt.format.report import Report
from packfmt.reading.manifests import StorageOptions
from packfmt.reading.seek_tables import make_new_tables
from packfmt.reading.whole import PackOrPath, survey_of
from packfmt.tools.verify import Findings, sound_records
from packfmt.writing.assembler import ONE_SHARD
from packfmt.writing.index import write_index
from packfmt.writing.shards import ShardWriter, writable
from packfmt.writing.staging import Staging

_LOSSES_IN_MANIFEST = 10_000


def repair(
    path: PackOrPath,
    dst: str | os.PathLike[str],
    *,
    progress: bool = False,
    storage_options: StorageOptions = None,
) -> Findings:
    """Write all the sound records of a pack to a new one. The damaged pack is only read."""
    survey = survey_of("repair", path, storage_options)
    findings = Findings(survey.storage.location)
    with file_errors(dst), Staging(dst, sources=[survey.storage]) as staging, progress_display(progress) as display:
        staging.start(None)
        contents = writable(survey.contents, findings.path, display)
        writer = ShardWriter(staging.folder, replace(contents, shards=(), nullable=()), ONE_SHARD)
        try:
            for records in sound_records(survey, findings, display):
                if records is None:
                    writer.finish()
                else:
                    writer.add(make_new_tables(records, contents.layout))
        finally:
            writer.discard()
        report = _with_losses(survey.contents.report, findings) if findings.damaged_records else survey.contents.report
        staging.publish(write_index(staging.folder, replace(writer.contents, report=report)))
    return findings


def _with_losses(stored_report: dict[str, Any], findings: Findings) -> dict[str, Any]:
    report = Report.from_json(stored_report)
    report.notes.append(f"A repair left out {counted(len(findings.damaged_records), 'damaged record')}.")
    for loss in findings.damaged_records[:_LOSSES_IN_MANIFEST]:
        name = loss["key"] or f"record {loss['record']}"
        position = max(loss["position"] or 0, 0)
        report.skipped.append({"name": name, "reason": f"lost to damage: {loss['cause']}", "position": position})
    return stored_report | report.to_json()
