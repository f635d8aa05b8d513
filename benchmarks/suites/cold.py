"""Shuffled, encoded bytes from the cold disk."""

from benchmarks.suites.peers import NAMES, photos_for


def run(bench):
    for reader in filter(bench.wants, NAMES):
        path = bench.disk.place(photos_for(bench, reader))
        for workers in (8, 1) if reader == "webdataset" else (8,):
            row = {"Reader": NAMES[reader] + (", 1 worker" if workers == 1 else "")}
            for read_ahead in bench.disk.read_aheads:
                bench.disk.cold(read_ahead)
                before = bench.disk.bytes_read()
                result = bench.trial(f"readers.{reader}:read", path, decode=False, workers=workers)
                at = " at 4 MiB" if read_ahead == 4096 else ""
                row[f"MB/s{at}"] = result["rate"] * bench.photo_mb
                if before is not None:
                    row[f"Disk MB/s{at}"] = (bench.disk.bytes_read() - before) / 1e6 / result["seconds"]
                if not at:
                    row |= {
                        "First batch, s": result["first"],
                        "p99 wait, s": result["p99"],
                        "Memory, MiB": result["memory"] >> 20,
                    }
            yield row
