"""The compiled core from the page cache: clips, packs without seek tables, floats, and a busy neighbour."""

import atexit
import os
import subprocess
import sys
import threading

from benchmarks.bench import in_turns
from benchmarks.readers.packfmt import read
from benchmarks.suites.peers import photos_for

READ = "readers.packfmt:read"


def run(bench):
    def build_without_the_core(folder):
        script = "import packfmt, sys; packfmt.build(sys.argv[1], sys.argv[2], kind='images')"
        command = [sys.executable, "-c", script, bench.photos, folder]
        subprocess.run(command, env=os.environ | {"PACKFMT_CORE": "off"}, check=True)

    photos = photos_for(bench, "packfmt")
    without_tables = bench.made("without-seek-tables", build_without_the_core, bench.photos)
    bursts = bench.pack(bench.bursts, kind="frames")
    trials = {
        "Clips of 32 frames": bench.warm_trial(READ, bursts, decode=True, batch_size=8, clip={"frames": 32}),
        "Photos without seek tables": bench.warm_trial(READ, without_tables, decode=True),
        "Photos, normalised to float32": bench.warm_trial("suites.core:floats", photos, has_core=True),
        "The same on the reference path": bench.warm_trial("suites.core:floats", photos, has_core=False),
        "Photos beside a busy Python thread": bench.warm_trial("suites.core:beside_a_thread", photos),
        "Photos beside a busy process": bench.warm_trial("suites.core:beside_a_process", photos),
    }
    for work, result in in_turns(trials).items():
        yield {"Work": work, "Samples/s": result["rate"]}


def floats(path, has_core):
    import packfmt.torch

    if not has_core:
        packfmt.core.kernels = None
    loader = packfmt.torch.Loader(path, 64, crop=packfmt.RandomResizedCrop(224, flip=True), mean=0.45, std=0.25)
    return lambda: (len(batch["index"]) for batch in loader)


def beside_a_thread(path):
    def spin():
        while True:
            pass

    start = read(path, decode=True)
    threading.Thread(target=spin, daemon=True).start()
    return start


def beside_a_process(path):
    atexit.register(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
    return read(path, decode=True)
