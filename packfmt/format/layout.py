"""Where each field of a schema is stored: in extents of its own, in rows, or in a column of the index."""

from dataclasses import dataclass
from typing import Any

from packfmt.base.arrays import NDArray
from packfmt.base.limits import MAX_VALUE_BYTES, expect, expect_list
from packfmt.base.properties import cached_property
from packfmt.fields import STR, ArrayType, Schema
from packfmt.fields.registry import field_features, field_from_json, field_to_json

# The additions to the format that this release knows. spec.md says how readers and writers treat the others.
SEEK_TABLES = "seek_tables"
ORIENTATION = "orientation"
BACKGROUND = "background"
COLUMN_GROUPS = "column_groups"

GROUP_ARRAYS = {"count": "<u4", "offset": "<u8", "size": "<u4", "raw_size": "<u4", "checksum": "<u8", "weight": "<u8"}
EXTENT_ARRAYS = {"offset": "<u8", "size": "<u4", "checksum": "<u8"}
SEEK_ARRAYS = {"seek_size": "<u4", "seek_checksum": "<u8"}
FRAME_ARRAYS = {"number": "<i8", "time": "<f8"}
DISPLAY_ARRAYS = {ORIENTATION: "u1", BACKGROUND: "<u4"}
"""How each record's image files are shown. Each is absent where all its values are 0, and else a required feature."""

Slots = dict[str, tuple[int, ArrayType]]


@dataclass(frozen=True)
class Layout:
    schema: Schema
    columns: tuple[str, ...]

    @classmethod
    def choose(cls, schema: Schema, compressed: bool) -> "Layout":
        """Keep labels and keys in the index, but no second copy of a table."""
        fields = schema.value_fields
        columns = [name for name, field in fields.items() if field.fits_in_index]
        if schema.media:
            columns = [name for name in columns if name in ("label", "key") or fields[name] != STR]
        elif compressed or not any(field.is_array for field in fields.values()):
            columns = [name for name in columns if name in ("label", "key")]
        # Otherwise all go there, which leaves the arrays at a constant stride, so that they can be mapped.
        return cls(schema, tuple(columns))

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.schema)}

    @cached_property
    def media(self) -> list[str]:
        return list(self.schema.media)

    @cached_property
    def videos(self) -> list[str]:
        return self.schema.videos

    @cached_property
    def with_frames(self) -> list[str]:
        """The fields that have several extents for each record."""
        return [*self.videos, *self.schema.series]

    @cached_property
    def in_extents(self) -> list[str]:
        return [*self.media, *self.schema.series]

    @cached_property
    def with_key_frames(self) -> list[str]:
        return [name for name, field in self.schema.media.items() if field.has_key_frames]

    @cached_property
    def seekable(self) -> list[str]:
        """The fields whose images may be JPEGs, and so may have seek tables."""
        return [name for name, field in self.schema.media.items() if field.holds_image_files]

    @cached_property
    def row_fields(self) -> list[str]:
        elsewhere = {*self.columns, *self.in_extents}
        return [name for name in self.schema if name not in elsewhere]

    @cached_property
    def heap_fields(self) -> list[str]:
        """The row fields whose values vary in size."""
        return [name for name in self.row_fields if not self.schema.value_fields[name].fixed]

    @cached_property
    def varying_count(self) -> int:
        """How many fields, media included, have values that vary in size."""
        return len(self.schema) - sum(self.schema.fixed_type(name) is not None for name in self.schema.value_fields)

    @cached_property
    def slots(self) -> Slots:
        """Each row field's offset in a row, and what lies there: its value, or the lengths of that value."""
        slots, end = {}, 0
        for name in self.row_fields:
            content = self.schema.value_fields[name].slot
            end += -end % content.dtype.itemsize
            slots[name] = (end, content)
            end += content.nbytes
        return slots

    @cached_property
    def stride(self) -> int:
        end = max((offset + content.nbytes for offset, content in self.slots.values()), default=0)
        return end + -end % max((content.dtype.itemsize for _, content in self.slots.values()), default=1)

    def array_name(self, field: str, part: str) -> str:
        return f"{self.numbers[field]}.{part}"

    def array_names(self) -> set[str]:
        """All that a footer of this release may have."""
        names = {"position", *(f"group.{part}" for part in GROUP_ARRAYS)}
        for name in self.columns:
            names |= {self.array_name(name, part) for part in ("value", "length", "null")}
        for name in self.in_extents:
            parts = (*EXTENT_ARRAYS, *self.schema[name].metadata_dtypes, *FRAME_ARRAYS, *DISPLAY_ARRAYS)
            names |= {self.array_name(name, part) for part in parts}
        return names | {self.array_name(name, part) for name in self.seekable for part in SEEK_ARRAYS}

    def to_json(self) -> list[dict[str, Any]]:
        columns = set(self.columns)
        return [
            {"name": name, **field_to_json(field), **({"column": True} if name in columns else {})}
            for name, field in self.schema.items()
        ]

    @classmethod
    def from_json(cls, entries: Any, *, is_part: bool = False) -> "Layout":
        """Raises ValueError for a description that is not valid."""
        fields = expect_list(entries, dict, "a field")
        declared = {expect(entry.get("name"), str, "a name"): field_from_json(entry) for entry in fields}
        schema = Schema(declared, is_part=is_part)
        layout = cls(schema, tuple(entry["name"] for entry in fields if entry.get("column")))
        possible_columns = {name for name, field in schema.value_fields.items() if field.fits_in_index}
        if len(schema) != len(fields) or not possible_columns.issuperset(layout.columns):
            raise ValueError("the fields repeat a name, or put one in a column that cannot hold it")
        if layout.stride > MAX_VALUE_BYTES:
            raise ValueError("a row is larger than 2 GiB")
        return layout


def slot_view(rows: NDArray, slot: tuple[int, ArrayType]) -> NDArray:
    """One field's slot in every row of a uint8 [N, stride] array, without a copy."""
    offset, content = slot
    values = rows[:, offset : offset + content.nbytes].view(content.dtype)
    return values.reshape(len(rows), *content.shape)


def unknown_features(features: tuple[str, ...]) -> list[str]:
    known = {SEEK_TABLES, ORIENTATION, BACKGROUND, COLUMN_GROUPS, *field_features()}
    return [name for name in features if name not in known]
