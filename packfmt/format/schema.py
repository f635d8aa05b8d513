"""Field types."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from packfmt.base.errors import UsageError, one_of, whole_number
from packfmt.base.limits import MAX_AXES, MAX_FIELDS, MAX_PIXELS, MAX_VALUE_BYTES

RESERVED_NAMES = ("index", "crop_box", "frame_index", "draw")
ARRAY_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
PIXEL_DTYPES = ("uint8", "uint16", "float32")
VIDEO_CODECS = ("jpeg", "h264")
BOX_FORMATS = ("xyxy", "xywh", "cxcywh")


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
class _Pixels:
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
        changed = {name: value for name, value in vars(self).items() if value != getattr(type(self), name, None)}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in changed.items())})"


@dataclass(frozen=True, repr=False)
class Image(_Pixels):
    """An image, read as [H, W, channels]. With `raw=(H, W)` it is stored as pixels of that size.

    One channel of uint8 is the image's luma. Images of uint16 and float32 keep their values.
    """

    _: KW_ONLY
    channels: int = 3
    dtype: Any = "uint8"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "channels", whole_number("channels", self.channels))
        if self.channels not in (1, 3):
            raise UsageError(f"channels must be 1 or 3, not {self.channels}. For more, use several Image fields.")
        object.__setattr__(self, "dtype", parse_dtype(self.dtype).name)
        one_of("An image's dtype", self.dtype, PIXEL_DTYPES)


@dataclass(frozen=True, repr=False)
class Video(_Pixels):
    """Frames of one size, read as uint8 [T, H, W, 3].

    Each is stored as an Image is. With `codec="h264"` they are compressed together, and take far less room.
    """

    _: KW_ONLY
    codec: str = "jpeg"
    channels, dtype = 3, "uint8"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("codec", self.codec, VIDEO_CODECS)
        if self.raw and self.codec == "h264":
            raise UsageError("Raw pixels have no codec. Choose one of raw and H.264.")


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


@dataclass(frozen=True, init=False)
class Boxes(Array):
    """[K, 4] in the record's first image, which they follow through resizing, crops and flips.

    `format` is "xyxy", "xywh" or "cxcywh". They are in pixels, or with `relative` in shares of the image's sides.
    `companions` names the fields that have a row for each box. A box that leaves the image takes its rows along.
    """

    format: str
    relative: bool
    companions: tuple[str, ...]

    def __init__(self, format: str = "xyxy", relative: bool = False, companions: Sequence[str] = ()) -> None:
        super().__init__("float32", (None, 4))
        one_of("format", format, BOX_FORMATS)
        names = (companions,) if isinstance(companions, str) else companions
        if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
            raise UsageError(f"companions must be a list of the names of fields, not {companions!r:.80}.")
        vars(self).update(format=format, relative=bool(relative), companions=tuple(names))

    def __repr__(self) -> str:
        relative = ", relative=True" if self.relative else ""
        return f"Boxes({self.format!r}{relative}{f', companions={self.companions}' if self.companions else ''})"


@dataclass(frozen=True, init=False)
class Keypoints(Array):
    """[K, P, 3]: x and y in pixels of the record's first image, and a visibility, which is 0 outside the crop.

    `flip_pairs` are the numbers of the points that change places in a flip, such as the left and the right eye.
    """

    flip_pairs: tuple[tuple[int, ...], ...]

    def __init__(self, flip_pairs: Sequence[Sequence[int]] = ()) -> None:
        super().__init__("float32", (None, None, 3))
        try:
            pairs = tuple(tuple(whole_number("A point", point, 0) for point in pair) for pair in flip_pairs)
        except TypeError:
            pairs = ((),)
        if any(len(pair) != 2 for pair in pairs) or len({point for pair in pairs for point in pair}) < 2 * len(pairs):
            raise UsageError(f"flip_pairs must be pairs that name no point twice, not {flip_pairs!r:.80}.")
        vars(self).update(flip_pairs=pairs)

    def __repr__(self) -> str:
        return f"Keypoints({f'flip_pairs={self.flip_pairs}' if self.flip_pairs else ''})"


Field = Image | Video | Mask | Json | Array | type
Schema = dict[str, Field]

PLAIN_TYPES: dict[str, Field] = {
    **{kind.__name__: kind for kind in (int, float, bool, str, bytes)},
    "json": Json(),
    "mask": Mask(),
}
_SCALARS: dict[Field, Array] = {int: Array("int64"), float: Array("float64"), bool: Array("bool")}


class MediaKind(NamedTuple):
    """What the rest of packfmt knows about a media type. An image is stored and read as a video of one frame."""

    codec: str
    """Its name in the table of codecs. Raw pixels of uint8 have a codec of their own."""
    has_frames: bool = False
    holds_ids: bool = False
    has_key_frames: bool = False
    """Whether its frames depend on each other, as format/gops.py says."""


MEDIA_KINDS: dict[type, MediaKind] = {
    Image: MediaKind("images"),
    Video: MediaKind("images", has_frames=True),
    Mask: MediaKind("masks", holds_ids=True),
}


def is_media(field: Field) -> bool:
    return type(field) in MEDIA_KINDS


def media_kind(field: Field) -> MediaKind:
    if isinstance(field, Video) and field.codec == "h264":
        return MediaKind("h264", has_frames=True, has_key_frames=True)
    return MediaKind("deep") if isinstance(field, Image) and field.dtype != "uint8" else MEDIA_KINDS[type(field)]


def has_key_frames(field: Field) -> bool:
    return is_media(field) and media_kind(field).has_key_frames


def is_rgb(field: Field) -> bool:
    """Whether a field holds images of uint8 RGB."""
    return isinstance(field, Image | Video) and (field.channels, field.dtype) == (3, "uint8")


def primary_image(schema: Schema) -> str | None:
    """The field for which crops are drawn and coordinates are given: the first image or video, or else mask."""
    media = [name for name, field in schema.items() if is_media(field)]
    return min(media, key=lambda name: media_kind(schema[name]).holds_ids, default=None)


def default_interpolation(schema: Schema, name: str) -> str | None:
    """Nearest for a depth map or the like beside another kind of image, since blending would invent values."""
    field, first = schema[name], schema[primary_image(schema) or name]
    if not isinstance(field, Image) or not isinstance(first, Image | Video) or field.dtype == "uint8":
        return None
    return None if (field.channels, field.dtype) == (first.channels, first.dtype) else "nearest"


def raw_size(field: Field) -> tuple[int, int] | None:
    return field.raw if isinstance(field, _Pixels) else None


def raw_array(field: Field) -> Array | None:
    """The dtype and shape of each image of a field that is stored as pixels."""
    return Array(field.dtype, (*field.raw, field.channels)) if isinstance(field, Image | Video) and field.raw else None


def fixed_array(field: Field) -> Array | None:
    """The dtype and shape of a field whose values all take the same room."""
    if isinstance(field, Array):
        return None if None in field.shape else field
    return _SCALARS.get(field)


def fixed_shape(array: Array) -> tuple[int, ...]:
    return tuple(length or 0 for length in array.shape)


def fixed_bytes(array: Array) -> int:
    return math.prod(fixed_shape(array)) * array.dtype.itemsize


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
        if not isinstance(field, _Pixels | Array) and field not in PLAIN_TYPES.values():
            raise UsageError(
                f"Field {name!r} has the unknown type {field!r}. Use Image(), Mask(), Video(), "
                "Boxes(), Keypoints(), Array(dtype, shape), Json(), int, float, bool, str or bytes."
            )
    checked = {name: _base_type(field) for name, field in schema.items()}
    _check_coordinates(checked)
    return checked


def _check_coordinates(schema: Schema) -> None:
    taken = set()
    for name, field in schema.items():
        if isinstance(field, Boxes | Keypoints) and primary_image(schema) is None:
            raise UsageError(f"Field {name!r} is {field!r}, which needs an image. Add an Image, or use an Array.")
        for companion in field.companions if isinstance(field, Boxes) else ():
            other = schema.get(companion)
            has_rows = isinstance(other, Json) or (isinstance(other, Array) and other.shape[:1] == (None,))
            if not has_rows or isinstance(other, Boxes) or companion in taken:
                raise UsageError(
                    f"{companion!r} cannot be a companion of {name!r}. It must be a field with a row for each box, "
                    'such as Array("int64", (None,)), Keypoints() or Json(), and go with no other boxes.'
                )
            taken.add(companion)


def _base_type(field: Field) -> Field:
    """A pack cannot name a user's subclass, so it holds the type that the subclass is made from."""
    if isinstance(field, Image):
        return Image(field.raw, channels=field.channels, dtype=field.dtype)
    if isinstance(field, Video):
        return Video(field.raw, codec=field.codec)
    if isinstance(field, Boxes):
        return Boxes(field.format, field.relative, field.companions)
    if isinstance(field, Keypoints):
        return Keypoints(field.flip_pairs)
    return Array(field.dtype, field.shape) if isinstance(field, Array) else field
