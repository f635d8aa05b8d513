"""From the values that a RecordEncoder gives to Records."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, objects
from packfmt.codecs.image.encode import EncodedImage
from packfmt.codecs.video.frames import EncodedVideo
from packfmt.fields import Schema
from packfmt.fields.media import SIZE_METADATA
from packfmt.format.layout import BACKGROUND, ORIENTATION
from packfmt.format.records import Media, Records
from packfmt.format.series import media_of_series


def records_of(schema: Schema, values: Mapping[str, Sequence[Any]], positions: NDArray) -> Records:
    records = Records(len(positions), positions=positions)
    if not len(records):
        return records
    for name in values:
        if name in schema.media:
            records.media[name] = media_of(values[name])
        elif name in schema.series:
            records.media[name] = media_of_series(list(values[name]))
        else:
            records.columns[name] = schema.value_fields[name].column_of(values[name])
    return records


def media_of(values: Sequence[EncodedImage | EncodedVideo]) -> Media:
    sizes = np.array([(*value.size[::-1], *value.original_size[::-1]) for value in values], np.int32)
    metadata = dict(zip(SIZE_METADATA, sizes.T, strict=True))
    orientations = np.array([value.orientation for value in values], np.uint8)
    if (orientations != 1).any():
        metadata[ORIENTATION] = np.where(orientations == 1, 0, orientations).astype(np.uint8)
    if any(value.background for value in values):
        metadata[BACKGROUND] = np.array([value.background for value in values], np.uint32)
    if videos := [value for value in values if isinstance(value, EncodedVideo)]:
        metadata["frames"] = np.array([len(video.frames) for video in videos], np.int32)
        metadata["fps"] = np.array([video.fps for video in videos], np.float64)
        metadata["number"] = objects(video.numbers for video in videos)
        metadata["time"] = objects(video.times for video in videos)
        if videos[0].gop:
            metadata["gop"] = np.array([video.gop for video in videos], np.int32)
    seek_tables = objects(value.seek_tables for value in values)
    return Media(objects(value.frames for value in values), metadata, seek_tables=seek_tables)


def encoded_of(media: Media, at: int) -> EncodedImage | EncodedVideo:
    """The other way, for one record that was read for a copy. Its seek tables are left to be made again."""
    own = {part: values[at] for part, values in media.metadata.items()}
    size, original_size = ((int(own[prefix + "height"]), int(own[prefix + "width"])) for prefix in ("", "original_"))
    shown: dict[str, Any] = {
        "orientation": int(own.get(ORIENTATION, 0)) or 1,
        "background": int(own.get(BACKGROUND, 0)),
    }
    if "frames" not in own:
        return EncodedImage(media.images[at][0], size, original_size, **shown)
    times = {"numbers": own["number"], "times": own["time"], "fps": own["fps"]}
    return EncodedVideo(media.images[at], size, original_size, **times, gop=own.get("gop"), **shown)
