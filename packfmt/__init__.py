"""Sharded record files, and a loader that reads them well shuffled at the disk's streaming speed.

`packfmt.torch` and `packfmt.dali` hold the adapters. They are imported when first used.
"""

import importlib
from types import ModuleType

from packfmt import augment
from packfmt.base.errors import (
    BadFilesError,
    CorruptError,
    MissingExtraError,
    PackError,
    PackWarning,
    UnavailableError,
    UsageError,
)
from packfmt.building.build import build, merge
from packfmt.building.fields import add_fields, drop_fields
from packfmt.codecs.video.h264_streams import Stream
from packfmt.fields import Array, Boxes, Image, ImageList, InstanceMasks, Json, Keypoints, Mask, OptionalImage, Video
from packfmt.loading.loader import Loader
from packfmt.reading.pack import Pack, concat
from packfmt.reading.pack import open_pack as open
from packfmt.tools.extract import extract
from packfmt.tools.preview import preview
from packfmt.tools.verify import repair, verify
from packfmt.transforms.clips import Clip, Segments
from packfmt.transforms.crops import CenterCrop, Letterbox, RandomCrop, RandomResizedCrop, ThreeCrop
from packfmt.transforms.mosaic import Mosaic
from packfmt.transforms.shapes import Buckets, Resize
from packfmt.transforms.views import View
from packfmt.writing.copy import copy
from packfmt.writing.field_writer import FieldWriter
from packfmt.writing.writer import Writer

__version__ = "2.0.0"

__all__ = [
    "Array",
    "BadFilesError",
    "Boxes",
    "Buckets",
    "CenterCrop",
    "Clip",
    "CorruptError",
    "FieldWriter",
    "Image",
    "ImageList",
    "InstanceMasks",
    "Json",
    "Keypoints",
    "Letterbox",
    "Loader",
    "Mask",
    "MissingExtraError",
    "Mosaic",
    "OptionalImage",
    "Pack",
    "PackError",
    "PackWarning",
    "RandomCrop",
    "RandomResizedCrop",
    "Resize",
    "Segments",
    "Stream",
    "ThreeCrop",
    "UnavailableError",
    "UsageError",
    "Video",
    "View",
    "Writer",
    "add_fields",
    "augment",
    "build",
    "concat",
    "copy",
    "drop_fields",
    "extract",
    "merge",
    "open",
    "preview",
    "repair",
    "verify",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("torch", "dali"):
        return importlib.import_module(f"packfmt.{name}")
    raise AttributeError(f"module 'packfmt' has no attribute {name!r}")
