"""A dry run: what a build would understand and make, from a few seconds of its work."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from packfmt.base.limits import parse_json
from packfmt.base.machine import usable_cpus
from packfmt.building.job import pack_settings, whole_report
from packfmt.fields import DeclaredSchema, Json, Schema
from packfmt.format.layout import Layout
from packfmt.format.records import Records, stored_size
from packfmt.format.report import Report
from packfmt.format.rows import EncodedRows, compress_group
from packfmt.sources.options import Options
from packfmt.sources.source import Piece, Source, Workspace

_SECONDS = 2
_MOST_BYTES = 64 << 20
_RECORDS_SHOWN = 3
_ROWS_COMPRESSED = 1024
_INDEX_BYTES = 2 * 48  # for an image, in the footer and in the index


@dataclass(frozen=True)
class Forecast:
    """What `build(..., dry_run=True)` gives. `size` and `seconds` are estimates, and so is `records` of a large CSV."""

    records: int
    size: int
    seconds: float
    schema: DeclaredSchema
    classes: tuple[str, ...] | None = field(repr=False)
    understood: dict[str, str]
    report: dict[str, Any] = field(repr=False)
    """As a Summary's. What was converted and skipped counts only the records that were tried."""
    first_records: list[dict[str, Any]] = field(repr=False)
    """With each image or video as its stored (height, width)."""


def forecast(source: Source, options: Options, listing_seconds: float) -> Forecast:
    settings = pack_settings(source, options)
    layout = Layout.choose(Schema(source.schema), settings.compress == "zstd")
    workers = options.workers or usable_cpus()
    pieces: list[Piece] = []
    times = [time.monotonic()]
    with (
        tempfile.TemporaryDirectory() as folder,  # for what does not fit in memory
        closing(source.trial(Workspace(folder, workers, settings.memory // 4))) as trial,
    ):
        for piece in trial:
            pieces.append(piece)
            times.append(time.monotonic())
            if times[-1] - times[1] > _SECONDS or sum(one.size for one in pieces) > _MOST_BYTES:
                break
    seconds = times[-1] - times[0]
    if len(pieces) > 8 * workers:  # the start may include reaching a place in an archive, which a build does once
        seconds = (times[-1] - times[1]) * len(pieces) / (len(pieces) - 1)
    report = Report()
    for one in (source.report, *(piece.report for piece in pieces)):
        report.add(one)
    share = source.share_listed * (options.part or (0, 1))[1]
    scale = source.size / max(sum(piece.size for piece in pieces), 1) / share
    found = [piece.records for piece in pieces if len(piece.records)]
    return Forecast(
        records=round(source.count / share) - sum(len(piece.report.skipped) for piece in pieces),
        size=round(scale * sum(_stored_bytes(layout, records, settings.compress) for records in found)),
        seconds=listing_seconds / source.share_listed + scale * seconds,
        schema=source.schema,
        classes=source.classes,
        understood=source.understood,
        report=whole_report(report.to_json()),
        first_records=_first_records(source.schema, found),
    )


def _stored_bytes(layout: Layout, records: Records, compress: str) -> float:
    some = records.slice(0, _ROWS_COMPRESSED)
    rows = EncodedRows(layout, some).group(0, len(some))
    size: float = len(compress_group(rows) if compress == "zstd" else rows)
    for name in layout.columns:
        values = some.column(name).values
        size += 2 * (sum(len(text) + 4 for text in values) if values.dtype == object else values.nbytes)
    size *= len(records) / len(some)
    for media in records.media.values():
        size += sum(stored_size(frames) + _INDEX_BYTES * len(frames) for frames in media.images)
        size += 0 if media.seek_tables is None else sum(map(stored_size, media.seek_tables))
    return size


def _first_records(schema: DeclaredSchema, found: Sequence[Records]) -> list[dict[str, Any]]:
    if not found:
        return []
    joined = Records.concat([records.take(np.argsort(records.placed())[:_RECORDS_SHOWN]) for records in found])
    first = joined.take(np.argsort(joined.placed())[:_RECORDS_SHOWN])
    return [
        {name: _value(first, name, isinstance(kind, Json), at) for name, kind in schema.items()}
        for at in range(len(first))
    ]


def _value(records: Records, name: str, is_json: bool, at: int) -> Any:
    if name in records.media:
        media = records.media[name]
        return (
            tuple(media.sizes[at].tolist())
            if "height" in media.metadata
            else f"{media.metadata['frames'][at]:,} frames"
        )
    column = records.column(name)
    if column.nulls is not None and column.nulls[at]:
        return None
    value = column.values[at]
    if is_json:
        return parse_json(value)
    return value.tolist() if isinstance(value, np.generic) else value
