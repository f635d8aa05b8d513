"""A build whose source and pack share the cold disk."""

import shutil

import packfmt


def run(bench):
    source = bench.disk.place(bench.photos, gib=6)
    for memory in ("512MiB", "2GiB"):
        bench.disk.cold()
        result = bench.trial("suites.building:build", source, memory=memory, seconds=3600)
        shutil.rmtree(f"{source}.pack")
        yield {
            "`--memory`": memory,
            "MB/s": result["rate"] * bench.photo_mb,
            "Seconds": result["seconds"],
            "Memory, MiB": result["memory"] >> 20,
        }


def build(path, memory):
    return lambda: [packfmt.build(path, f"{path}.pack", memory=memory).records]
