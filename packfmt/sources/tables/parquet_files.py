"""Parquet files, also as Hugging Face publishes them: in shards, with images and class names."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from packfmt.base.arrays import offsets_of, pieces, stretch_offsets
from packfmt.base.errors import BadMediaError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.fields import ImageFiles, MediaField, Schema
from packfmt.format.records import Records, memory_of
from packfmt.sources.files.kinds import OTHER
from packfmt.sources.files.splits import ALL, SHARD_OF_THE_HUB, chosen_by, refuse_several, splits_of
from packfmt.sources.files.tree import glob_matcher
from packfmt.sources.inference.fields import IMAGE_OPTIONS, VIDEO_OPTIONS, record_encoder, with_options
from packfmt.sources.probe import Layout, SourceProbe
from packfmt.sources.source import Piece, Source, Step, Workspace, in_order, piece_of
from packfmt.sources.tables.source import TABLE_OPTIONS, TableReader, TableSource

_OPTIONS = (*TABLE_OPTIONS, "split", "types")


class ImageTableSource(TableSource):
    """A table whose reader gives some columns as the bytes of files. Those are checked as a folder's files are."""

    shuffled_by_default = True
    one_record_per_step = False

    def __init__(self, probe: SourceProbe, paths: Sequence[str], reader: TableReader) -> None:
        super().__init__(probe, paths, reader)
        self.schema = with_options(self.schema | {self.names[n]: f for n, f in reader.media.items()}, probe.options)
        self._media = {self.names[column]: self.schema[self.names[column]] for column in reader.media}
        self._encoder = record_encoder(self.schema, probe)
        changed = (*self._media, *self._encoder.schema.annotations)
        self._changed = Schema({name: self.schema[name] for name in changed}, is_part=True)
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
            sizes = sum(np.fromiter(map(memory_of, rows.column(name).values), np.int64) for name in self._media)
            for some in pieces(np.arange(len(rows)), stretch_offsets(offsets_of(np.asarray(sizes))[:-1] // (MIB // 2))):
                task = rows.take(some)
                yield partial(self._prepare, task, workspace.folder), task.memory()

    def _prepare(self, rows: Records, folder: str) -> Piece:
        positions = rows.placed()
        steps = [
            Step(position, self.place_of(position), partial(self._prepare_one, rows, at, folder))
            for at, position in enumerate(positions.tolist())
        ]
        piece = piece_of(self._changed, steps, self.size * len(rows) // self.count)
        sound = rows.take(positions.searchsorted(piece.records.placed()))
        piece.records.columns |= {name: column for name, column in sound.columns.items() if name not in self._changed}
        return piece

    def _prepare_one(self, rows: Records, at: int, folder: str) -> dict[str, Any]:
        columns = {name: rows.column(name) for name in self.schema}
        record = {
            name: None if one.nulls is not None and one.nulls[at] else one.values[at] for name, one in columns.items()
        }
        for name, field in self._media.items():
            has_a_path = f"{name}.path" in record and record[f"{name}.path"]
            if not record[name] and (isinstance(field, MediaField) or has_a_path):
                remedy = (
                    "save the dataset with its files embedded"
                    if has_a_path or record.get("key")
                    else "the cell is null"
                )
                raise BadMediaError(f"it holds no bytes for {name!r}; {remedy}")
            try:
                record[name] = field.validate(record[name]) if isinstance(field, ImageFiles) else record[name]
            except ValueError as error:
                raise BadMediaError(f"{name!r}: {error}") from error
        return self._encoder.aligned(record | self._encoder.encode_all(record, folder))


def _files(probe: SourceProbe) -> list[str]:
    """A folder counts if it holds Parquet files and no images."""
    if probe.files or probe.options.fields or not os.path.isdir(probe.path or ""):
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


def _check_shards(paths: Sequence[str], probe: SourceProbe) -> list[str]:
    """Of a folder from Hugging Face, which has a folder of shards for each configuration. Gives notes."""
    shards = {path: match for path in paths if (match := SHARD_OF_THE_HUB.fullmatch(os.path.basename(path)))}
    folders = sorted(set(map(os.path.dirname, shards)))
    places = {(os.path.dirname(path), match[1]) for path, match in shards.items()}
    if len(places) > len({split for _, split in places}):  # a split lies in two folders
        readings: dict[str, dict[str, str]] = {os.path.basename(folder): {"src": folder} for folder in folders}
        doubt = f"{quoted(probe.tree.name)} holds several configurations."
        raise probe.command.choice(doubt, readings | {"all of them in one pack": {"pattern": "*"}})
    counts = Counter((match[1], int(match[2])) for match in shards.values())
    return [f"The folder has {n} of {of} shards of {name!r}." for (name, of), n in counts.items() if n < of]


def _open(probe: SourceProbe) -> Source:
    from packfmt.sources.tables.parquet import ParquetReader

    paths, options = _files(probe), probe.options
    root = os.path.commonpath(list(map(os.path.dirname, map(os.path.abspath, paths))))
    splits = splits_of([os.path.relpath(path, root).replace(os.sep, "/") for path in paths])
    if options.split is None:
        refuse_several(probe.command, splits, probe.path or "")
    chosen = list(compress(paths, chosen_by(options.split or ALL, splits, probe.path or "")))
    notes = [] if probe.files or options.pattern else _check_shards(chosen, probe)
    reader = ParquetReader(chosen, sorted(set(paths) - set(chosen)), probe)
    reader.notes += notes
    own = _OPTIONS if probe.files else (*_OPTIONS, "pattern")
    if reader.media:
        options.refuse_all_but((*own, *IMAGE_OPTIONS, *VIDEO_OPTIONS), "Parquet files")
        return ImageTableSource(probe, chosen, reader)
    options.refuse_all_but(own, "a Parquet table without images")
    return TableSource(probe, chosen, reader)


LAYOUT = Layout("Parquet", _evidence, (*_OPTIONS, "pattern", *IMAGE_OPTIONS, *VIDEO_OPTIONS), _open)
