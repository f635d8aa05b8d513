"""Writes the cases that the fuzzer starts from into a folder: seeds.py FOLDER. cases.c reads them."""

import io
import itertools
import struct
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image

from packfmt.codecs.tiles.layout import encode_tiles
from packfmt.fields.instance_masks import Runs
from packfmt.fields.pixels import PIXEL_DTYPES

FILE, FRAME, ROWS, TILES, TILED_ROWS, RUNS = range(6)
COLOURS, VALUES, IDS = range(3)
SMALL, LARGE = [(9, 13), (40, 70)], [(200, 210), (400, 392)]
OPTIONS = [{}, {"optimize": True}, {"restart_marker_blocks": 3}, {"restart_marker_rows": 1}]
PIXELS = [
    *((COLOURS, "uint8", channels) for channels in (1, 3)),
    *((IDS, dtype, 1) for dtype in ("uint8", "uint16")),
    *((VALUES, dtype, channels) for channels, dtype in enumerate(PIXEL_DTYPES[::-1], 1)),
]
# The content, the colour type, the depth and the channels.
PNGS = [
    *((COLOURS, *one) for one in [(0, 2, 1), (0, 8, 1), (2, 8, 3), (3, 4, 1), (3, 8, 1), (4, 8, 2), (6, 8, 4)]),
    *((IDS, *one) for one in [(0, 8, 1), (0, 16, 1), (3, 2, 1)]),
    *((VALUES, *one) for one in [(0, 16, 1), (2, 16, 3), (6, 8, 4), (6, 16, 4)]),
]


class Stored(NamedTuple):
    data: bytes
    size: tuple[int, int]
    kind: int = FILE
    content: int = COLOURS
    dtype: str = "uint8"
    channels: int = 3


def photo(rng, size):
    """The larger images are smoother, since small files are quicker to fuzz."""
    coarse = rng.integers(0, 256, (*np.minimum(size, 40 if size in SMALL else 8), 3), np.uint8)
    return PIL.Image.fromarray(coarse).resize(size[::-1])


def jpegs(rng):
    for size, sampling, options in itertools.product(SMALL + LARGE, ["4:4:4", "4:2:2", "4:2:0", "grey"], OPTIONS):
        image = photo(rng, size).convert("L" if sampling == "grey" else "RGB")
        options = options | ({} if sampling == "grey" else {"subsampling": sampling})
        for progressive in (False, True) if size in SMALL else (False,):
            buffer, quality = io.BytesIO(), int(rng.integers(60, 96)) if size in SMALL else 40
            image.save(buffer, "JPEG", quality=quality, progressive=progressive, **options)
            yield Stored(buffer.getvalue(), size)


def pngs(rng):
    """Their streams are not deflated, and their CRCs are zeros."""
    for size, (content, colour_type, depth, channels) in itertools.product(SMALL, PNGS):
        rows = rng.integers(0, 5, (size[0], 1 + -(-size[1] * depth * channels // 8)), np.uint8)
        chunks = [b"IHDR" + struct.pack(">IIBB3x", *size[::-1], depth, colour_type)]
        chunks += [b"PLTE" + rng.bytes(12), b"tRNS" + rng.bytes(3)] if colour_type == 3 else []
        chunks += [b"IDAT" + rows.tobytes(), b"IEND"]
        data = b"\x89PNG\r\n\x1a\n" + b"".join(struct.pack(">I", len(one) - 4) + one + bytes(4) for one in chunks)
        yield Stored(data, size, FILE, content, "uint16" if depth == 16 else "uint8", channels)


def arrays(rng):
    for size, kind, (content, dtype, channels) in itertools.product(SMALL, (ROWS, TILES, TILED_ROWS), PIXELS):
        pixels = np.asarray(photo(rng, size))[..., np.arange(channels) % 3] // (100 if content == IDS else 1)
        pixels = np.ascontiguousarray(pixels, dtype)
        yield Stored(encode_tiles(pixels) if kind == TILES else pixels.tobytes(), size, kind, content, dtype, channels)
    for size in SMALL * 4:
        yield Stored(photo(rng, size).convert("L").tobytes(), size, FRAME)
        square = (size[1], size[1])
        yield Stored(
            Runs.of(np.asarray(photo(rng, square))[None, ..., 0] > 220).texts[0], square, RUNS, IDS, channels=1
        )


def step(rng, content):
    op = rng.integers(13) if content == COLOURS else rng.choice([1, 2, 11])
    values = [rng.uniform(0.3, 2), 9, 5, 0, 0, 0] if op < 12 else [0.9, 0.3, -2, -0.3, 1.1, 4]
    return struct.pack("<2B6h", op, rng.integers(3), *(int(256 * value) for value in values))


def cut(rng, size, content):
    corner = rng.integers(-2, np.array(size) // 8 + 1)
    extent = size - rng.integers(0, np.array(size) // 8 + 1)
    result = extent if max(size) < 100 and rng.random() < 0.3 else rng.integers(48, 51, 2)
    choices = rng.integers(0, 12, 6)
    if content == IDS:
        choices[3:] = 3, 0, 0
    settings = struct.pack("<4h8B", *8 * corner, *8 * extent, *result - 1, *choices)
    factors = np.int16(256 * rng.uniform(0.2, 1.2) * max(size) / 50 * np.array([0.8, 0.5, 0, -0.5, 0.8, 0]))
    settings += struct.pack("<10h4B", 11, 13, *7 * extent, *factors, *(rng.random(3) < 0.3).tolist(), 0)
    return settings + b"".join(step(rng, content) for _ in range(3))


def case(rng, stored):
    table_choice = rng.choice(4, p=[0.3, 0.5, 0.1, 0.1])
    table = bytes([1, 0, 0, 0, *[0] * 40]) if table_choice == 3 else bytes(44)
    orientation = rng.integers(9) if rng.random() < 0.5 else 0
    pixels = (stored.content, PIXEL_DTYPES.index(stored.dtype), stored.channels - 1, rng.integers(2))
    choices = (rng.integers(2), stored.kind, orientation, *pixels, stored.size[1] % 256, table_choice, 0)
    upright = stored.size[::-1] if orientation >= 5 else stored.size
    patches = cut(rng, upright, stored.content) + cut(rng, upright, stored.content)
    return patches + struct.pack("<10BH", *choices, len(table)) + table + stored.data


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for number, stored in enumerate(itertools.chain(jpegs(rng), pngs(rng), arrays(rng))):
        (folder / f"seed-{number}").write_bytes(case(rng, stored))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
