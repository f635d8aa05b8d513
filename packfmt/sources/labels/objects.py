"""The fields of detection datasets."""

from packfmt.fields import Array, Boxes, DeclaredSchema

BOXES, BOX_LABEL = "boxes", "box_label"


def object_fields(**companions: Array) -> DeclaredSchema:
    fields: DeclaredSchema = {BOX_LABEL: Array("int64", (None,)), **companions}
    return {BOXES: Boxes("xyxy", companions=list(fields)), **fields}
