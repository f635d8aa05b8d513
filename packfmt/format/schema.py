"""Field types, and their description in JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from packfmt.base.errors import UsageError, whole_number
from packfmt.format.limits import MAX_AXES, MAX_FIELDS, MAX_PIXELS, MAX_VALUE_BYTES, expect

RESERVED_NAMES = ("index", "crop_box", "frame_index", "draw")
ARRAY_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)


def parse_dtype(dtype: Any) -> np.dtype[Any]:
    """A dtype that an Array can hold, in the byte order given. Takes torch's dtypes too."""
    try:
        parsed: np.dtype[Any] = np.dtype(str(dtype)[6:] if str(dtype).startswith("torch.") else dtype)
        if parsed.name in ARRAY_DTYPES and dtype is not None:
            return parsed
    except (TypeError, ValueError, SyntaxError):
        pass
    raise UsageError(f"The dtype {str(dtype)!r} cannot be stored. Use one of {', '.join(ARRAY_DTYPES)}.")


@dataclass(frozen=True, repr=False)
class _Pictures:
    raw: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.raw is None:
            return
        if not isinstance(self.raw, tuple | list) or len(self.raw) != 2:
            raise UsageError(f"raw must be (height, width), not {self.raw!r}.")
        object.__setattr__(self, "raw", tuple(whole_number("raw", side) for side in self.raw))
        if math.prod(self.raw) > MAX_PIXELS:
            raise UsageError(f"raw={self.raw} is more than the limit of {MAX_PIXELS:,} pixels.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({f'raw={self.raw}' if self.raw else ''})"


class Image(_Pictures):
    """A picture, read as uint8 [H, W, 3]. With `raw=(H, W)` it is stored as pixels of that size."""


class Video(_Pictures):
    """Frames of one size, read as uint8 [T, H, W, 3]. Each is stored as an Image is."""


@dataclass(frozen=True)
class Mask:
    """Class ids [H, W] from 0 to 65535: stored losslessly, resized by nearest neighbour, never normalised."""


@dataclass(frozen=True)
class Json:
    """Any value that JSON can hold."""


@dataclass(frozen=True, init=False, repr=False)
class Array:
    """A NumPy array. `None` in `shape` marks an axis whose length varies between records."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]

    def __init__(self, dtype: npt.DTypeLike, shape: Sequence[int | None] | int = ()) -> None:
        object.__setattr__(self, "dtype", np.dtype(parse_dtype(dtype).name))
        axes = shape if isinstance(shape, Sequence) else (shape,)
        object.__setattr__(self, "shape", tuple(n if n is None else whole_number("An axis", n, 0) for n in axes))
        if len(axes) > MAX_AXES or math.prod(n or 1 for n in self.shape) * self.dtype.itemsize > MAX_VALUE_BYTES:
            raise UsageError(f"{self!r} is past the limit of {MAX_AXES} axes and 2 GiB a record. Split the array.")

    def __repr__(self) -> str:
        return f"Array({self.dtype.name!r}, {self.shape})"


Field = Image | Video | Mask | Json | Array | type
Schema = dict[str, Field]

_PLAIN: dict[str, Field] = {
    **{kind.__name__: kind for kind in (int, float, bool, str, bytes)},
    "json": Json(),
    "mask": Mask(),
}
_SCALARS: dict[Field, Array] = {int: Array("int64"), float: Array("float64"), bool: Array("bool")}


class MediaKind(NamedTuple):
    """What the rest of packfmt knows about a media type. An image is stored and read as a video of one frame."""

    codec: str
    """Its name in the table of codecs, unless it is stored as raw pixels."""
    has_frames: bool = False
    holds_ids: bool = False


MEDIA_KINDS: dict[type, MediaKind] = {
    Image: MediaKind("pictures"),
    Video: MediaKind("pictures", has_frames=True),
    Mask: MediaKind("masks", holds_ids=True),
}


def is_media(field: Field) -> bool:
    return type(field) in MEDIA_KINDS


def media_kind(field: Field) -> MediaKind:
    return MEDIA_KINDS[type(field)]


def raw_size(field: Field) -> tuple[int, int] | None:
    return field.raw if isinstance(field, _Pictures) else None


def fixed_array(field: Field) -> Array | None:
    """The dtype and shape of a field whose values all take the same room."""
    if isinstance(field, Array):
        return None if None in field.shape else field
    return _SCALARS.get(field)


def fixed_shape(array: Array) -> tuple[int, ...]:
    return tuple(length or 0 for length in array.shape)


def is_pixel_array(field: Field) -> bool:
    """Whether a field is a fixed uint8 [H, W, 3] array, which can be treated as a raw image."""
    array = fixed_array(field)
    return bool(
        array and array.dtype == np.uint8 and len(array.shape) == 3 and array.shape[2] == 3 and all(array.shape)
    )


def field_text(field: Field) -> str:
    return field.__name__ if isinstance(field, type) else repr(field)


def schema_text(schema: Schema) -> str:
    return "{" + ", ".join(f"{name!r}: {field_text(field)}" for name, field in schema.items()) + "}"


def checked_schema(schema: Mapping[str, Field]) -> Schema:
    if not isinstance(schema, Mapping) or not 1 <= len(schema) <= MAX_FIELDS:
        raise UsageError(f'A schema is a dict of 1 to {MAX_FIELDS} fields, such as {{"image": packfmt.Image()}}.')
    for name, field in schema.items():
        if not isinstance(name, str) or not name:
            raise UsageError(f"A field's name must be a text that is not empty, not {name!r}.")
        if name in RESERVED_NAMES:
            raise UsageError(f"The field name {name!r} is reserved for batches. Call it '{name}_', say.")
        if not isinstance(field, _Pictures | Array) and field not in _PLAIN.values():
            raise UsageError(
                f"Field {name!r} has the unknown type {field!r}. Use Image(), Mask(), Video(), "
                "Array(dtype, shape), Json(), int, float, bool, str or bytes."
            )
    return {name: _base_type(field) for name, field in schema.items()}


def _base_type(field: Field) -> Field:
    """A pack cannot name a user's subclass, so it holds the type that the subclass is made from."""
    if isinstance(field, _Pictures):
        return Video(field.raw) if isinstance(field, Video) else Image(field.raw)
    return Array(field.dtype, field.shape) if isinstance(field, Array) else field


def field_to_json(field: Field) -> dict[str, Any]:
    if isinstance(field, _Pictures):
        return {"type": type(field).__name__.lower(), **({"raw": list(field.raw)} if field.raw else {})}
    if isinstance(field, Array):
        return {"type": "array", "dtype": field.dtype.name, "shape": list(field.shape)}
    return {"type": next(name for name, plain in _PLAIN.items() if plain == field)}


def field_from_json(entry: dict[str, Any]) -> Field:
    """Raises ValueError for a description that is not valid."""
    kind = expect(entry.get("type"), str, "a field's type")
    if kind in ("image", "video"):
        return (Image if kind == "image" else Video)(entry.get("raw"))
    if kind == "array" and entry.get("dtype") in ARRAY_DTYPES:
        return Array(entry["dtype"], expect(entry.get("shape"), list, "an array's shape"))
    if kind not in _PLAIN:
        raise ValueError(f"the field type {kind[:40]!r} is not valid")
    return _PLAIN[kind]
