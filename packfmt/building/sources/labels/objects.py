"""The fields of detection datasets, and finding their boxes' place on a picture's stored pixels."""

from typing import Any

from packfmt.building.sources.media.items import Item
from packfmt.format.schema import Array, Boxes, Keypoints, Schema
from packfmt.transforms.coordinates import as_stored

BOXES, BOX_LABEL = "boxes", "box_label"
_UNDONE_BY = {6: 8, 8: 6}  # every other EXIF orientation undoes itself


def object_fields(**companions: Array) -> Schema:
    fields: Schema = {BOX_LABEL: Array("int64", (None,)), **companions}
    return {BOXES: Boxes("xyxy", companions=list(fields)), **fields}


def upright_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation >= 5 else size


def from_upright(
    item: Item, schema: Schema, drawn: tuple[int, int], size: tuple[int, int], orientation: int
) -> dict[str, Any]:
    """For coordinates that were drawn on the upright picture, at the size `drawn`."""
    before, undo = upright_size(drawn, orientation), _UNDONE_BY.get(orientation, orientation)
    return {
        name: as_stored(field, item.values[name], before, size, undo)
        for name, field in schema.items()
        if isinstance(field, Boxes | Keypoints)
    }
