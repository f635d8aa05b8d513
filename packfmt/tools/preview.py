"""A contact sheet: a labelled sample of a pack, to check by eye."""

import os
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from packfmt.base.errors import PackError, UsageError, file_errors, whole_number
from packfmt.base.rng import key_of, permutation
from packfmt.base.text import printable, quoted
from packfmt.fields import Schema
from packfmt.fields.image import as_raw_image
from packfmt.reading.pack import Pack, open_pack
from packfmt.reading.privacy import readers_of_packs
from packfmt.storage.durable import open_private
from packfmt.tools.thumbnails import thumbnail_of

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
    for at, number in enumerate(numbers):
        frames = None if lengths is None else np.unique(np.linspace(0, lengths[number] - 1, tiles).round().astype(int))
        record = pack.read(number, [n for n in schema if n == name or n not in schema.videos], frames=frames)
        x, y = _GAP + at % across * width, _GAP + at // across * height
        images = record[name] if is_video else [record[name]]
        for step, pixels in enumerate(images):
            if pixels is not None:
                tile = thumbnail_of(pixels, record, schema, _TILE)
                sheet.paste(
                    tile, (x + step * (_TILE + _GAP) + (_TILE - tile.width) // 2, y + (_TILE - tile.height) // 2)
                )
        _caption(sheet, (x, y + _TILE + 2), width - _GAP, [f"{number}: {_label(record, pack)}", record.get("key", "")])
    if out is not None:
        _save(sheet, out, pack)
    return sheet


def _save(sheet: PIL.Image.Image, out: str | os.PathLike[str], pack: Pack) -> None:
    readers = readers_of_packs((stored.storage for stored in pack.selection.packs), [out])
    with file_errors(out), open(out, "wb", opener=None if readers.everyone else open_private) as file:
        readers.limit(out)  # it may have been there before
        sheet.save(file)


def _can_be_drawn(schema: Schema, name: str) -> bool:
    return not schema.media[name].holds_ids if name in schema.media else as_raw_image(schema[name]) is not None


def _label(record: dict[str, Any], pack: Pack) -> str:
    names, label = dict(enumerate(pack.classes or ())), record.get("label")
    if label is None:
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
