"""From the page cache: encoded bytes, and a random resized crop to 224 with a flip."""

import os

from benchmarks.bench import in_turns
from benchmarks.suites.peers import NAMES, photos_for

_ONLY = {"ffcv": ["bytes"], "turboloader": ["originals"]}


def run(bench):
    workers, trials = len(os.sched_getaffinity(0)), {}
    for reader in filter(bench.wants, NAMES):
        paths = dict.fromkeys(_ONLY.get(reader, ["bytes", "originals"]), photos_for(bench, reader))
        if reader == "packfmt":
            paths["small"] = bench.small_photos
        elif reader == "ffcv":
            paths["small"] = bench.written_by(reader, bench.photos, max_side=512)
        for work, path in paths.items():
            options = {"cached": True} if reader in ("ffcv", "ferroload") else {}
            trials[reader, work] = bench.warm_trial(
                f"readers.{reader}:read", path, decode=work != "bytes", workers=workers, **options
            )
    results = in_turns(trials)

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
