"""Checked views of a pack's index, or of one shard's footer: where everything lies."""

from collections.abc import Callable
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, expand_ranges, flattened, objects, offsets_of, pieces
from packfmt.base.errors import CorruptError
from packfmt.base.limits import MAX_FRAMES, MAX_GROUP_ROWS
from packfmt.core.extents import cut
from packfmt.fields import STR, Column
from packfmt.fields.text import decode_texts
from packfmt.format.damage import RecordDamage, damaged_file, damaged_record
from packfmt.format.layout import (
    DISPLAY_ARRAYS,
    EXTENT_ARRAYS,
    FRAME_ARRAYS,
    GROUP_ARRAYS,
    ORIENTATION,
    SEEK_ARRAYS,
    SEEK_TABLES,
)
from packfmt.format.manifest import Contents
from packfmt.format.records import Needed
from packfmt.format.table import Table

# No real record is this heavy, and sums of weights below it cannot overflow.
_MAX_GROUP_WEIGHT = 1 << 44
_IMAGE_ARRAYS = EXTENT_ARRAYS | SEEK_ARRAYS | FRAME_ARRAYS


def starts_a_run(lowest: NDArray, highest: NDArray) -> NDArray:
    """For each shard, from its extreme positions. An append starts a new shard, at higher positions."""
    return np.append(True, np.maximum.accumulate(highest)[:-1] < np.minimum.accumulate(lowest[::-1])[::-1][1:])


class Index:
    """`location` and `table_name` serve only to word errors."""

    def __init__(self, location: str, contents: Contents, table: Table, table_name: str, first_record: int = 0) -> None:
        self.location, self.contents, self.layout = location, contents, contents.layout
        self.digest = table.digest
        self.table_name = table_name
        self.first_record = first_record
        self.shard_offsets = offsets_of(np.array([shard.records for shard in contents.shards], np.int64))
        self.shard_sizes = np.array([shard.size for shard in contents.shards], np.int64)
        self.shard_addresses = offsets_of(self.shard_sizes)
        self.count = int(self.shard_offsets[-1])
        self.table = table
        self._derived: dict[Any, NDArray] = {}
        self.group_offsets = self._read_group_offsets()
        self.keys_from: Index | None = None
        """Another column group, if that has the records' keys."""

    def shards_of(self, records: NDArray) -> NDArray:
        return self.shard_offsets.searchsorted(records, "right") - 1

    def groups_of(self, records: NDArray) -> NDArray:
        return self.group_offsets.searchsorted(records, "right") - 1

    def group_array(self, part: str) -> NDArray:
        return self._array("group." + part, GROUP_ARRAYS[part], len(self.group_offsets) - 1)

    def group_weights(self) -> NDArray:
        """The bytes of each group's images, uncompressed rows and column values."""
        return self.group_array("weight").clip(0, _MAX_GROUP_WEIGHT).astype(np.int64)

    def group_memory(self) -> NDArray:
        """About what each group's records take once they are read, with a Python object for each value that varies."""
        memory: NDArray = self.group_weights() + np.diff(self.group_offsets) * (16 + 120 * self.layout.varying_count)
        return memory

    def extent_array(self, field: str, part: str) -> NDArray:
        """A value for each image of a media field: each record's image, or each frame of its video."""
        count = int(self.frame_offsets(field)[-1]) if field in self.layout.with_frames else self.count
        return self._array(self.layout.array_name(field, part), _IMAGE_ARRAYS[part], count)

    def has_seek_tables(self, field: str) -> bool:
        is_named = SEEK_TABLES in self.contents.ignorable_features and field in self.layout.seekable
        return is_named and self.layout.array_name(field, "seek_size") in self.table

    def seek_extents(self, field: str, images: NDArray) -> tuple[NDArray, ...]:
        """The offsets, sizes and checksums of some images' seek tables. An image that has none gets the size 0."""
        offsets, sizes, *own = (self.extent_array(field, part)[images] for part in ("offset", "size", *SEEK_ARRAYS))
        return offsets + sizes, *own

    def frame_offsets(self, field: str) -> NDArray:
        """Between the extents of the records."""

        def offsets() -> NDArray:
            return offsets_of(-(-self.media_array(field, "frames") // self.frames_in_an_extent(field)))

        return self._remember((field, "offsets"), offsets)

    def frames_in_an_extent(self, field: str) -> NDArray:
        """For each record."""
        if field in self.layout.schema.series:
            return self.media_array(field, "block")
        return np.broadcast_to(1, self.count)

    def images_of(self, field: str, records: NDArray, frames: NDArray | None = None) -> tuple[NDArray, NDArray]:
        """The numbers of the records' images end to end, and their offsets.

        `frames` has an array for each record. With key frames or blocks, this gives all that those frames need.
        """
        if field not in self.layout.with_frames:
            return records, np.arange(len(records) + 1)
        firsts = self.frame_offsets(field)[records]
        if frames is None:
            counts = self.frame_offsets(field)[records + 1] - firsts
            return expand_ranges(firsts, counts), offsets_of(counts)
        parts = self.layout.schema[field].metadata_dtypes.keys() & {"gop", "block"}
        if needed := Needed.of(frames, {part: self.media_array(field, part)[records] for part in parts}):
            numbers, counts = needed.numbers, np.diff(needed.offsets)
        else:
            numbers, counts = flattened(frames)
        return np.repeat(firsts, counts) + numbers, offsets_of(counts)

    def shards_of_images(self, field: str, images: NDArray) -> NDArray:
        offsets = self.shard_offsets
        if field in self.layout.with_frames:
            offsets = self.frame_offsets(field)[offsets]
        return offsets.searchsorted(images, "right") - 1

    def media_array(self, field: str, part: str) -> NDArray:
        """A value for each record of a media field, such as its width."""
        return self._remember((field, part), lambda: self._read_media_array(field, part))

    def display_parts(self, field: str) -> list[str]:
        """Those of DISPLAY_ARRAYS that any record of a media field needs."""
        named = [part for part in DISPLAY_ARRAYS if part in self.contents.required_features]
        return [part for part in named if self.layout.array_name(field, part) in self.table]

    def positions(self, records: NDArray) -> NDArray:
        if "position" in self.table:
            return self._array("position", "<i8", self.count)[records]
        return records + self.first_record

    def run_offsets(self) -> NDArray:
        """Where the stretches that were shuffled apart meet. Shards that follow the source's order are one stretch."""
        runs, has_positions = self.contents.mixed_runs, "position" in self.table
        if runs == 1 or not (runs or has_positions) or not self.count:
            return np.array([0, self.count])
        firsts = np.unique(self.shard_offsets)[:-1]
        positions = self._array("position", "<i8", self.count) if has_positions else np.arange(self.count)
        is_start = starts_a_run(np.minimum.reduceat(positions, firsts), np.maximum.reduceat(positions, firsts))
        if not runs:
            is_shuffled = np.logical_or.reduceat(np.append(False, positions[1:] < positions[:-1]), firsts)
            is_start[1:] &= is_shuffled[1:] | is_shuffled[:-1]
        return np.append(firsts[is_start], self.count)

    def next_position(self) -> int:
        """The first position that no record of the source had."""
        last = self._array("position", "<i8", self.count).max(initial=-1) if "position" in self.table else -1
        skipped = [entry["position"] + 1 for entry in self.contents.report.get("skipped", [])]
        return max([int(last) + 1, self.count, *skipped])

    def column(self, field: str, records: NDArray) -> Column:
        """A field that lies in the index."""
        name, null_name = self.layout.array_name(field, "value"), self.layout.array_name(field, "null")
        nulls = self._array(null_name, np.uint8, self.count)[records] != 0 if null_name in self.table else None
        if fixed := self.layout.schema.value_fields[field].fixed:
            return Column(self._array(name, fixed.dtype, self.count)[records], nulls)
        lengths = self._array(self.layout.array_name(field, "length"), "<u4", self.count)
        offsets = self._remember((field, "offsets"), lambda: offsets_of(lengths))
        texts, starts = self._array(name, np.uint8, int(offsets[-1])).data, offsets[records]
        return Column(objects(decode_texts(cut(texts, starts, offsets[records + 1] - starts)), len(records)), nulls)

    def frame_metadata(self, field: str, part: str, records: NDArray) -> NDArray:
        """For each record, an array of its frames' source numbers or times."""
        images, offsets = self.images_of(field, records)
        return objects(pieces(self.extent_array(field, part)[images], offsets), len(records))

    def frame_times(self, field: str, records: NDArray) -> NDArray:
        """As `frame_metadata` gives them, but not copied, since a video may be hours long."""
        times, offsets = self.extent_array(field, "time"), self.frame_offsets(field)
        return objects(map(times.__getitem__, map(slice, offsets[records], offsets[records + 1])), len(records))

    def key_of(self, record: int) -> str | None:
        """A record's key, if the index has it."""
        if self.keys_from:
            return self.keys_from.key_of(record)
        try:
            has_keys = "key" in self.layout.columns and self.layout.schema["key"] == STR
            return str(self.column("key", np.array([record])).values[0]) if has_keys else None
        except CorruptError:
            return None

    def record_error(self, record: int, cause: object) -> RecordDamage:
        shard = self.contents.shards[int(self.shards_of(np.array([record]))[0])]
        return damaged_record(self.location, shard.name, self.first_record + record, self.key_of(record), cause)

    def _read_media_array(self, field: str, part: str) -> NDArray:
        if part in DISPLAY_ARRAYS:
            return self._read_display_array(field, part)
        dtype = self.layout.schema[field].metadata_dtypes[part]
        values = self._array(self.layout.array_name(field, part), dtype, self.count)
        if part != "fps" and len(values) and not self._is_possible(field, part, values):
            raise self._damage(f"the {part} of {field!r} is impossible or past the limit")
        return values

    def _is_possible(self, field: str, part: str, values: NDArray) -> bool:
        if values.min() < 1:
            return False
        clock = self.layout.schema.clock
        if part == "frames" and clock and clock != field and self.layout.schema[field].per_frame:
            return np.array_equal(values, self.media_array(clock, part))
        if part not in ("height", "width"):
            return bool(part != "frames" or values.max() <= MAX_FRAMES)
        if raw := self.layout.schema.media[field].raw:
            return bool((values == (raw[0] if part == "height" else raw[1])).all())
        other_side = self._array(
            self.layout.array_name(field, "width" if part == "height" else "height"), "<i4", self.count
        )
        return not (values.astype(np.int64) * other_side > self.layout.schema.media[field].max_pixels).any()

    def _read_display_array(self, field: str, part: str) -> NDArray:
        if part not in self.display_parts(field):
            return np.zeros(self.count, DISPLAY_ARRAYS[part])
        values = self._array(self.layout.array_name(field, part), DISPLAY_ARRAYS[part], self.count)
        holds_files = not self.layout.schema.media[field].raw and field not in self.layout.with_key_frames
        if not holds_files or (part == ORIENTATION and values.max(initial=0) > 8):
            raise self._damage(f"the {part} of {field!r} is impossible")
        return values

    def _read_group_offsets(self) -> NDArray:
        counts = self._array("group.count", "<u4", None)
        offsets = offsets_of(counts)
        in_range = not len(counts) or (counts.min() >= 1 and counts.max() <= MAX_GROUP_ROWS)
        if (
            not in_range
            or offsets[-1] != self.count
            or (offsets[offsets.searchsorted(self.shard_offsets)] != self.shard_offsets).any()
        ):
            raise self._damage("its groups do not add up to the records of the shards")
        return offsets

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
        return damaged_file(self.location, self.table_name, cause)
