"""A build whose source and pack share the cold disk."""

import shutil

import packfmt


def run(bench):
    source = bench.disk.place(bench.photos, gib=6)
    bench.disk.cold()
    result = bench.trial("suites.building:build", source, seconds=3600)
    shutil.rmtree(f"{source}.pack")
    yield {"MB/s": result["rate"] * bench.photo_mb, "Seconds": result["seconds"], "Memory, MiB": result["memory"] >> 20}


def build(path):
    return lambda: [packfmt.build(path, f"{path}.pack", memory="512MiB").records]
