"""Writes the cases that the fuzzer starts from into a folder: seeds.py FOLDER. cases.c reads them."""

import io
import itertools
import struct
import sys
from pathlib import Path

import numpy as np
import PIL.Image

SIZES = [(9, 13), (40, 70), (200, 210), (400, 392)]
RAW_FORMS = {"RGB rows": 0, "video frame": 1, "grey rows": 2}
KINDS = ["4:4:4", "4:2:2", "4:2:0", "grey", *RAW_FORMS]
OPTIONS = [{}, {"optimize": True}, {"restart_marker_blocks": 3}, {"restart_marker_rows": 1}]


def stored(rng, size, kind, options):
    """The larger images are smoother, since small files are quicker to fuzz."""
    coarse = rng.integers(0, 256, (*np.minimum(size, 40 if size[0] < 100 else 8), 3), np.uint8)
    image = PIL.Image.fromarray(coarse).resize(size[::-1])
    if kind in RAW_FORMS:
        return image.tobytes()
    buffer, quality = io.BytesIO(), int(rng.integers(60, 101)) if size[0] < 100 else 40
    sampling = {} if kind == "grey" else {"subsampling": kind}
    image.convert("L" if kind == "grey" else "RGB").save(buffer, "JPEG", quality=quality, **sampling, **options)
    return buffer.getvalue()


def step(rng):
    op = rng.integers(13)
    values = [rng.uniform(0.3, 2), 9, 5, 0, 0, 0] if op < 12 else [0.9, 0.3, -2, -0.3, 1.1, 4]
    return struct.pack("<2B6h", op, rng.integers(3), *(int(256 * value) for value in values))


def cut(rng, size):
    corner = rng.integers(-2, np.array(size) // 8 + 1)
    extent = size - rng.integers(0, np.array(size) // 8 + 1)
    result = extent if size[0] < 100 and rng.random() < 0.3 else rng.integers(48, 51, 2)
    settings = struct.pack("<4h8B", *8 * corner, *8 * extent, *result - 1, *rng.integers(0, 12, 6))
    return settings + b"".join(step(rng) for _ in range(3))


def case(rng, size, kind, options):
    table_choice = rng.choice(4, p=[0.3, 0.5, 0.1, 0.1])
    table = bytes([1, 0, 0, 0, *[0] * 40]) if table_choice == 3 else bytes(44)
    width = size[1] if kind in RAW_FORMS else 0
    orientation = rng.integers(9) if rng.random() < 0.5 else 0
    choices = (rng.integers(2), RAW_FORMS.get(kind, 0), orientation, 0, width, table_choice)
    settings, upright = struct.pack("<6BH", *choices, len(table)), size[::-1] if orientation >= 5 else size
    return cut(rng, upright) + cut(rng, upright) + settings + table + stored(rng, size, kind, options)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for number, (size, kind, options) in enumerate(itertools.product(SIZES, KINDS, OPTIONS)):
        if kind not in RAW_FORMS or size[0] < 100:
            (folder / f"seed-{number}").write_bytes(case(rng, size, kind, options))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
