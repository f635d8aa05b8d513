"""Eight rank processes on one cold disk."""

import multiprocessing
import time

import packfmt
from benchmarks.suites.peers import photos_for

RANKS = 8


def run(bench):
    path = bench.disk.place(photos_for(bench, "packfmt"))
    half = sum(file.stat().st_size for file in path.iterdir()) // 2
    cases = {
        "Defaults": {},
        "`cache=0`": {"cache": 0},
        "In lockstep": {"lockstep": True},
        "In lockstep, `cache=0`": {"lockstep": True, "cache": 0},
        "Second epoch, half the pack cached": {"cache": half, "epochs": 2},
    }
    for name, options in cases.items():
        bench.disk.cold()
        barrier, results = multiprocessing.Barrier(RANKS), multiprocessing.SimpleQueue()
        ranks = [
            multiprocessing.Process(target=_rank, args=(path, rank, barrier, results), kwargs=options)
            for rank in range(RANKS)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
        sizes, seconds = zip(*(results.get() for process in ranks if not process.exitcode), strict=True)
        yield {"Case": name, "MB/s together": sum(sizes) / 1e6 / max(seconds)}


def _rank(path, rank, barrier, results, lockstep=False, epochs=1, **options):
    for epoch in range(epochs):
        barrier.wait(600)
        began, size = time.perf_counter(), 0
        # A new loader for each epoch, so that nothing read ahead counts.
        with packfmt.Loader(path, 32, decode=False, rank=rank, world_size=RANKS, **options) as loader:
            loader.set_epoch(epoch)
            for batch in loader:
                size += sum(map(len, batch["image"]))
                if lockstep:
                    barrier.wait(600)
    results.put((size, time.perf_counter() - began))
