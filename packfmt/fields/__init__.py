"""The field types. Each is one file, and knows how its values are checked, stored, warped and collated."""

from packfmt.fields.annotation import Annotation as Annotation
from packfmt.fields.array import Array as Array
from packfmt.fields.boxes import Boxes as Boxes
from packfmt.fields.image import Image as Image
from packfmt.fields.image_files import ImageFiles as ImageFiles
from packfmt.fields.image_files import ImageList as ImageList
from packfmt.fields.image_files import OptionalImage as OptionalImage
from packfmt.fields.instance_masks import InstanceMasks as InstanceMasks
from packfmt.fields.json import Json as Json
from packfmt.fields.keypoints import Keypoints as Keypoints
from packfmt.fields.mask import Mask as Mask
from packfmt.fields.media import MediaField as MediaField
from packfmt.fields.protocol import ArrayType as ArrayType
from packfmt.fields.protocol import Declared as Declared
from packfmt.fields.protocol import Field as Field
from packfmt.fields.registry import register_field as register_field
from packfmt.fields.registry import value_field as value_field
from packfmt.fields.scalar import INT as INT
from packfmt.fields.schema import DeclaredSchema as DeclaredSchema
from packfmt.fields.schema import Schema as Schema
from packfmt.fields.text import STR as STR
from packfmt.fields.value import Column as Column
from packfmt.fields.value import ValueField as ValueField
from packfmt.fields.video import Video as Video
