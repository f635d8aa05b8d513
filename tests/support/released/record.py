"""Writes the golden files of a release, once: `python -m released.record` in `tests`, with that release installed."""

import json
import os
import pickle
import tempfile
import warnings
from pathlib import Path

import numpy as np
from helpers import encoded, picture, video_file, write_files

import packfmt
import packfmt.torch
from released import GOLDEN, interface, orders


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
        files = {f"{'ab'[n % 2]}/{n}.png": encoded(picture(n, *size), "PNG") for n, size in sizes.items()}
        source = write_files(work / str(quality), files)
        packfmt.build(source, GOLDEN / "photos.pack", max_side=96, quality=quality, append=True)
    videos = {
        f"{'ab'[n % 2]}/{n}.mp4": video_file([np.roll(picture(n, 24, 32), 2 * at, 1) for at in range(3 + n)])
        for n in range(8)
    }
    packfmt.build(write_files(work / "videos", videos), GOLDEN / "videos.pack", quality=75)


def write_pickles():
    """They name their packs relative to the golden folder, so that they open in any clone."""
    os.chdir(GOLDEN)
    mixed, appended, photos, videos = packs = list(map(orders.stored, ("mixed", "appended", "photos", "videos")))
    for pack in packs:
        pack.path = pack.selection.stores[0].folder = os.path.basename(pack.path)
    every_type = packfmt.open("../v1.pack")
    every_type.selection.stores[0].folder = "../v1.pack"
    plain = {"whole": every_type, "subset": photos.subset([5, 1, 1]), "joined": packfmt.concat([mixed, appended])}
    datasets = {
        "Dataset": packfmt.torch.Dataset(videos, clip=packfmt.Clip(2, start="first")),
        "ImageFolder": packfmt.torch.ImageFolder(photos),
        "TensorDataset": packfmt.torch.TensorDataset(mixed, ["label"]),
    }
    Path("packs.pickle").write_bytes(pickle.dumps(plain, 4))
    Path("datasets.pickle").write_bytes(pickle.dumps(datasets, 4))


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
    modules = ("packfmt", "packfmt.doctor", "packfmt.torch", "packfmt.dali")
    names = {f"{module}:{name}": value for module in modules for name, value in interface.names_of(module).items()}
    write_json("names.json", names)
    write_json("flags.json", interface.flags())
    write_json("members.json", interface.members(work))
    write_pickles()


if __name__ == "__main__":
    warnings.simplefilter("ignore", packfmt.PackWarning)
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
