"""Adding a field to a pack, and reading an added field from the cold disk."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import packfmt
from benchmarks.bench import in_turns
from benchmarks.suites.peers import photos_for

RECORDS, LATENT = 1_000_000, packfmt.Array("bfloat16", (4, 32, 32))


def run(bench):
    table = bench.made("million", write_table)
    formats = {"packfmt": ("suites.columns:add_scores", table)}
    if bench.wants("lance"):
        formats["Lance"] = "readers.lance:add_scores", bench.written_by("lance", table, records=RECORDS)
    for name, result in in_turns({name: added_to_a_copy(bench, *how) for name, how in formats.items()}).items():
        yield {
            "Work": f"{name} adds a float to a million records",
            "Seconds": result["seconds"],
            "MB written": result["written"],
        }

    photos = photos_for(bench, "packfmt")
    path = bench.disk.place(bench.made("latents", lambda folder: with_latents(photos, folder), photos))
    latent_mb = LATENT.fixed.nbytes / 1e6
    for work, fields, size in (
        ("Images alone, cold", ["image"], bench.photo_mb),
        ("Images and an added 8 KB, cold", ["image", "latent"], bench.photo_mb + latent_mb),
        ("The added 8 KB alone, cold", ["latent"], latent_mb),
    ):
        bench.disk.cold()
        result = bench.trial("readers.packfmt:read", path, seconds=600, decode=False, fields=fields)
        yield {"Work": work, "Seconds": result["seconds"], "Records/s": result["rate"], "MB/s": result["rate"] * size}


def added_to_a_copy(bench, function, source):
    def size(folder):
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    def run():
        with tempfile.TemporaryDirectory(dir=bench.work) as folder:
            copy = shutil.copytree(source, Path(folder) / "copy")
            return bench.trial(function, copy) | {"written": (size(copy) - size(source)) / 1e6}

    return run


def write_table(folder):
    with packfmt.Writer(folder, {"n": int, "data": packfmt.Array("uint8", (100,))}) as writer:
        writer.write_batch(
            {
                "n": np.arange(RECORDS),
                "data": np.random.default_rng(0).integers(256, size=(RECORDS, 100), dtype=np.uint8),
            }
        )


def add_scores(path):
    scores = np.random.default_rng(0).random(RECORDS)
    return lambda: [packfmt.add_fields(path, {"score": scores}) or RECORDS]


def with_latents(photos, folder):
    shutil.copytree(photos, folder, dirs_exist_ok=True)
    latents = np.random.default_rng(0).standard_normal((len(packfmt.open(folder)), *LATENT.shape), np.float32)
    packfmt.add_fields(folder, {"latent": latents}, schema={"latent": LATENT})
