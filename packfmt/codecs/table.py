"""Which codec serves a field."""

from collections.abc import Callable

from packfmt.codecs.masks import MaskCodec
from packfmt.codecs.pictures import PictureCodec
from packfmt.codecs.protocol import Codec
from packfmt.codecs.raw import RawCodec
from packfmt.format.schema import Field, Schema, is_media, media_kind, raw_size

CODECS: dict[str, Callable[[], Codec]] = {"pictures": PictureCodec, "masks": MaskCodec}


def codec_for(field: Field) -> Codec:
    return RawCodec(size) if (size := raw_size(field)) else CODECS[media_kind(field).codec]()


def required_features(schema: Schema) -> tuple[str, ...]:
    features = {codec_for(field).feature for field in schema.values() if is_media(field)}
    return tuple(sorted(filter(None, features)))
