"""Which codec serves a field."""

from collections.abc import Callable
from typing import Any

from packfmt.codecs.image.codec import ImageCodec
from packfmt.codecs.lossless import LosslessCodec
from packfmt.codecs.mask import MaskCodec
from packfmt.codecs.protocol import Codec
from packfmt.codecs.raw import RawCodec
from packfmt.codecs.video.h264 import H264Codec
from packfmt.format.features import COORDINATES
from packfmt.format.schema import Boxes, Field, Keypoints, Schema, is_media, media_kind, raw_size

CODECS: dict[str, Callable[[Any], Codec]] = {
    "images": ImageCodec,
    "masks": MaskCodec,
    "deep": LosslessCodec,
    "h264": H264Codec,
}
"""Each is made from its field."""


def codec_for(field: Field) -> Codec:
    name = media_kind(field).codec
    return RawCodec(field) if name == "images" and raw_size(field) else CODECS[name](field)


def required_features(schema: Schema) -> tuple[str, ...]:
    features = {codec_for(field).feature for field in schema.values() if is_media(field)}
    features |= {COORDINATES for field in schema.values() if isinstance(field, Boxes | Keypoints)}
    return tuple(sorted(filter(None, features)))
