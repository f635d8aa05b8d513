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
    from_disk = partial(build, on_disk, Path(f"{on_disk}.pack"), bench.disk.cold)
    cold = in_turns({"default": from_disk, "small": partial(from_disk, memory="512MiB")})
    from_cache = partial(build, bench.photos, bench.work / "built.pack", partial(fill_cache, bench.photos))
    warm = in_turns({"warm": from_cache})["warm"]
    for name, result in {"Cold": cold["default"], "Cold, with `--memory 512MiB`": cold["small"], "Warm": warm}.items():
        yield {"Build": name, "MB/s": result["rate"] * bench.photo_mb, "Memory, MiB": result["memory"] >> 20}
