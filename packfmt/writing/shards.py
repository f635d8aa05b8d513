"""Writing records into shards."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from packfmt.base.arrays import NDArray, edges_of, objects
from packfmt.base.errors import PackError
from packfmt.base.text import KIB
from packfmt.format.frames import frame_sizes
from packfmt.format.layout import EXTENT_ARRAYS, FRAME_ARRAYS, GROUP_ARRAYS, media_parts
from packfmt.format.limits import MAX_GROUP_ROWS, MAX_VALUE_BYTES
from packfmt.format.manifest import Contents, Shard
from packfmt.format.records import POSITION, Key, Records
from packfmt.format.rows import ROW_BYTES, compress_group, encode_rows, encode_texts, join_group, lengths_of
from packfmt.format.schema import Video
from packfmt.format.table import SHARD_MAGIC, header, write_table
from packfmt.storage.durable import TEMPORARY, NewFile

# A group is read whole for any one of its rows, and should lie near the media of those rows.
_GROUP_ROW_BYTES = 64 * KIB
_GROUP_BYTES = 256 * KIB
_ALL_BYTES: Key = ("", "all_bytes")


class ShardWriter:
    """Adds shards to `contents`. Their bytes depend on the records alone, not on how these were batched."""

    def __init__(
        self, folder: str, contents: Contents, shard_size: int, on_seal: Callable[[Contents], None] | None = None
    ) -> None:
        self.contents = contents
        self._folder, self._shard_size, self._on_seal = folder, shard_size, on_seal
        self._layout = contents.layout
        self._first_record = contents.records
        self._unfinished_group: list[Records] = []
        self._file: NewFile | None = None
        self._count = 0
        self._numbers: dict[str, list[int]] = defaultdict(list)
        self._arrays: dict[str, list[NDArray]] = defaultdict(list)
        self._nullable: set[str] = set()

    def add(self, records: Records) -> None:
        if len(records):
            self._write(Records.concat([*self._unfinished_group, self._encode(records)]), final=False)

    def finish(self) -> Contents:
        if self._unfinished_group:
            self._write(self._unfinished_group[0], final=True)
        if self._file:
            self._seal(self._file)
        return self.contents

    def discard(self) -> None:
        """Drop the shard that is not sealed yet."""
        if self._file:
            self._file.discard()
            self._file = None

    def _encode(self, records: Records) -> Records:
        layout, in_rows = self._layout, set(self._layout.row_fields)
        arrays = {key: a for key, a in records.unpacked().arrays.items() if key[1] != "value" or key[0] not in in_rows}
        arrays |= encode_rows(layout, records)
        if arrays[ROW_BYTES].max() > MAX_VALUE_BYTES:
            raise PackError("A record's fields, media apart, take more than the limit of 2 GiB. Split the record.")
        sizes = arrays[_ALL_BYTES] = arrays[ROW_BYTES].copy()
        for name in layout.columns:
            if layout.schema[name] is str:
                arrays[name, "value"] = objects(encode_texts(arrays[name, "value"]))
                sizes += lengths_of(arrays[name, "value"])
            else:
                sizes += arrays[name, "value"].itemsize
        for name in layout.media:
            values = arrays[name, "value"]
            is_video = isinstance(layout.schema[name], Video)
            sizes += [frame_sizes(frames).sum() for frames in values] if is_video else lengths_of(values)
        return Records(len(records), arrays)

    def _write(self, encoded: Records, final: bool) -> None:
        row_edges, all_edges = edges_of(encoded[ROW_BYTES]), edges_of(encoded[_ALL_BYTES])
        start = noted = 0
        while start < len(encoded):
            stop = min(
                start + MAX_GROUP_ROWS,
                int(row_edges.searchsorted(row_edges[start] + _GROUP_ROW_BYTES)),
                int(all_edges.searchsorted(all_edges[start] + min(_GROUP_BYTES, self._shard_size))),
            )
            if stop > len(encoded):
                if not final:
                    break
                stop = len(encoded)
            file = self._file or self._start_shard()
            self._write_group(file, encoded, start, stop)
            self._numbers["group.weight"].append(int(all_edges[stop] - all_edges[start]))
            start = stop
            if self._size_so_far(file) >= self._shard_size:
                self._note_columns(encoded.slice(noted, start))
                noted = start
                self._seal(file)
        self._note_columns(encoded.slice(noted, start))
        self._unfinished_group = [encoded.take(np.arange(start, len(encoded)))] if start < len(encoded) else []

    def _size_so_far(self, file: NewFile) -> int:
        """Columns are counted at 8 bytes a value, since they are written last."""
        return file.size + 8 * len(self._layout.columns) * self._count

    def _start_shard(self) -> NewFile:
        self._file = NewFile(os.path.join(self._folder, "shard" + TEMPORARY))
        self._file.write(header(SHARD_MAGIC))
        self._count = 0
        return self._file

    def _write_group(self, file: NewFile, encoded: Records, start: int, stop: int) -> None:
        layout = self._layout
        media = [(layout.numbers[n], encoded[n, "value"], isinstance(layout.schema[n], Video)) for n in layout.media]
        for record in range(start, stop) if media else ():
            for number, values, is_video in media:
                for data in values[record] if is_video else (values[record],):
                    self._write_extent(file, number, data)
        raw = join_group(layout, encoded, start, stop)
        self._write_extent(file, "group", compress_group(raw) if self.contents.compress == "zstd" else raw)
        self._numbers["group.count"].append(stop - start)
        self._numbers["group.raw_size"].append(len(raw))
        self._count += stop - start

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
        self._nullable.update(key[0] for key, flags in records.arrays.items() if key[1] == "null" and flags.any())
        self._arrays["position"].append(records[POSITION].astype("<i8"))

        def note(name: str, part: str, values: NDArray) -> None:
            self._arrays[layout.array_name(name, part)].append(values)

        for name in layout.columns:
            values = records[name, "value"]
            if layout.schema[name] is str:
                note(name, "length", lengths_of(values).astype("<u4"))
                values = np.frombuffer(b"".join(values), np.uint8)
            note(name, "value", values.copy())
            note(name, "null", records.arrays.get((name, "null"), np.zeros(len(records), bool)).copy())
        for name in layout.media:
            for part, dtype in media_parts(layout.schema[name]).items():
                note(name, part, records[name, part].astype(dtype))
            for part, dtype in FRAME_ARRAYS.items() if isinstance(layout.schema[name], Video) else ():
                note(name, part, np.concatenate(records[name, part].tolist()).astype(dtype))

    def _seal(self, file: NewFile) -> None:
        dtypes = GROUP_ARRAYS | EXTENT_ARRAYS
        arrays = {name: [np.array(values, dtypes[name.split(".")[1]])] for name, values in self._numbers.items()}
        arrays |= {name: parts for name, parts in self._arrays.items() if not self._can_be_left_out(name, parts)}
        number = len(self.contents.shards)
        nullable = tuple(name for name in self._layout.schema if name in self._nullable)
        alone = Contents(self._layout, (), self.contents.classes, nullable, 0, self.contents.compress)
        facts = {**alone.to_json(), "records": self._count, "number": number, "first_record": self._first_record}
        del facts["shards"], facts["report"], facts["mixed_runs"]
        digest = write_table(file, SHARD_MAGIC, sorted(arrays.items()), facts)
        shard = Shard(number, digest, file.size, self._count)
        file.seal(os.path.join(self._folder, shard.name))
        self._nullable.update(self.contents.nullable)
        nullable = tuple(name for name in self._layout.schema if name in self._nullable)
        self.contents = replace(self.contents, shards=(*self.contents.shards, shard), nullable=nullable)
        self._first_record += self._count
        self._file = None
        for collected in (self._numbers, self._arrays, self._nullable):
            collected.clear()
        if self._on_seal:
            self._on_seal(self.contents)

    def _can_be_left_out(self, name: str, parts: list[NDArray]) -> bool:
        if name == "position":
            return np.array_equal(np.concatenate(parts), self._first_record + np.arange(self._count))
        return name.endswith(".null") and not any(part.any() for part in parts)
