"""Pack a folder of images, read a shuffled epoch and print the rate. It needs neither torch nor a GPU.

python examples/demo.py [FOLDER]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import PIL.Image

import packfmt


def generate(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    for number in range(1000):
        path = folder / f"class-{number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)).resize((480, 360)).save(path, quality=90)
    return folder


def main(work: Path) -> None:
    source = sys.argv[1] if len(sys.argv) > 1 else generate(work / "images")
    pack = packfmt.open(packfmt.build(source, work / "demo.pack", kind="images", progress=True))
    print(pack)
    began, images = time.perf_counter(), 0
    with packfmt.Loader(pack, batch_size=64, crop=packfmt.RandomResizedCrop(224, flip=True)) as loader:
        for batch in loader:
            images += len(batch["image"])
    seconds = time.perf_counter() - began
    print(f"Read a shuffled epoch of {images:,} images in {seconds:.2f} s: {images / seconds:,.0f} images/s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        try:
            main(Path(work))
        except packfmt.PackError as error:
            sys.exit(f"Error: {error}")
