"""Builds of the photos: with source and pack on the cold disk, and from the page cache, where the CPU sets the pace."""

import shutil
from functools import partial
from pathlib import Path

from benchmarks.bench import fill_cache, in_turns


def run(bench):
    def build(source, destination, prepare, **options):
        prepare()
        result = bench.trial("readers.packfmt:build", source, destination=str(destination), seconds=3600, **options)
        shutil.rmtree(destination)
        return result

    on_disk = bench.disk.place(bench.photos, gib=6)
    cold = build(on_disk, Path(f"{on_disk}.pack"), bench.disk.cold, memory="512MiB")
    from_cache = partial(build, bench.photos, bench.work / "built.pack", partial(fill_cache, bench.photos))
    warm = in_turns({"warm": from_cache})["warm"]
    yield {
        "Cold, MB/s": cold["rate"] * bench.photo_mb,
        "Cold, memory, MiB": cold["memory"] >> 20,
        "Warm, MB/s": warm["rate"] * bench.photo_mb,
    }
