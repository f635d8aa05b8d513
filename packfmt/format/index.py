"""One pack on disk, open for reading: its manifest, and checked views of its index."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, edges_of, expand_ranges, objects, pieces
from packfmt.base.errors import CorruptError, file_errors
from packfmt.format.layout import EXTENT_ARRAYS, FRAME_ARRAYS, GROUP_ARRAYS, SIZE_PARTS, media_parts
from packfmt.format.limits import MAX_FRAMES, MAX_GROUP_ROWS, MAX_PIXELS
from packfmt.format.manifest import Contents, Manifest, damaged_file, read_manifest
from packfmt.format.rows import decode_texts
from packfmt.format.schema import Video, fixed_array, raw_size
from packfmt.format.table import INDEX_MAGIC, Table
from packfmt.storage.durable import try_lock
from packfmt.storage.files import open_regular, with_retries
from packfmt.storage.mapping import map_file
from packfmt.storage.paths import local_path

# No real record is this heavy, and sums of weights below it cannot overflow.
_MAX_GROUP_WEIGHT = 1 << 44


class Store:
    """Holds no descriptor, so it is safe across fork and threads. It pickles as its path and manifest."""

    def __init__(self, folder: str, contents: Contents, table: Table, table_name: str, first_record: int = 0) -> None:
        self.folder, self.contents, self.layout = folder, contents, contents.layout
        self.digest = table.digest
        self.table_name = table_name
        self.first_record = first_record
        self.shard_edges = edges_of(np.array([shard.records for shard in contents.shards], np.int64))
        self.shard_sizes = np.array([shard.size for shard in contents.shards], np.int64)
        self.shard_addresses = edges_of(self.shard_sizes)
        self.count = int(self.shard_edges[-1])
        self.table = table
        self._derived: dict[Any, NDArray] = {}
        self.group_edges = self._read_group_edges()

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Store":
        folder = local_path(path)
        manifest = read_manifest(folder)
        try:
            return cls.at(folder, manifest)
        except CorruptError:
            return cls.at(folder, read_manifest(folder))  # a build may have replaced the pack in between

    @classmethod
    def at(cls, folder: str, manifest: Manifest) -> "Store":
        name = manifest.index_name
        with file_errors(os.path.join(folder, name)):
            try:
                fd = with_retries(lambda: open_regular(os.path.join(folder, name)))
            except FileNotFoundError:
                raise damaged_file(folder, name, "it is missing") from None
            try:
                # The lock lasts as long as the mapping, and tells a build to leave these files in place.
                if not try_lock(fd, shared=True) or not os.fstat(fd).st_nlink:
                    raise damaged_file(folder, name, "it has just been removed")
                data = map_file(fd)
            finally:
                os.close(fd)
        try:
            table = Table(data, INDEX_MAGIC)
        except ValueError as error:
            raise damaged_file(folder, name, error) from error
        if table.digest != manifest.index_digest:
            raise damaged_file(folder, name, "it belongs to another pack")
        return cls(folder, manifest.contents, table, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store.at, (self.folder, Manifest(self.contents, self.digest))

    def shard_path(self, shard: int) -> str:
        return os.path.join(self.folder, self.contents.shards[shard].name)

    def shards_of(self, records: NDArray) -> NDArray:
        return self.shard_edges.searchsorted(records, "right") - 1

    def groups_of(self, records: NDArray) -> NDArray:
        return self.group_edges.searchsorted(records, "right") - 1

    def group_array(self, part: str) -> NDArray:
        return self._array("group." + part, GROUP_ARRAYS[part], len(self.group_edges) - 1)

    def group_weights(self) -> NDArray:
        """The bytes of each group's pictures, uncompressed rows and column values."""
        return self.group_array("weight").clip(0, _MAX_GROUP_WEIGHT).astype(np.int64)

    def group_memory(self) -> NDArray:
        """About what each group's records take once they are read, with a Python object for each value that varies."""
        varying = sum(not fixed_array(field) for field in self.layout.schema.values())
        memory: NDArray = self.group_weights() + np.diff(self.group_edges) * (16 + 120 * varying)
        return memory

    def extent_array(self, field: str, part: str) -> NDArray:
        """A value for each picture of a media field: each record's image, or each frame of its video."""
        count = int(self.frame_edges(field)[-1]) if isinstance(self.layout.schema[field], Video) else self.count
        return self._array(self.layout.array_name(field, part), (EXTENT_ARRAYS | FRAME_ARRAYS)[part], count)

    def frame_edges(self, field: str) -> NDArray:
        return self._remember((field, "edges"), lambda: edges_of(self.media_array(field, "frames")))

    def media_array(self, field: str, part: str) -> NDArray:
        """A fact about each record of a media field, such as its width."""
        return self._remember((field, part), lambda: self._read_media_array(field, part))

    def positions(self, records: NDArray) -> NDArray:
        if "position" in self.table:
            return self._array("position", "<i8", self.count)[records]
        return records + self.first_record

    def next_position(self) -> int:
        """The first position that no record of the source had."""
        last = self._array("position", "<i8", self.count).max(initial=-1) if "position" in self.table else -1
        skipped = [entry["position"] + 1 for entry in self.contents.report.get("skipped", [])]
        return max([int(last) + 1, self.count, *skipped])

    def column(self, field: str, records: NDArray) -> NDArray:
        """Values of a field that lies in the index."""
        name = self.layout.array_name(field, "value")
        if content := fixed_array(self.layout.schema[field]):
            return self._array(name, content.dtype, self.count)[records]
        lengths = self._array(self.layout.array_name(field, "length"), "<u4", self.count)
        edges = self._remember((field, "edges"), lambda: edges_of(lengths))
        texts = self._array(name, np.uint8, int(edges[-1])).data
        return objects(decode_texts(map(bytes, map(texts.__getitem__, map(slice, edges[records], edges[records + 1])))))

    def column_nulls(self, field: str, records: NDArray) -> NDArray | None:
        name = self.layout.array_name(field, "null")
        return self._array(name, np.uint8, self.count)[records] != 0 if name in self.table else None

    def frame_facts(self, field: str, part: str, records: NDArray) -> NDArray:
        """For each record, an array of its frames' source numbers or times."""
        counts = self.media_array(field, "frames")[records]
        values = self.extent_array(field, part)[expand_ranges(self.frame_edges(field)[records], counts)]
        return objects(pieces(values, edges_of(counts)), len(records))

    def _read_media_array(self, field: str, part: str) -> NDArray:
        kind = self.layout.schema[field]
        values = self._array(self.layout.array_name(field, part), media_parts(kind)[part], self.count)
        if part in SIZE_PARTS or part == "frames":
            sound = not len(values) or (values.min() >= 1 and (part != "frames" or values.max() <= MAX_FRAMES))
            if part in ("height", "width") and (raw := raw_size(kind)):
                sound = sound and bool((values == raw[part == "width"]).all())
            elif part in ("height", "width"):
                other = self.layout.array_name(field, "width" if part == "height" else "height")
                sound = (
                    sound and not (values.astype(np.int64) * self._array(other, "<i4", self.count) > MAX_PIXELS).any()
                )
            if not sound:
                raise self._damage(f"the {part} of {field!r} is impossible or past the limit")
        return values

    def _read_group_edges(self) -> NDArray:
        counts = self._array("group.count", "<u4", None)
        edges = edges_of(counts)
        in_range = not len(counts) or (counts.min() >= 1 and counts.max() <= MAX_GROUP_ROWS)
        if (
            not in_range
            or edges[-1] != self.count
            or (edges[edges.searchsorted(self.shard_edges)] != self.shard_edges).any()
        ):
            raise self._damage("its groups do not add up to the records of the shards")
        return edges

    def _array(self, name: str, dtype: Any, count: int | None) -> NDArray:
        if name not in self._derived:
            try:
                self._derived[name] = self.table.array(name, dtype, count) if self.count else np.zeros(0, dtype)
            except ValueError as error:
                raise self._damage(error) from error
        return self._derived[name]

    def _remember(self, key: Any, derive: Callable[[], NDArray]) -> NDArray:
        if key not in self._derived:
            self._derived[key] = derive()
        return self._derived[key]

    def _damage(self, cause: object) -> CorruptError:
        return damaged_file(self.folder, self.table_name, cause)
