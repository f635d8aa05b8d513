"""The compiled core from the page cache: clips, packs without seek tables, floats, and a busy neighbour."""

import atexit
import subprocess
import sys
import threading

from benchmarks.bench import in_turns
from benchmarks.readers.packfmt import read
from benchmarks.suites.peers import photos_for

OURS, RELEASED = "readers.packfmt:read", "readers.released:read"


def run(bench):
    photos, old_photos = photos_for(bench, "packfmt"), photos_for(bench, "released")
    bursts, old_bursts = (
        bench.pack(bench.bursts, kind="frames"),
        bench.written_by("released", bench.bursts, kind="frames"),
    )
    clips = {"decode": True, "batch_size": 8, "clip": {"frames": 32}}
    cases = {
        ("Clips of 32 frames", "packfmt 1.0"): (
            bench.warm_trial(OURS, bursts, **clips),
            bench.warm_trial(RELEASED, old_bursts, **clips),
        ),
        ("Photos in a pack of 1.0, without seek tables", "packfmt 1.0"): (
            bench.warm_trial(OURS, old_photos, decode=True),
            bench.warm_trial(RELEASED, old_photos, decode=True),
        ),
        ("Photos, normalised to float32", "The plain path"): (
            bench.warm_trial("suites.core:floats", photos, has_core=True),
            bench.warm_trial("suites.core:floats", photos, has_core=False),
        ),
        ("Photos beside a busy Python thread", "Beside a busy process"): (
            bench.warm_trial("suites.core:beside_a_thread", photos),
            bench.warm_trial("suites.core:beside_a_process", photos),
        ),
    }
    results = in_turns({(case, side): trial for case, pair in cases.items() for side, trial in enumerate(pair)})
    for case in cases:
        ours, theirs = (results[case, side]["rate"] for side in (0, 1))
        yield {"Work": case[0], "Samples/s": ours, "Against": case[1], "Its samples/s": theirs, "Ratio": ours / theirs}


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
