"""Plain fields that evidently describe their image or its frames, and would not follow a change of those.

The evidence must be strong, since it stops the work. Values are given as they are stored, so JSON is its text.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, objects
from packfmt.base.errors import MisalignedError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.fields.json import Json
from packfmt.fields.schema import Schema
from packfmt.fields.text import STR
from packfmt.fields.value import ValueField

Fields = Mapping[str, ValueField]
Record = Mapping[str, Any]

COORDINATES = (
    "coordinates",
    "Store boxes as Boxes(), as --stack boxes:xyxy=xmin,ymin,xmax,ymax does, points as Keypoints(), "
    "and outlines as InstanceMasks()",
)
MAP = ("a map of the image", 'Store it as a Mask() or as an Image(channels=1, dtype="float32")')
FRAME_ROWS = ("a row for each frame", "Make it a field with per_frame=True")

_WORDS = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_ENDING = "(_2_d|_xyxy|_xywh|_cxcywh)?(_npy|_json)?"
_BOXES = re.compile(f"(.*_)?(b?box(es)?|bndbox|boundingbox(es)?){_ENDING}")
_POINTS = re.compile(f"(.*_)?points{_ENDING}")
_KEYPOINTS = re.compile(f"(.*_)?(key_?points|kpts|landmarks){_ENDING}")
_OUTLINES = re.compile(f"(.*_)?(polygon|segmentation)s?{_ENDING}")
_MAPS = re.compile("depth|disp|mask|seg|flow|normal|heat|salien|matte")
_BOX_COLUMNS = (
    "xmin ymin xmax ymax",
    "minx miny maxx maxy",
    "x0 y0 x1 y1",
    "x1 y1 x2 y2",
    "left top right bottom",
    "left top width height",
    "x y w h",
    "x y width height",
    "x1 y1 width height",
    "cx cy w h",
    "xc yc w h",
    "xcenter ycenter width height",
)
_SMALLEST_MAP_SIDE = 16


def checked_keep_as_is(names: Iterable[str] | str | None, schema: Schema) -> list[str]:
    given = [names] if isinstance(names, str) else list(names or ())
    plain = plain_fields(schema)
    if unknown := [name for name in given if name not in plain]:
        raise UsageError(
            f"keep_as_is names {some_of(unknown)}. It takes the fields that do not follow their image, "
            f"which are {some_of(list(plain), 20) or 'none here'}."
        )
    return given


def plain_fields(schema: Schema) -> dict[str, ValueField]:
    return {name: field for name, field in schema.value_fields.items() if not field.follows_the_image}


def suspects(fields: Fields) -> dict[str, ValueField]:
    """Those that may hold more than a label, so that most packs need no read."""
    columns = box_columns(fields)
    is_single = {name: field == STR or bool(field.fixed and not field.fixed.shape) for name, field in fields.items()}
    return {name: field for name, field in fields.items() if name in columns or not is_single[name]}


def boxes_among(schema: Schema, names: Iterable[str]) -> list[str]:
    return [name for name in names if name in schema.annotations and schema.annotations[name].drops_objects]


def has_a_row_for_each(field: ValueField, name: str, boxes: str, records: Sequence[Record]) -> bool:
    counts = [len(record[boxes]) for record in records]
    fewest = 2 if isinstance(field, Json) else 1  # a list of one caption is no evidence
    if not field.may_be_companion or max(counts) < fewest:
        return False
    return [row_count(value_of(field, record[name])) or 0 for record in records] == counts


def refusal(names: Sequence[str], contents: tuple[str, str], change: str, other_way: str = "") -> MisalignedError:
    """`contents` is what the fields hold, and how that can be stored so that it follows."""
    what, remedy = contents
    return MisalignedError(
        f"{some_of(names, 8)} {'holds' if len(names) == 1 else 'hold'} {what}, which would not follow {change}. "
        f"{remedy}.{other_way} If the values are meant to stay as they are, give keep_as_is={list(names)!r}, "
        f"or build with --keep-as-is {quoted(','.join(names))}."
    )


def companion_refusal(schema: Schema, name: str, boxes: str, change: str) -> MisalignedError:
    remedy = f"Write the pack with {type(schema[boxes]).__name__}(companions=[{name!r}])"
    contents = (f"a row for each box of {boxes!r}", remedy)
    return refusal([name], contents, change)


def value_of(field: ValueField, stored: Any) -> Any:
    return None if stored is None else field.load(objects([stored]))[0]


def row_count(value: Any) -> int | None:
    """None unless the value is a list or an array."""
    return len(value) if isinstance(value, list) or getattr(value, "ndim", 0) > 0 else None


def with_coordinates(
    fields: Fields, record: Record, columns: Mapping[str, Sequence[str]], *, also_relative: bool
) -> list[str]:
    """`columns` are those from which an array was stacked. Relative coordinates survive resizing, but no crop."""
    values = {name: value_of(field, record.get(name)) for name, field in fields.items()}
    found = list(_coordinates(values))
    found += [([name], _numbers(values[name])) for name in values if box_columns(columns.get(name, ()))]
    least = 0 if also_relative else 1
    return list(dict.fromkeys(name for names, numbers in found if (abs(numbers) > least).any() for name in names))


def has_sides(value: Any, size: tuple[int, int]) -> bool:
    return isinstance(value, np.ndarray) and size in pairwise(value.shape)


def is_map(name: str, value: Any, size: tuple[int, int]) -> bool:
    """Also at another scale. Any square array has a square image's proportions, so there its name must tell."""
    height, width = size
    if has_sides(value, size):
        return True
    if not isinstance(value, np.ndarray) or (height == width and not _MAPS.search(name.lower())):
        return False
    return any(
        min(sides) >= _SMALLEST_MAP_SIDE and have_same_proportions(sides, size) for sides in pairwise(value.shape)
    )


def have_same_proportions(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """But for the rounding of a side."""
    return abs(size[0] * other[1] - size[1] * other[0]) <= max(*size, *other)


def _coordinates(values: Mapping[str, Any]) -> Iterator[tuple[list[str], NDArray]]:
    """The names of values that hold coordinates, and some of those."""
    if names := box_columns(values):
        numbers = [_numbers(values[name]).ravel() for name in names]
        if all(map(len, numbers)):
            yield names, np.concatenate(numbers)
    for name, value in values.items():
        for found in _coordinates_in(_words(name), value):
            yield [name], found


def _coordinates_in(name: str, value: Any) -> Iterator[NDArray]:
    if isinstance(value, Mapping):
        if _OUTLINES.fullmatch(name) and "counts" in value:  # COCO's run lengths
            yield _numbers(value.get("size"))
        yield from (numbers for _, numbers in _coordinates(value))
    elif isinstance(value, bytes):
        if b"<bndbox>" in value:  # Pascal VOC's, which are in pixels
            yield np.array(np.inf)
    elif _fits_its_name(name, value):
        yield _numbers(value)
    elif isinstance(value, list):
        for item in value:
            if isinstance(item, list | Mapping):
                yield from _coordinates_in(name, item)


def _fits_its_name(name: str, value: Any) -> bool:
    if "3_d" in name or not any(words.fullmatch(name) for words in (_BOXES, _POINTS, _KEYPOINTS, _OUTLINES)):
        return False
    shape: tuple[int, ...] = _numbers(value).shape
    if not shape or not shape[-1]:
        return False
    if _BOXES.fullmatch(name):
        return shape[-1] == 4
    if len(shape) > 1 and (shape[-1] == 2 or (shape[-1] == 3 and bool(_KEYPOINTS.fullmatch(name)))):
        return True
    if _KEYPOINTS.fullmatch(name):
        return shape[-1] >= 4 and (shape[-1] % 2 == 0 or shape[-1] % 3 == 0)
    return bool(_OUTLINES.fullmatch(name)) and len(shape) == 1 and shape[0] >= 6 and shape[0] % 2 == 0


def box_columns(names: Iterable[str]) -> list[str]:
    """Four names that spell a box, after a start that they share."""
    by_letters = {re.sub("[^a-z0-9]", "", name.lower()): name for name in names}
    for spelling in _BOX_COLUMNS if len(by_letters) >= 4 else ():
        first, *others = spelling.split()
        for start in (letters.removesuffix(first) for letters in by_letters if letters.endswith(first)):
            if all(start + other in by_letters for other in others):
                return [by_letters[start + part] for part in (first, *others)]
    return []


def _words(name: str) -> str:
    return "_".join(_WORDS.findall(name)).lower()


def _numbers(value: Any) -> NDArray:
    """Empty for anything but numbers of one shape."""
    try:
        numbers = np.asarray(value)
    except ValueError:
        return np.zeros(0)
    return numbers if numbers.dtype.kind in "iuf" else np.zeros(0)
