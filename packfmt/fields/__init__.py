"""The field types. Each is one file, and knows how its values are checked, stored, warped and collated."""

from packfmt.fields.annotation import Annotation
from packfmt.fields.array import Array
from packfmt.fields.boxes import Boxes
from packfmt.fields.image import Image
from packfmt.fields.json import Json
from packfmt.fields.keypoints import Keypoints
from packfmt.fields.mask import Mask
from packfmt.fields.media import MediaField
from packfmt.fields.protocol import ArrayType, Declared, Field
from packfmt.fields.registry import as_field, register_field, value_field
from packfmt.fields.scalar import BOOL, FLOAT, INT
from packfmt.fields.schema import DeclaredSchema, Schema
from packfmt.fields.text import BYTES, STR
from packfmt.fields.value import Column, ValueField
from packfmt.fields.video import Video

__all__ = [
    "BOOL",
    "BYTES",
    "FLOAT",
    "INT",
    "STR",
    "Annotation",
    "Array",
    "ArrayType",
    "Boxes",
    "Column",
    "Declared",
    "DeclaredSchema",
    "Field",
    "Image",
    "Json",
    "Keypoints",
    "Mask",
    "MediaField",
    "Schema",
    "ValueField",
    "Video",
    "as_field",
    "register_field",
    "value_field",
]
