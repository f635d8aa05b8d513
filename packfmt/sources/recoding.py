"""Encoding a pack's media anew, for `merge --codec`."""

from dataclasses import dataclass, replace

import numpy as np

from packfmt.base.errors import UsageError
from packfmt.base.text import MIB, quoted
from packfmt.codecs.encoding import Encoded
from packfmt.codecs.image.encode import Encoding
from packfmt.codecs.registry import codec_for
from packfmt.codecs.video.frames import Collector
from packfmt.fields import MediaField, Schema
from packfmt.fields.pixels import TILES
from packfmt.format.layout import FRAME_ARRAYS
from packfmt.reading.pack import Pack
from packfmt.reading.selection import Selection
from packfmt.reading.stored import StoredPack

_PIXELS_AT_ONCE = 4 * MIB


@dataclass(frozen=True)
class Recoding:
    """Gives the codec to every field that can have it."""

    codec: str
    encoding: Encoding

    def schema_of(self, stored: StoredPack) -> Schema:
        schema = stored.layout.schema
        if not any(self.codec in field.possible_codecs for field in schema.media.values()):
            what = "images, masks and video" if self.codec == TILES else "video"
            raise UsageError(
                f"--codec {self.codec} is for {what}, and {quoted(stored.location)} has none. Leave it out."
            )
        return Schema({**schema, **{name: self._recoded(field) for name, field in schema.media.items()}})

    def fields_of(self, stored: StoredPack) -> list[str]:
        """An encoding may lose something, so a field that has the codec is copied, unless gop or crf is given."""
        has_settings = self.encoding.gop is not None or self.encoding.crf is not None
        media = stored.layout.schema.media.items()
        return [name for name, old in media if self._recoded(old) != old or (has_settings and old.has_frames)]

    def encode(self, stored: StoredPack, name: str, spool_folder: str, record: int) -> Encoded:
        """From the pixels that readers give."""

        def attribute(part: str) -> int:
            return int(stored.media_array(name, part)[record])

        field, pack = self._recoded(stored.layout.schema.media[name]), Pack(Selection((stored,), None))
        codec, encoding = codec_for(field), replace(self.encoding, field=field).for_decoded_frames()
        original_size = attribute("original_height"), attribute("original_width")
        if not field.has_frames:
            return replace(codec.encode(pack.read(record, [name])[name], encoding), original_size=original_size)
        numbers, times = (
            pack.selection.frame_metadata(np.array([record]), name, part)[0].tolist() for part in FRAME_ARRAYS
        )
        step = max(_PIXELS_AT_ONCE // (attribute("height") * attribute("width")), 1)
        collector = Collector(spool_folder)
        for start in range(0, len(numbers), step):
            for at, pixels in enumerate(pack.read(record, [name], frames=slice(start, start + step))[name], start):
                collector.add(codec.encode(pixels, encoding), numbers[at], times[at])
        return replace(collector.finish(), original_size=original_size, fps=stored.media_array(name, "fps")[record])

    def _recoded(self, field: MediaField) -> MediaField:
        if field.raw and self.codec in field.possible_codecs:
            field = replace(field, raw=None)  # type: ignore[type-var]
        return field.with_codec(self.codec)
