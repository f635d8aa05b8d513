"""The fields of detection datasets."""

from packfmt.format.schema import Array, Boxes, Schema

BOXES, BOX_LABEL = "boxes", "box_label"


def object_fields(**companions: Array) -> Schema:
    fields: Schema = {BOX_LABEL: Array("int64", (None,)), **companions}
    return {BOXES: Boxes("xyxy", companions=list(fields)), **fields}
