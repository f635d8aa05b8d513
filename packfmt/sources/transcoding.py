"""Giving the videos of stored records another codec, for `merge`."""

from dataclasses import replace

import numpy as np

from packfmt.base.text import MIB
from packfmt.codecs.image.encode import Encoding
from packfmt.codecs.registry import codec_for
from packfmt.codecs.video.frames import Collector, EncodedVideo
from packfmt.format.layout import FRAME_ARRAYS
from packfmt.reading.pack import Pack
from packfmt.reading.selection import Selection
from packfmt.reading.stored import StoredPack

_PIXELS_AT_ONCE = 4 * MIB


def fields_to_transcode(stored: StoredPack, encoding: Encoding | None) -> list[str]:
    """Each encoding loses something, so video that has the codec already is copied, unless gop or crf is given."""
    if encoding is None:
        return []
    has_settings = encoding.gop is not None or encoding.crf is not None
    return [name for name in stored.layout.videos if has_settings or stored.layout.schema[name] != encoding.field]


def transcoded(stored: StoredPack, field: str, encoding: Encoding, spool_folder: str, record: int) -> EncodedVideo:
    def attribute(part: str) -> int:
        return int(stored.media_array(field, part)[record])

    numbers, times = (stored.frame_metadata(field, part, np.array([record]))[0].tolist() for part in FRAME_ARRAYS)
    pack = Pack(Selection((stored,), None))
    step = max(_PIXELS_AT_ONCE // (attribute("height") * attribute("width")), 1)
    codec, collector = codec_for(encoding.field), Collector(spool_folder)
    for start in range(0, len(numbers), step):
        for at, pixels in enumerate(pack.read(record, [field], frames=slice(start, start + step))[field], start):
            collector.add(codec.encode(pixels, encoding.for_decoded_frames()), numbers[at], times[at])
    original_size = attribute("original_height"), attribute("original_width")
    return replace(collector.finish(), original_size=original_size, fps=stored.media_array(field, "fps")[record])
