"""Stored images in the form in which a pipeline of one's own gets the image that every other reader gives."""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from packfmt.base.arrays import NDArray, objects
from packfmt.base.workers import in_parallel
from packfmt.codecs.image.portable import portable_bytes, ppm_of, without_orientation
from packfmt.codecs.registry import codec_for
from packfmt.codecs.render.renderer import Renderer
from packfmt.fields import MediaField
from packfmt.format.layout import BACKGROUND, ORIENTATION
from packfmt.format.records import Media
from packfmt.reading.selection import Selection


def for_pipeline(
    selection: Selection, name: str, numbers: NDArray, files: Sequence[bytes], threads: int
) -> list[NDArray]:
    """Files for DALI's decoder, or pixels where it cannot keep the values. `numbers` are their records.

    A file must give the same image whether or not the pipeline applies EXIF. So none states an orientation, and a
    turned photo comes as its upright pixels.
    """
    field = selection.schema.media[name]
    metadata = {
        attribute: selection.media_metadata(numbers, name, attribute)
        for attribute in ("height", "width", ORIENTATION, BACKGROUND)
    }
    media = Media(objects(zip(files)), metadata)
    if field.codec_name == "raw":
        return [np.frombuffer(pixels, np.uint8).reshape(*media.sizes[0], -1) for pixels in files]
    if not field.holds_image_files:
        decoded = _decoded(selection, field, numbers, media, threads)
        return [pixels if pixels.ndim == 3 else pixels[..., None].astype(np.int32) for pixels in decoded]
    is_changed = (metadata[ORIENTATION] > 1) | (metadata[BACKGROUND] > 0)
    changed = iter(_decoded(selection, field, numbers[is_changed], media.map(itemgetter(is_changed)), threads))
    return [
        np.frombuffer(ppm_of(next(changed)) if needs_pixels else without_orientation(portable_bytes(file)), np.uint8)
        for file, needs_pixels in zip(files, is_changed.tolist(), strict=True)
    ]


def _decoded(selection: Selection, field: MediaField, numbers: NDArray, media: Media, threads: int) -> list[NDArray]:
    if not len(numbers):
        return []
    renderer = Renderer(codec_for(field), media)
    for failures in in_parallel(lambda row: renderer.fill(row, row + 1), range(len(numbers)), threads):
        for row, error in failures.items():
            raise selection.damage(numbers[row], error).error()
    return list(renderer.values["whole"])
