"""Checking a record's boxes and keypoints, and moving them to the image as it is stored."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.limits import parse_json
from packfmt.format.schema import Boxes, Json, Keypoints, Schema, primary_image
from packfmt.transforms.coordinates import as_stored, corners_of

_LARGEST_SHARE = 2  # a relative box may overhang its image, but beyond this it is in pixels


def coordinate_fields(schema: Schema) -> list[str]:
    return [name for name, field in schema.items() if isinstance(field, Boxes | Keypoints)]


def stored_coordinates(schema: Schema, record: Mapping[str, Any], orientation: int) -> dict[str, NDArray]:
    """The boxes and keypoints of a record whose other values are ready to store. Raises ValueError."""
    image, stored = record[primary_image(schema) or ""], {}
    for name, field in schema.items():
        if not isinstance(field, Boxes | Keypoints) or (values := record[name]) is None:
            continue
        if not np.isfinite(values).all():
            raise ValueError(f"{name!r} holds an empty or infinite value")
        if isinstance(field, Boxes):
            _check_boxes(name, field, schema, record)
        else:
            _check_keypoints(name, field, values)
        is_moved = orientation != 1 or image.size != image.original_size
        stored[name] = as_stored(field, values, image.original_size, image.size, orientation) if is_moved else values
    return stored


def _check_boxes(name: str, field: Boxes, schema: Schema, record: Mapping[str, Any]) -> None:
    boxes = record[name]
    corners = corners_of(field, boxes)
    if len(backwards := boxes[(corners[:, 1] < corners[:, 0]).any(axis=1)]):
        raise ValueError(f"the box {_text(backwards[0])} of {name!r} has a negative side, so it is not {field.format}")
    if field.relative and len(large := boxes[(abs(boxes) > _LARGEST_SHARE).any(axis=1)]):
        raise ValueError(f"the box {_text(large[0])} of {name!r} is not relative, which means from 0 to 1")
    if not field.relative and _are_shares(boxes):
        raise ValueError(f"no value of {name!r} is above 1, so they are not in pixels, and need Boxes(relative=True)")
    for companion in field.companions:
        rows = record[companion]
        rows = parse_json(rows) if isinstance(schema[companion], Json) else rows
        if rows is not None and (not isinstance(rows, list | np.ndarray) or len(rows) != len(boxes)):
            raise ValueError(f"its companion {companion!r} must have a row for each of the {len(boxes)} in {name!r}")


def _check_keypoints(name: str, field: Keypoints, points: NDArray) -> None:
    if points.size and np.max(field.flip_pairs, initial=0) >= points.shape[1]:
        raise ValueError(f"{name!r} has {points.shape[1]} points, numbered from 0, and its flip_pairs name more")
    if _are_shares(points[..., :2]):
        raise ValueError(
            f"no x or y of {name!r} is above 1, so they are not in pixels. Multiply them by the image's sides"
        )


def _are_shares(values: NDArray) -> bool:
    """As pixels, they would all be fractions of the first one."""
    return bool((abs(values) <= 1).all() and (values % 1).any())


def _text(box: NDArray) -> str:
    return f"[{', '.join(f'{value:g}' for value in box.tolist())}]"
