"""A contact sheet: a labelled sample of a pack, to check by eye."""

import colorsys
import os
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError, UsageError, file_errors, whole_number
from packfmt.base.rng import key_of, permutation
from packfmt.base.text import printable, quoted
from packfmt.fields import Schema
from packfmt.fields.image import as_raw_image
from packfmt.reading.manifests import readers_of_packs
from packfmt.reading.pack import Pack, open_pack
from packfmt.storage.durable import open_private

_TILE, _GAP, _CAPTION, _COLUMNS = 160, 6, 30, 8
_BACKGROUND, _TEXT = (24, 24, 24), (235, 235, 235)


def preview(
    pack: Pack | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    count: int | None = None,
    seed: int = 0,
) -> PIL.Image.Image:
    """Draw `count` random records: videos as film strips, with their masks, boxes and keypoints. Saves it to `out`."""
    pack = open_pack(pack)
    if out is not None and os.path.splitext(out)[1].lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise UsageError(f"{quoted(out)} must end in .png, .jpg or .webp.")
    schema = pack.selection.schema
    name = next((name for name in schema if _can_be_drawn(schema, name)), None)
    if name is None or not len(pack):
        raise PackError(f"{quoted(pack.path)} has no images to show. `packfmt info` describes it.")
    is_video = name in schema.videos
    if count is None:
        count = 8 if is_video else 32
    count = min(len(pack), whole_number("count", count))
    numbers = np.sort(permutation(key_of("preview", seed), len(pack))[:count]).tolist()
    across, tiles = (1, _COLUMNS) if is_video else (min(count, _COLUMNS), 1)
    width, height = tiles * (_TILE + _GAP), _TILE + _CAPTION + _GAP
    sheet = PIL.Image.new("RGB", (across * width + _GAP, -(-count // across) * height + _GAP), _BACKGROUND)
    lengths = pack.column(f"{name}.frames") if is_video else None
    follow = [n for n in schema if schema[n].per_frame] if name == schema.clock else []
    shown = [n for n in schema if n in (name, *follow) or n not in (*schema.videos, *schema.series)]
    for at, number in enumerate(numbers):
        frames = None if lengths is None else np.unique(np.linspace(0, lengths[number] - 1, tiles).round().astype(int))
        record = pack.read(number, shown, frames=frames)
        x, y = _GAP + at % across * width, _GAP + at // across * height
        images = record[name] if is_video else [record[name]]
        for step, pixels in enumerate(images):
            if pixels is not None:
                tile = _Thumbnail(pixels, record | {n: record[n][step] for n in follow}, schema).image
                left = x + step * (_TILE + _GAP)
                sheet.paste(tile, (left + (_TILE - tile.width) // 2, y + (_TILE - tile.height) // 2))
        _caption(sheet, (x, y + _TILE + 2), width - _GAP, [f"{number}: {_label(record, pack)}", record.get("key", "")])
    if out is not None:
        readers = readers_of_packs((stored.storage for stored in pack.selection.packs), [out])
        with file_errors(out), open(out, "wb", opener=None if readers.everyone else open_private) as file:
            readers.limit(out)  # it may have been there before
            sheet.save(file)
    return sheet


def _can_be_drawn(schema: Schema, name: str) -> bool:
    return not schema.media[name].holds_ids if name in schema.media else as_raw_image(schema[name]) is not None


def _label(record: dict[str, Any], pack: Pack) -> str:
    names, label = dict(enumerate(pack.classes or ())), record.get("label")
    if label is None or pack.selection.schema["label"].per_frame:
        return ""
    labels = label.ravel()[:10].tolist() if isinstance(label, np.ndarray) else [label]
    return ", ".join(str(names.get(value, value) if isinstance(value, int) else value) for value in labels)


def _caption(sheet: PIL.Image.Image, corner: tuple[int, int], width: int, lines: list[Any]) -> None:
    strip, font = PIL.Image.new("RGB", (width, _CAPTION), _BACKGROUND), PIL.ImageFont.load_default(11)
    for row, line in enumerate(lines):
        text = printable(line)[-200:]
        while row and font.getlength(text) > width:  # the end of a path says the most
            text = "..." + text[4:]
        PIL.ImageDraw.Draw(strip).text((0, 13 * row), text, _TEXT, font)
    sheet.paste(strip, corner)


class _Thumbnail:
    """One image of the sheet, as the `Sketch` on which its record's fields draw themselves."""

    def __init__(self, pixels: NDArray, record: dict[str, Any], schema: Schema) -> None:
        shown = pixels[..., : 1 if pixels.shape[2] < 3 else 3]  # the first bands
        whole = PIL.Image.fromarray(np.broadcast_to(_as_bytes(shown), (*pixels.shape[:2], 3)))
        self.sides, self._scale = whole.size, _TILE / max(whole.size)
        size = max(1, round(whole.width * self._scale)), max(1, round(whole.height * self._scale))
        self.image = whole.resize(size, PIL.Image.Resampling.BILINEAR)
        for name in (*schema.media, *schema.value_fields):  # masks lie below boxes
            if record.get(name) is not None:
                schema[name].draw(self, record[name], record)

    def mask(self, ids: NDArray) -> None:
        whole = PIL.Image.fromarray(ids.astype(np.int32))
        ids = np.asarray(whole.resize(self.image.size, PIL.Image.Resampling.NEAREST))
        self.image.paste(PIL.Image.fromarray(_colours(ids)), mask=PIL.Image.fromarray((ids > 0).astype(np.uint8) * 140))

    def boxes(self, corners: NDArray, labels: NDArray) -> None:
        corners = np.sort(self._scaled(corners), axis=1)
        for box, colour in zip(corners.reshape(-1, 4).tolist(), _colours(labels).tolist(), strict=True):
            PIL.ImageDraw.Draw(self.image).rectangle(box, outline=tuple(colour))

    def points(self, points: NDArray) -> None:
        for x, y in self._scaled(points).tolist():
            PIL.ImageDraw.Draw(self.image).ellipse((x - 1.5, y - 1.5, x + 1.5, y + 1.5), "yellow")

    def _scaled(self, points: NDArray) -> NDArray:
        scaled: NDArray = np.nan_to_num(points * self._scale).clip(0, max(self.image.size) - 1)
        return scaled


def _as_bytes(pixels: NDArray) -> NDArray:
    """Values of a high bit depth have no agreed white, so each image is stretched over its own range."""
    if pixels.dtype == np.uint8:
        return pixels
    finite = pixels[np.isfinite(pixels)].astype(np.float32)
    low, high = np.percentile(finite, (0.5, 99.5)) if finite.size else (0, 1)
    fractions = np.nan_to_num((pixels.astype(np.float64) - low) / (high - low or 1)).clip(0, 1)
    stretched: NDArray = np.rint(255 * fractions).astype(np.uint8)
    return stretched


def _colours(ids: NDArray) -> NDArray:
    values, back = np.unique(ids, return_inverse=True)
    palette = np.array([colorsys.hsv_to_rgb(value * 0.618 % 1, 0.9, 255) for value in values.tolist()], np.uint8)
    return palette[back.reshape(ids.shape)]
