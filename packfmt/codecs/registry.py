"""The codecs, by name."""

from packfmt.codecs.image.codec import ImageCodec
from packfmt.codecs.lossless import LosslessCodec
from packfmt.codecs.mask import MaskCodec
from packfmt.codecs.protocol import Codec
from packfmt.codecs.raw import RawCodec
from packfmt.codecs.tiles.codec import TilesCodec
from packfmt.codecs.video.h264 import H264Codec
from packfmt.fields import MediaField
from packfmt.fields.registry import CODECS


def register_codec(name: str, codec: type[Codec]) -> None:
    """Fields of its `field_types` can then name it, and their packs require the feature `name`."""
    CODECS[name] = codec


def codec_for(field: MediaField) -> Codec:
    codec: Codec = CODECS[field.codec_name](field)
    return codec


register_codec("image", ImageCodec)
register_codec("raw", RawCodec)
register_codec("mask", MaskCodec)
register_codec("lossless", LosslessCodec)
register_codec("h264", H264Codec)
register_codec("tiles", TilesCodec)
