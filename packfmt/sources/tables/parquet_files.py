"""Parquet files, also as Hugging Face publishes them: in shards, with images and class names."""

import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from packfmt.base.arrays import lengths_of, offsets_of, pieces, stretch_offsets
from packfmt.base.errors import BadMediaError, PackError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.fields import MediaField, Schema
from packfmt.format.records import Records
from packfmt.sources.files.kinds import OTHER
from packfmt.sources.files.tree import glob_matcher
from packfmt.sources.inference.fields import IMAGE_OPTIONS, VIDEO_OPTIONS, record_encoder, with_options
from packfmt.sources.probe import Layout, SourceProbe
from packfmt.sources.source import Piece, Source, Step, Workspace, in_order, piece_of
from packfmt.sources.tables.source import TABLE_OPTIONS, TableReader, TableSource

_SPLIT = re.compile(r"(?<![a-z])(train|test|val|validation|dev)(?![a-z])")


class ImageTableSource(TableSource):
    """A table whose reader gives some columns as the bytes of files. Those are checked as a folder's files are."""

    shuffled_by_default = True
    one_record_per_step = False

    def __init__(self, probe: SourceProbe, paths: Sequence[str], reader: TableReader) -> None:
        super().__init__(probe, paths, reader)
        self.schema = with_options(self.schema | {self.names[n]: f for n, f in reader.media.items()}, probe.options)
        self._media = {name: field for name, field in self.schema.items() if isinstance(field, MediaField)}
        self._encoder = record_encoder(self.schema, probe)
        self.report.keep_as_is = self._encoder.keep_as_is
        columns, fields = some_of(list(reader.media)), some_of(list(self._media))
        self.understood["record"] += f", with the files in {columns} as {fields}"

    def read(self, steps: Sequence[int], workspace: Workspace) -> Generator[Piece, None, None]:
        return in_order(self._tasks(steps, workspace), workspace)

    def _tasks(self, steps: Sequence[int], workspace: Workspace) -> Iterator[tuple[Callable[[], Piece], int]]:
        wanted = np.asarray(steps)
        for piece in super().read(steps, workspace):
            positions = piece.records.placed()
            start, stop = wanted.searchsorted([positions[0], positions[-1] + 1])
            rows = piece.records.take(wanted[start:stop] - positions[0])
            sizes = sum(lengths_of(rows.column(name).values) for name in self._media)
            for some in pieces(np.arange(len(rows)), stretch_offsets(offsets_of(np.asarray(sizes))[:-1] // (MIB // 2))):
                task = rows.take(some)
                yield partial(self._prepare, task, workspace.folder), task.memory()

    def _prepare(self, rows: Records, folder: str) -> Piece:
        positions = rows.placed()
        steps = [
            Step(position, self.place_of(position), partial(self._prepare_one, rows, at, folder))
            for at, position in enumerate(positions.tolist())
        ]
        piece = piece_of(Schema(self._media), steps, self.size * len(rows) // self.count)
        sound = rows.take(positions.searchsorted(piece.records.placed()))
        piece.records.columns = {name: column for name, column in sound.columns.items() if name not in self._media}
        return piece

    def _prepare_one(self, rows: Records, at: int, folder: str) -> dict[str, Any]:
        record = {name: rows.column(name).values[at] for name in self.schema}
        if missing := [name for name in self._media if not record[name]]:
            raise BadMediaError(f"it holds no bytes for {missing[0]!r}; save the dataset with its files embedded")
        return self._encoder.aligned(record | self._encoder.encode_all(record, folder))


def _files(probe: SourceProbe) -> list[str]:
    """A folder counts if it holds Parquet files and no images."""
    if probe.files or not os.path.isdir(probe.path or ""):
        return probe.files if probe.head.startswith(b"PAR1") else []
    pattern = probe.options.pattern
    entries = [e for e in probe.tree.entries if not pattern or glob_matcher(pattern)(e.name)]
    if any(entry.kind != OTHER or entry.name.endswith(".tar") for entry in entries):
        return []
    return sorted(os.path.join(probe.tree.name, e.name) for e in entries if e.name.lower().endswith(".parquet"))


def _evidence(probe: SourceProbe) -> str | None:
    if not _files(probe):
        return None
    return "the source starts as Parquet does" if probe.files else "the folder holds Parquet files and no images"


def _open(probe: SourceProbe) -> Source:
    from packfmt.sources.tables.parquet import ParquetReader

    paths, options = _files(probe), probe.options
    root = os.path.commonpath(paths)
    splits = sorted({split for path in paths for split in _SPLIT.findall(os.path.relpath(path, root).lower())[-1:]})
    if len(splits) > 1 and not probe.files:
        raise PackError(
            f"{quoted(probe.tree.name)} holds the splits {some_of(splits)}. Pack each on its own, as with "
            f"--pattern '*{splits[-1]}*' or a glob such as 'data/{splits[-1]}-*.parquet'."
        )
    reader = ParquetReader(paths, finds_media=options.kind != "table", is_glance=probe.is_dry_run)
    if len(splits) > 1:
        reader.notes.append(f"These files hold the splits {some_of(splits)}, which become one pack.")
    own = TABLE_OPTIONS if probe.files else (*TABLE_OPTIONS, "pattern")
    if reader.media:
        options.refuse_all_but((*own, *IMAGE_OPTIONS, *VIDEO_OPTIONS), "Parquet files")
        return ImageTableSource(probe, paths, reader)
    options.refuse_all_but(own, "a Parquet table without images")
    return TableSource(probe, paths, reader)


LAYOUT = Layout("Parquet", _evidence, (*TABLE_OPTIONS, "pattern", *IMAGE_OPTIONS, *VIDEO_OPTIONS), _open)
