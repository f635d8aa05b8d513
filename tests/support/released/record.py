"""Writes the golden files of a release, once: `python -m released.record` in `tests/support`, with it installed."""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
from helpers import encoded, synthetic_image, video_file, write_files

import packfmt
import packfmt.torch
from released import GOLDEN, orders


def write_rows(name, count, unit, first=0, **options):
    with packfmt.Writer(GOLDEN / f"{name}.pack", {"label": int, "zeros": bytes}, **options) as writer:
        for n in range(first, first + count):
            writer.write({"label": n * 5 // count % 5, "zeros": bytes(unit * (1 + n * n % 11))})


def write_packs(work):
    write_rows("mixed", 400, 800, shuffle=True, shard_size=2000)
    write_rows("sorted", 300, 800)
    for first in (0, 100, 200):
        write_rows("appended", 100, 1500, first, shuffle=True, append=True)
    write_rows("large", 200, 3 << 20, shuffle=True)
    write_rows("large-sorted", 300, 1 << 19)
    for first, quality in ((0, 90), (6, 97)):  # with and without chroma subsampling
        sizes = {n: (50 + 9 * n, 130 - 7 * n) for n in range(first, first + (6 if quality == 90 else 2))}
        files = {f"{'ab'[n % 2]}/{n}.png": encoded(synthetic_image(n, *size), "PNG") for n, size in sizes.items()}
        source = write_files(work / str(quality), files)
        packfmt.build(source, GOLDEN / "photos.pack", max_side=96, quality=quality, append=True)
    videos = {
        f"{'ab'[n % 2]}/{n}.mp4": video_file([np.roll(synthetic_image(n, 24, 32), 2 * at, 1) for at in range(3 + n)])
        for n in range(8)
    }
    packfmt.build(write_files(work / "videos", videos), GOLDEN / "videos.pack", quality=75)


def write_json(name, entries):
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    (GOLDEN / name).write_text(f"{{\n{lines}\n}}\n")


def record(work):
    GOLDEN.mkdir()  # fails if it exists: what a release gave is never recorded again
    write_packs(work)
    results = {"splits": orders.splits(), "bare files": orders.bare_file_orders(work)}
    for name, case in (orders.LOADER_CASES | orders.SAMPLER_CASES).items():
        state = case.state()
        results[name] = {"epochs": case.epochs(), "state": state, "resumed": case.resumed(state)}
    write_json("orders.json", results)
    np.savez_compressed(GOLDEN / "pixels.npz", **orders.pixels())


if __name__ == "__main__":
    warnings.simplefilter("ignore", packfmt.PackWarning)
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
