"""Where each field of a schema is stored: in extents of its own, in rows, or in a column of the index."""

from dataclasses import dataclass
from typing import Any

from packfmt.base.arrays import NDArray
from packfmt.base.limits import MAX_VALUE_BYTES, expect, expect_list
from packfmt.base.properties import cached_property
from packfmt.format.features import BACKGROUND, ORIENTATION
from packfmt.format.field_json import field_from_json, field_to_json
from packfmt.format.schema import (
    Array,
    Field,
    Schema,
    checked_schema,
    fixed_array,
    fixed_bytes,
    fixed_shape,
    is_media,
    media_kind,
    raw_size,
)

COLUMN_TYPES = (int, float, bool, str)
SIZE_PARTS = ("width", "height", "original_width", "original_height")
GROUP_ARRAYS = {"count": "<u4", "offset": "<u8", "size": "<u4", "raw_size": "<u4", "checksum": "<u8", "weight": "<u8"}
EXTENT_ARRAYS = {"offset": "<u8", "size": "<u4", "checksum": "<u8"}
SEEK_ARRAYS = {"seek_size": "<u4", "seek_checksum": "<u8"}
FRAME_ARRAYS = {"number": "<i8", "time": "<f8"}
DISPLAY_ARRAYS = {ORIENTATION: "u1", BACKGROUND: "<u4"}
"""How each record's image files are shown. Each is absent where all its values are 0, and else a required feature."""

Slots = dict[str, tuple[int, Array]]


def media_parts(field: Field) -> dict[str, str]:
    """The facts that the index keeps about each record of a media field, with their dtypes."""
    parts = dict.fromkeys(SIZE_PARTS, "<i4")
    if media_kind(field).has_frames:
        parts |= {"frames": "<i4", "fps": "<f8"}
    if media_kind(field).has_key_frames:
        parts["gop"] = "<i4"
    return parts


@dataclass(frozen=True)
class Layout:
    schema: Schema
    columns: tuple[str, ...]

    @classmethod
    def choose(cls, schema: Schema, compressed: bool) -> "Layout":
        """Keep labels and keys in the index, but no second copy of a table."""
        if any(map(is_media, schema.values())):
            kinds: tuple[type, ...] = (int, float, bool)
        elif not compressed and any(isinstance(field, Array) for field in schema.values()):
            kinds = COLUMN_TYPES  # leaves the arrays at a constant stride, so that they can be mapped
        else:
            kinds = ()
        wanted = {name: COLUMN_TYPES if name in ("label", "key") else kinds for name in schema}
        return cls(schema, tuple(name for name, field in schema.items() if field in wanted[name]))

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.schema)}

    @cached_property
    def media(self) -> list[str]:
        return [name for name, field in self.schema.items() if is_media(field)]

    @cached_property
    def videos(self) -> list[str]:
        return [name for name in self.media if media_kind(self.schema[name]).has_frames]

    @cached_property
    def with_key_frames(self) -> list[str]:
        return [name for name in self.videos if media_kind(self.schema[name]).has_key_frames]

    @cached_property
    def seekable(self) -> list[str]:
        """The fields whose images may be JPEGs, and so may have seek tables."""
        fields = {name: self.schema[name] for name in self.media}
        return [name for name, field in fields.items() if media_kind(field).codec == "images" and not raw_size(field)]

    @cached_property
    def row_fields(self) -> list[str]:
        elsewhere = {*self.columns, *self.media}
        return [name for name in self.schema if name not in elsewhere]

    @cached_property
    def heap_fields(self) -> list[str]:
        """The row fields whose values vary in size."""
        return [name for name in self.row_fields if not fixed_array(self.schema[name])]

    @cached_property
    def slots(self) -> Slots:
        """Each row field's offset in a row, and what lies there: its value, or the lengths of that value."""
        slots, end = {}, 0
        for name in self.row_fields:
            field = self.schema[name]
            lengths = field.shape.count(None) if isinstance(field, Array) else 1
            content = fixed_array(field) or Array("uint32", (lengths,))
            end += -end % content.dtype.itemsize
            slots[name] = (end, content)
            end += fixed_bytes(content)
        return slots

    @cached_property
    def stride(self) -> int:
        end = max((offset + fixed_bytes(content) for offset, content in self.slots.values()), default=0)
        return end + -end % max((content.dtype.itemsize for _, content in self.slots.values()), default=1)

    def array_name(self, field: str, part: str) -> str:
        return f"{self.numbers[field]}.{part}"

    def array_names(self) -> set[str]:
        """All that a footer of this release may have."""
        names = {"position", *(f"group.{part}" for part in GROUP_ARRAYS)}
        for name in self.columns:
            names |= {self.array_name(name, part) for part in ("value", "length", "null")}
        for name in self.media:
            parts = (*EXTENT_ARRAYS, *media_parts(self.schema[name]), *FRAME_ARRAYS, *DISPLAY_ARRAYS)
            names |= {self.array_name(name, part) for part in parts}
        return names | {self.array_name(name, part) for name in self.seekable for part in SEEK_ARRAYS}

    def to_json(self) -> list[dict[str, Any]]:
        columns = set(self.columns)
        return [
            {"name": name, **field_to_json(field), **({"column": True} if name in columns else {})}
            for name, field in self.schema.items()
        ]

    @classmethod
    def from_json(cls, entries: Any) -> "Layout":
        """Raises ValueError for a description that is not valid."""
        fields = expect_list(entries, dict, "a field")
        schema = checked_schema({expect(entry.get("name"), str, "a name"): field_from_json(entry) for entry in fields})
        layout = cls(schema, tuple(entry["name"] for entry in fields if entry.get("column")))
        if len(schema) != len(fields) or any(schema[name] not in COLUMN_TYPES for name in layout.columns):
            raise ValueError("the fields repeat a name, or put one in a column that cannot hold it")
        if layout.stride > MAX_VALUE_BYTES:
            raise ValueError("a row is larger than 2 GiB")
        return layout


def slot_view(rows: NDArray, slot: tuple[int, Array]) -> NDArray:
    """One field's slot in every row of a uint8 [N, stride] array, without a copy."""
    offset, content = slot
    values = rows[:, offset : offset + fixed_bytes(content)].view(content.dtype)
    return values.reshape(len(rows), *fixed_shape(content))
