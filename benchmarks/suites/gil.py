"""The share of a sample's work that holds the GIL, by sampling a running loader with py-spy."""

import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.bench import fill_cache
from benchmarks.environments import python_for
from benchmarks.suites.peers import photos_for
from benchmarks.suites.pixels import pack_for

RATE, SECONDS = 400, 12
LOOP = """
import sys, packfmt
loader = packfmt.Loader(sys.argv[1], 256, crop=packfmt.RandomResizedCrop(224, flip=True), threads=1, window="256MiB")
while True:
    for batch in loader:
        pass
"""


def run(bench):
    spy = Path(python_for("py-spy", bench.work)).with_name("py-spy")
    packs = {
        "Originals": photos_for(bench, "packfmt"),
        "512 px": bench.small_photos,
        "JPEGs with masks": pack_for(bench, "masked", None),
        "PNGs": pack_for(bench, "png", None),
        "Tiles": pack_for(bench, "png", "tiles"),
        "13 bands": pack_for(bench, "bands", "tiles"),
    }
    for name, path in packs.items():
        fill_cache(path)
        process, stacks = psutil.Popen([sys.executable, "-c", LOOP, path]), bench.work / "gil.txt"
        try:
            time.sleep(3)
            before = sum(process.cpu_times()[:2])
            record = [spy, "record", "--gil", "--nonblocking", "-f", "raw", "-o", stacks, "-p", str(process.pid)]
            subprocess.run([*record, "-r", str(RATE), "-d", str(SECONDS)], check=True, capture_output=True)
            work = sum(process.cpu_times()[:2]) - before
        finally:
            process.kill()
        held = sum(int(line.rpartition(" ")[2]) for line in stacks.read_text().splitlines()) / RATE
        yield {"Pack": name, "CPU time that holds the GIL, %": 100 * held / work}
