"""Mapped tensors, tables and small raw images, from the page cache."""

import os
import time
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch

import packfmt.torch
from benchmarks.bench import in_turns

ROWS, BATCH = 1_000_000, 256


def run(bench):
    x = np.random.default_rng(0).standard_normal((ROWS, 16), np.float32)

    def write(folder):
        np.save(folder / "x.npy", x)
        pyarrow.csv.write_csv(pa.table({f"f{n}": column for n, column in enumerate(x.T)}), folder / "x.csv")

    files = bench.made("rows", write)
    arrays = bench.pack(files / "x.npy")
    ours, theirs = packfmt.torch.TensorDataset(arrays), torch.utils.data.TensorDataset(torch.from_numpy(x))
    yield _row(
        "Open a TensorDataset and read an item, ms", 1e3 * _seconds(lambda: packfmt.torch.TensorDataset(arrays)[0])
    )
    batches = torch.randperm(ROWS).split(BATCH)
    rates = [ROWS / _seconds(lambda: [dataset[batch] for batch in batches]) / 1e6 for dataset in (ours, theirs)]  # noqa: B023
    yield _row("`dataset[indices]`, million rows/s", *rates, "torch's TensorDataset in RAM")
    loaders = [
        torch.utils.data.DataLoader(dataset, batch_sampler=[batch.tolist() for batch in batches[:400]])
        for dataset in (ours, theirs)
    ]
    rates = [400 * BATCH / _seconds(lambda: list(loader)) / 1e6 for loader in loaders]  # noqa: B023
    yield _row("The same under a DataLoader, million rows/s", *rates, "torch's TensorDataset in RAM")
    tables = {"16 columns": bench.pack(files / "x.csv"), "stacked": bench.pack(files / "x.csv", stack="x")}
    trials = {name: bench.warm_trial("suites.tensors:rows", path, warm_up=0) for name, path in tables.items()}
    results = in_turns({**trials, "Arrow": bench.warm_trial("suites.tensors:parse", files, warm_up=0)})
    for name in tables:
        work = f"The first shuffled epoch of a million rows, {name}, s"
        yield _row(work, results[name]["seconds"], results["Arrow"]["seconds"], "Arrow parsing the CSV on one thread")
    if bench.cifar_source:
        jpegs, workers = bench.cifar("train"), len(os.sched_getaffinity(0))
        folder = bench.made("cifar", lambda folder: packfmt.extract(jpegs, folder), jpegs)
        trials = {
            "ours": bench.warm_trial("suites.tensors:small_images", bench.cifar("train", raw="32x32")),
            "theirs": bench.warm_trial("readers.imagefolder:small_images", folder, workers=workers),
        }
        rates = (result["rate"] for result in in_turns(trials).values())
        yield _row("CIFAR-10, `--raw 32x32`, padded crop and flip, images/s", *rates, "ImageFolder")


def rows(path):
    loader = packfmt.Loader(path, BATCH)
    return lambda: (len(batch["index"]) for batch in loader)


def parse(path):
    return lambda: [len(pyarrow.csv.read_csv(f"{path}/x.csv", pyarrow.csv.ReadOptions(use_threads=False)))]


def small_images(path):
    loader = packfmt.torch.Loader(path, BATCH, crop=packfmt.RandomCrop(32, 4, flip=True))
    return lambda: (len(batch["index"]) for _ in range(10) for batch in loader)


def _row(work, ours, theirs=None, peer=None):
    return {"Work": work, "packfmt": ours, "Peer": theirs, "The peer is": peer}


def _seconds(work):
    times = []
    for _ in range(7):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return median(times)
