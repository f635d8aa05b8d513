"""Folders of such images, made from the photos. Each has `images/0`, and some have `masks/0` or `small/0`."""

import io
import os
from functools import partial
from itertools import islice

import numpy as np
import PIL.Image
import PIL.ImageFilter
import tifffile


def folder_for(bench, work):
    make, distinct, count = _WORKS[work]

    def fill(folder):
        photos = some_photos(bench)
        for number in range(distinct):
            for name, data in make(photos, np.random.default_rng(number)).items():
                kind, suffix = name.split(".")
                (folder / kind / "0").mkdir(parents=True, exist_ok=True)
                (first := folder / f"{kind}/0/{number}.{suffix}").write_bytes(data)
                for copy in range(number + distinct, count, distinct):
                    os.link(first, first.with_stem(str(copy)))

    return bench.made(work, fill, bench.photos)


def some_photos(bench):
    paths = {path.stat().st_size: path for path in sorted(bench.photos.glob("*/*.*"))}  # without the copies
    return [PIL.Image.open(path).convert("RGB") for path in islice(paths.values(), 250)]


def collage(photos, rng, height, width):
    """Photos at half their size, which leaves nothing of JPEG's smoothing. So they are as hard to compress as any."""
    image, top = PIL.Image.new("RGB", (width, height)), 0
    while top < height:
        row, left = [], 0
        while left < width:
            row.append(photos[rng.integers(len(photos))].reduce(2))
            image.paste(row[-1], (left, top))
            left += row[-1].width
        top += min(photo.height for photo in row)
    return image


def file_of(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def _progressive(photos, rng):
    return {"images.jpg": file_of(photos[rng.integers(len(photos))], "JPEG", quality=90, progressive=True)}


def _masked(photos, rng):
    photo = photos[rng.integers(len(photos))]
    mask = photo.convert("L").filter(PIL.ImageFilter.GaussianBlur(12)).point(lambda grey: grey // 48)
    return {"images.jpg": file_of(photo, "JPEG", quality=90), "masks.png": file_of(mask, "PNG", icc_profile=None)}


def _png(photos, rng):
    return {"images.png": file_of(collage(photos, rng, 512, 512), "PNG")}


def _large(photos, rng):
    return {"images.png": file_of(collage(photos, rng, 1356, 2040), "PNG")}


def _pair(height, width, photos, rng):
    image = collage(photos, rng, height, width)
    return {"images.png": file_of(image, "PNG"), "small.png": file_of(image.reduce(4), "PNG")}


def _bands(photos, rng):
    """Mixtures of the colours in 12 bits, with a sensor's noise."""
    bands = np.asarray(collage(photos, rng, 256, 256)) @ rng.dirichlet([1, 1, 1], 13).T * 15 + 100
    bands = np.uint16(bands + rng.normal(0, 8, bands.shape))
    tifffile.imwrite(buffer := io.BytesIO(), bands, photometric="minisblack", planarconfig="contig", compression="zlib")
    return {"images.tif": buffer.getvalue()}


# How an image is made, how many differ, and how many there are.
_WORKS = {
    "progressive": (_progressive, 250, 8000),
    "masked": (_masked, 250, 6000),
    "png": (_png, 100, 2000),
    "large": (_large, 16, 256),
    "large_pairs": (partial(_pair, 1356, 2040), 16, 256),
    "cut_pairs": (partial(_pair, 480, 480), 100, 2000),
    "bands": (_bands, 50, 1000),
}
