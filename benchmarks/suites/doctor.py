"""The doctor's forecasts beside measured epochs, on the disk under test and on the work folder's."""

import os
import time

from benchmarks.disks import RealDisk
from benchmarks.suites.peers import photos_for
from packfmt.doctor import diagnose


def run(bench):
    workers, own = len(os.sched_getaffinity(0)), RealDisk(bench.work)
    try:
        for name, disk in (("The slow one", bench.disk), ("The machine's own", own)):
            for reader in ("imagefolder", "packfmt"):
                path = disk.place(photos_for(bench, reader))
                disk.cold()
                began = time.perf_counter()
                report = diagnose(path)
                row = {
                    "Disk": name,
                    "Path": report["kind"],
                    "Took, s": time.perf_counter() - began,
                    "Bottleneck": report["bottleneck"],
                }
                disk.cold()
                # Small batches, or much of what slow workers have read would not be delivered yet.
                options = {"workers": 8, "batch_size": 4} if report["bottleneck"] == "seeks" else {"workers": workers}
                measured = bench.trial(f"readers.{reader}:read", path, decode=True, **options)["rate"]
                yield row | {
                    "Forecast now": report["forecast"]["now"],
                    "Measured": measured,
                    "Forecast when packed": report["forecast"]["packed"],
                }
    finally:
        own.close()
