"""From the page cache: encoded bytes, and a random resized crop to 224 with a flip."""

import os
from pathlib import Path

from benchmarks.suites.peers import NAMES, photos_for


def run(bench):
    workers, trials = len(os.sched_getaffinity(0)), []
    for reader in filter(bench.wants, NAMES):
        path, options = photos_for(bench, reader), {"cached": True} if reader == "ffcv" else {}
        trials.append((reader, "bytes", path, options))
        if reader == "ffcv":
            trials.append((reader, "small", bench.written_by(reader, bench.photos, max_side=512), options))
            continue
        trials.append((reader, "originals", path, options))
        if reader == "packfmt":
            trials.append((reader, "small", bench.pack(bench.photos, kind="images", max_side=512, quality=90), options))
    results = {}
    for reader, work, path, options in trials:
        fill_cache(path)
        # Long runs: a short one mostly measures how much a reader fills its buffers with.
        limits = {"warm_up": 0.5 if work != "bytes" else bench.seconds, "seconds": 2 * bench.seconds}
        results[reader, work] = bench.trial(
            f"readers.{reader}:read", path, decode=work != "bytes", workers=workers, **limits, **options
        )

    def figure(reader, work, name, scale=1.0):
        return results[reader, work][name] * scale if (reader, work) in results else None

    for reader in filter(bench.wants, NAMES):
        decoded = "small" if reader == "ffcv" else "originals"
        yield {
            "Reader": NAMES[reader],
            "Bytes, MB/s": figure(reader, "bytes", "rate", bench.photo_mb),
            "Originals, images/s": figure(reader, "originals", "rate"),
            "512 px, images/s": figure(reader, "small", "rate"),
            "First batch, s": figure(reader, decoded, "first"),
            "p99 wait, s": figure(reader, decoded, "p99"),
            "Memory, MiB": figure(reader, decoded, "memory", 2**-20),
        }


def fill_cache(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb") as file:
            while file.read(1 << 20):
                pass
