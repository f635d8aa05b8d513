"""Writing records into shards, and the index of those."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from packfmt import core
from packfmt.base.arrays import NDArray, lengths_of, objects, offsets_of
from packfmt.base.errors import PackError
from packfmt.base.limits import MAX_GROUP_ROWS, MAX_VALUE_BYTES
from packfmt.base.progress import Progress
from packfmt.base.text import KIB, quoted, some_of
from packfmt.fields import STR
from packfmt.fields.text import encode_texts
from packfmt.format.damage import damaged_file
from packfmt.format.layout import (
    DISPLAY_ARRAYS,
    EXTENT_ARRAYS,
    FRAME_ARRAYS,
    GROUP_ARRAYS,
    SEEK_ARRAYS,
    SEEK_TABLES,
    unknown_features,
)
from packfmt.format.manifest import Contents, Manifest, Shard
from packfmt.format.records import Media, Records, stored_size
from packfmt.format.rows import EncodedRows, compress_group
from packfmt.format.table import INDEX_MAGIC, SHARD_MAGIC, header, write_table
from packfmt.reading.groups import read_footer
from packfmt.storage.durable import TEMPORARY, NewFile
from packfmt.storage.local import LocalStorage

# A group is read whole for any one of its rows, and should lie near the media of those rows.
_GROUP_ROW_BYTES = 64 * KIB
_GROUP_BYTES = 256 * KIB


def writable(contents: Contents, location: str, progress: Progress) -> Contents:
    """Without the ignorable features that this release does not know, since it cannot write their data."""
    if unknown := unknown_features(contents.ignorable_features):
        progress.note(
            f"{quoted(location)} has {some_of(unknown)}, which this packfmt does not know and leaves out. "
            "No record is affected. Upgrade packfmt to keep it."
        )
    return replace(contents, ignorable_features=tuple(n for n in contents.ignorable_features if n not in unknown))


class ShardWriter:
    """Adds shards to `contents`. Their bytes depend on the records alone, not on how these were batched."""

    def __init__(
        self,
        folder: str,
        contents: Contents,
        shard_size: int,
        on_seal: Callable[[Contents], None] | None = None,
        *,
        sync: bool = True,
    ) -> None:
        self.contents = contents
        self._folder, self._shard_size, self._on_seal, self._sync = folder, shard_size, on_seal, sync
        self._layout = contents.layout
        self._unfinished_group: list[Records] = []
        self._file: NewFile | None = None
        self._count = 0
        self._numbers: dict[str, list[int]] = defaultdict(list)
        self._arrays: dict[str, list[NDArray]] = defaultdict(list)
        self._nullable: set[str] = set()

    def add(self, records: Records) -> None:
        if len(records):
            self._write(Records.concat([*self._unfinished_group, records]), final=False)

    def finish(self) -> Contents:
        if self._unfinished_group:
            self._write(self._unfinished_group[0], final=True)
        if self._file:
            self._seal(self._file)
        return self.contents

    def close(self) -> None:
        """Drop the shard that is not sealed yet."""
        if self._file:
            self._file.close()
            self._file = None

    def _bytes_beside_rows(self, records: Records) -> NDArray:
        sizes = np.zeros(len(records), np.int64)
        for name in self._layout.columns:
            values = records.column(name).values
            sizes += lengths_of(objects(encode_texts(values))) if values.dtype == object else values.itemsize
        for media in records.media.values():
            sizes += np.fromiter(map(stored_size, media.images), np.int64, len(records))
        return sizes

    def _write(self, records: Records, final: bool) -> None:
        rows = EncodedRows(self._layout, records)
        if rows.sizes.max() > MAX_VALUE_BYTES:
            raise PackError("A record's fields, media apart, take more than the limit of 2 GiB. Split the record.")
        row_offsets, all_offsets = offsets_of(rows.sizes), offsets_of(rows.sizes + self._bytes_beside_rows(records))
        start = noted = 0
        while start < len(records):
            stop = min(
                start + MAX_GROUP_ROWS,
                int(row_offsets.searchsorted(row_offsets[start] + _GROUP_ROW_BYTES)),
                int(all_offsets.searchsorted(all_offsets[start] + min(_GROUP_BYTES, self._shard_size))),
            )
            if stop > len(records) and not final:
                break
            stop = min(stop, len(records))
            file = self._file or self._start_shard()
            self._write_group(file, records, rows, start, stop)
            self._numbers["group.weight"].append(int(all_offsets[stop] - all_offsets[start]))
            start = stop
            column_bytes = 8 * len(self._layout.columns) * self._count  # a guess, since they are written last
            if file.size + column_bytes >= self._shard_size:
                self._note_columns(records.slice(noted, start))
                noted = start
                self._seal(file)
        self._note_columns(records.slice(noted, start))
        self._unfinished_group = [records.take(np.arange(start, len(records)))] if start < len(records) else []

    def _start_shard(self) -> NewFile:
        self._file = NewFile(os.path.join(self._folder, "shard" + TEMPORARY))
        self._file.write(header(SHARD_MAGIC))
        self._count = 0
        return self._file

    def _write_group(self, file: NewFile, records: Records, rows: EncodedRows, start: int, stop: int) -> None:
        for record, name in product(range(start, stop), self._layout.in_extents):
            self._write_images(file, name, records.media[name], record)
        raw = rows.group(start, stop)
        self._write_extent(file, "group", compress_group(raw) if self.contents.compress == "zstd" else raw)
        self._numbers["group.count"].append(stop - start)
        self._numbers["group.raw_size"].append(len(raw))
        self._count += stop - start

    def _write_images(self, file: NewFile, name: str, media: Media, record: int) -> None:
        """An image that comes without a seek table gets one here."""
        number, is_seekable = self._layout.numbers[name], name in self._layout.seekable
        tables = iter(media.seek_tables[record] if is_seekable and media.seek_tables is not None else ())
        for data in media.images[record]:
            self._write_extent(file, number, data)
            if is_seekable:
                table = next(tables, b"") or core.seek_table(data) or b""
                self._numbers[f"{number}.seek_size"].append(len(table))
                self._numbers[f"{number}.seek_checksum"].append(xxh3_64_intdigest(table, file.size) if table else 0)
                file.write(table)

    def _write_extent(self, file: NewFile, owner: int | str, data: Any) -> None:
        self._numbers[f"{owner}.offset"].append(file.size)
        self._numbers[f"{owner}.size"].append(len(data))
        self._numbers[f"{owner}.checksum"].append(xxh3_64_intdigest(data, seed=file.size))
        file.write(data)

    def _note_columns(self, records: Records) -> None:
        """Keep what the footer needs of records that have been written."""
        if not len(records):
            return
        layout = self._layout
        self._nullable.update(
            n for n, column in records.columns.items() if column.nulls is not None and column.nulls.any()
        )
        self._arrays["position"].append(records.placed().astype("<i8"))

        def note(name: str, part: str, values: NDArray) -> None:
            self._arrays[layout.array_name(name, part)].append(values)

        for name in layout.columns:
            column = records.column(name)
            values = column.values
            if layout.schema[name] == STR:
                texts = objects(encode_texts(values))
                note(name, "length", lengths_of(texts).astype("<u4"))
                values = np.frombuffer(b"".join(texts), np.uint8)
            note(name, "value", values.copy())
            note(name, "null", np.zeros(len(records), bool) if column.nulls is None else column.nulls.copy())
        for name in layout.in_extents:
            metadata = records.media[name].metadata
            for part, dtype in layout.schema[name].metadata_dtypes.items():
                note(name, part, metadata[part].astype(dtype))
            for part, dtype in DISPLAY_ARRAYS.items():
                note(name, part, metadata[part].astype(dtype) if part in metadata else np.zeros(len(records), dtype))
        for name in layout.videos:
            for part, dtype in FRAME_ARRAYS.items():
                note(name, part, np.concatenate(records.media[name].metadata[part].tolist()).astype(dtype))

    def _seal(self, file: NewFile) -> None:
        self._name_seek_tables()
        dtypes = GROUP_ARRAYS | EXTENT_ARRAYS | SEEK_ARRAYS
        arrays = {name: [np.array(values, dtypes[name.split(".")[1]])] for name, values in self._numbers.items()}
        arrays |= {name: parts for name, parts in self._arrays.items() if not self._can_be_left_out(name, parts)}
        used = {name.partition(".")[2] for name in arrays} & DISPLAY_ARRAYS.keys()
        features = tuple(sorted({*self.contents.required_features, *used}))
        self.contents = replace(self.contents, required_features=features)
        number, first_record = len(self.contents.shards), self.contents.records
        nullable = tuple(name for name in self._layout.schema if name in self._nullable)
        alone = replace(self.contents, shards=(), nullable=nullable)
        metadata = {**alone.to_json(), "records": self._count, "number": number, "first_record": first_record}
        del metadata["shards"], metadata["report"], metadata["mixed_runs"]
        digest = write_table(file, SHARD_MAGIC, sorted(arrays.items()), metadata)
        shard = Shard(number, digest, file.size, self._count)
        # The pack may have it already.
        file.seal(os.path.join(self._folder, shard.name), keep_equal=True, sync=self._sync)
        self._nullable.update(self.contents.nullable)
        nullable = tuple(name for name in self._layout.schema if name in self._nullable)
        self.contents = replace(self.contents, shards=(*self.contents.shards, shard), nullable=nullable)
        self._file = None
        for collected in (self._numbers, self._arrays, self._nullable):
            collected.clear()
        if self._on_seal:
            self._on_seal(self.contents)

    def _name_seek_tables(self) -> None:
        """A shard with no table has neither the arrays nor the feature."""
        for name in self._layout.seekable:
            if not any(self._numbers[self._layout.array_name(name, "seek_size")]):
                for part in SEEK_ARRAYS:
                    self._numbers.pop(self._layout.array_name(name, part), None)
            elif SEEK_TABLES not in self.contents.ignorable_features:
                features = (*self.contents.ignorable_features, SEEK_TABLES)
                self.contents = replace(self.contents, ignorable_features=features)

    def _can_be_left_out(self, name: str, parts: list[NDArray]) -> bool:
        if name == "position":
            return np.array_equal(np.concatenate(parts), self.contents.records + np.arange(self._count))
        return name.partition(".")[2] in ("null", *DISPLAY_ARRAYS) and not any(part.any() for part in parts)


def write_index(folder: str, contents: Contents, *, sync: bool = True) -> Manifest:
    """The arrays of every shard's footer, joined, so that opening a pack reads one file."""
    footers = [read_footer(LocalStorage(folder), shard) for shard in contents.shards]

    def joined(name: str) -> Iterator[NDArray]:
        field, _, part = name.partition(".")
        first = 0
        for shard, footer in zip(contents.shards, footers, strict=True):
            if name == "position" and name not in footer:
                yield np.arange(first, first + shard.records, dtype="<i8")
            elif name.endswith(".null") and name not in footer:
                yield np.zeros(shard.records, np.uint8)
            elif part in DISPLAY_ARRAYS and name not in footer:
                yield np.zeros(shard.records, DISPLAY_ARRAYS[part])
            elif part in SEEK_ARRAYS and name not in footer:
                yield np.zeros(len(footer.array(f"{field}.size", "<u4", check=False)), SEEK_ARRAYS[part])
            else:
                try:
                    yield footer.array(name, np.uint8)
                except ValueError as error:
                    raise damaged_file(folder, shard.name, error) from error
            first += shard.records

    # Shards that are appended to may have arrays of a feature that this release does not know.
    names = sorted({name for footer in footers for name in footer.metadata["arrays"]} & contents.layout.array_names())
    with closing(NewFile(os.path.join(folder, "index" + TEMPORARY))) as file:
        file.write(header(INDEX_MAGIC))
        digest = write_table(file, INDEX_MAGIC, ((name, joined(name)) for name in names), contents.to_json())
        manifest = Manifest(contents, digest)
        # A running reader holds its lock on the file itself, so an equal index must not be replaced.
        file.seal(os.path.join(folder, manifest.index_name), keep_equal=True, sync=sync)
    return manifest
