"""Builds of the photos: with source and pack on the cold disk, and from the page cache, where the CPU sets the pace."""

import shutil
from functools import partial
from pathlib import Path

from benchmarks.bench import fill_cache, in_turns
from benchmarks.suites.peers import NAMES


def run(bench):
    def build(reader, source, destination, prepare, **options):
        prepare()
        result = bench.trial(f"readers.{reader}:build", source, destination=str(destination), seconds=3600, **options)
        shutil.rmtree(destination)
        return result

    readers, on_disk = list(filter(bench.wants, ("packfmt", "released"))), bench.disk.place(bench.photos, gib=6)
    cold = {
        reader: build(reader, on_disk, Path(f"{on_disk}.pack"), bench.disk.cold, memory="512MiB") for reader in readers
    }
    from_cache = (bench.photos, bench.work / "built.pack", partial(fill_cache, bench.photos))
    warm = in_turns({reader: partial(build, reader, *from_cache) for reader in readers})
    for reader in readers:
        yield {
            "Builder": NAMES[reader],
            "Cold, MB/s": cold[reader]["rate"] * bench.photo_mb,
            "Cold, memory, MiB": cold[reader]["memory"] >> 20,
            "Warm, MB/s": warm[reader]["rate"] * bench.photo_mb,
        }
