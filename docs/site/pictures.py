"""Makes the manual's pictures of crops, mosaics and buckets, with packfmt's loader. `make docs-pictures` runs it."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import packfmt
from packfmt import augment

FOLDER = Path(__file__).parents[1] / "pictures"
SIZES = [(480, 320), (320, 480), (400, 400), (600, 260)]
SKIES = ["#bfe0f5", "#f7d9b8", "#d5cdf0", "#cfeee3", "#f4cdd8"]
ROOFS = ["#b5482f", "#3f5f8a", "#6b4f3a"]
GAP, CAPTION = 12, 22


def scene(number):
    """A house and a tree under a sun, and a box round each."""
    rng = np.random.default_rng(number)
    width, height = SIZES[number % len(SIZES)]
    image = Image.new("RGB", (width, height), SKIES[number % len(SKIES)])
    draw, side, ground = ImageDraw.Draw(image), min(width, height) * rng.uniform(0.3, 0.4), 0.8 * height
    draw.rectangle((0, 0.65 * height, width, height), "#8fbf6f")
    left, top = width * rng.uniform(0.08, 0.18), ground - 1.2 * side
    house = (left, top, left + side, ground)
    draw.rectangle((left, top + side / 2, left + side, ground), "#fbf3df")
    draw.polygon([(left, top + side / 2), (left + side / 2, top), (left + side, top + side / 2)], ROOFS[number % 3])
    draw.rectangle((left + 0.15 * side, ground - 0.45 * side, left + 0.4 * side, ground), "#7a5230")
    left = width * rng.uniform(0.6, 0.68)
    tree = (left, top, left + 0.7 * side, ground)
    draw.rectangle((left + 0.28 * side, top + side / 2, left + 0.42 * side, ground), "#7a5230")
    draw.ellipse((left, top, left + 0.7 * side, top + 0.8 * side), "#2f7d4a")
    left, top = width * rng.uniform(0.4, 0.7), 0.07 * height
    sun = (left, top, left + 0.45 * side, top + 0.45 * side)
    draw.ellipse(sun, "#f5b921")
    return {"image": np.asarray(image), "boxes": np.array([house, tree, sun], np.float32)}


def drawn(batch):
    images = [Image.fromarray(pixels) for pixels in batch["image"]]
    for image, boxes in zip(images, batch["boxes"], strict=True):
        for box in boxes:
            ImageDraw.Draw(image).rectangle(box.tolist(), outline="#d4145a", width=2)
    return images


def first_batch(pack, count, **keywords):
    with packfmt.Loader(pack, count, **keywords) as loader:
        return drawn(next(iter(loader)))


def save(name, rows):
    """Each row is a list of images with their captions."""
    width = max(sum(image.width + GAP for image, _ in row) for row in rows) + GAP
    heights = [max(image.height for image, _ in row) + CAPTION + GAP for row in rows]
    sheet, top = Image.new("RGB", (width, sum(heights) + GAP), "white"), GAP
    for row, height in zip(rows, heights, strict=True):
        left = GAP
        for image, caption in row:
            ImageDraw.Draw(sheet).text((left, top), caption, "black", ImageFont.load_default(15))
            sheet.paste(image, (left, top + CAPTION))
            left += image.width + GAP
        top += height
    sheet.quantize(128, Image.Quantize.FASTOCTREE).save(FOLDER / f"{name}.png", optimize=True)


def draw_crops(pack):
    crops = {
        "The whole image": packfmt.Resize(short_side=160),
        "CenterCrop": packfmt.CenterCrop(160, resize=180),
        "Letterbox": packfmt.Letterbox(160),
        "Resize": packfmt.Resize((160, 160)),
    }
    random_crops = {
        "RandomResizedCrop": packfmt.RandomResizedCrop(160, flip=True),
        "RandomCrop with zoom": packfmt.RandomCrop(160, resize=160, zoom=(0.4, 1.6), pad_if_needed=True),
    }
    rows = [[(first_batch(pack.subset([0]), 1, crop=crop)[0], name) for name, crop in crops.items()]]
    for name, crop in random_crops.items():
        rows.append(list(zip(first_batch(pack.subset([0] * 5), 5, crop=crop), [name, *[""] * 4], strict=True)))
    save("crops", rows)


def draw_mosaics(pack):
    crop = packfmt.Mosaic(280, zoom=(0.5, 0.8), flip=True)
    plain, turned = (first_batch(pack, 4, crop=crop, augment=more) for more in (None, [augment.RandomAffine((10, 20))]))
    save("mosaics", [[(plain[0], "Mosaic"), (plain[1], ""), (turned[2], "Mosaic with RandomAffine")]])


def draw_buckets(pack):
    with packfmt.Loader(pack, 2, crop=packfmt.Buckets(160 * 160, multiple=16)) as loader:
        batches = {batch["image"].shape[1:3]: drawn(batch) for batch in loader}
    pairs = [[(one, f"A batch of {h} x {w}"), (other, "")] for (h, w), (one, other) in sorted(batches.items())]
    save("buckets", [pairs[0] + pairs[-1], pairs[1] + pairs[-2]])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        with packfmt.Writer(f"{work}/scenes.pack", {"image": packfmt.Image(), "boxes": packfmt.Boxes()}) as writer:
            for number in range(16):
                writer.write(scene(number))
        with packfmt.open(f"{work}/scenes.pack") as scenes:
            draw_crops(scenes)
            draw_mosaics(scenes)
            draw_buckets(scenes)
