"""Mapped tensors, tables and small raw images, from the page cache."""

import os
import time
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch

import packfmt.torch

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
    parsing = _seconds(lambda: pyarrow.csv.read_csv(files / "x.csv", pyarrow.csv.ReadOptions(use_threads=False)))
    for name, options in (("16 columns", {}), ("stacked", {"stack": "x"})):
        table = bench.pack(files / "x.csv", **options)
        seconds = _seconds(lambda: sum(1 for _ in packfmt.Loader(table, BATCH)))  # noqa: B023
        yield _row(
            f"A shuffled epoch of a million rows, {name}, s", seconds, parsing, "Arrow parsing the CSV on one thread"
        )
    if bench.cifar_source:
        jpegs = bench.cifar("train")
        folder = bench.made("cifar", lambda folder: packfmt.extract(jpegs, folder), jpegs)
        slow = bench.trial("readers.imagefolder:small_images", folder, workers=len(os.sched_getaffinity(0)), warm_up=60)
        loader = packfmt.torch.Loader(
            bench.cifar("train", raw="32x32"), BATCH, crop=packfmt.RandomCrop(32, 4, flip=True)
        )
        yield _row(
            "CIFAR-10, `--raw 32x32`, padded crop and flip, images/s",
            len(loader.dataset) / _seconds(lambda: sum(1 for _ in loader)),
            slow["rate"],
            "ImageFolder",
        )


def _row(work, ours, theirs=None, peer=None):
    return {"Work": work, "packfmt": ours, "Peer": theirs, "The peer is": peer}


def _seconds(work):
    times = []
    for _ in range(7):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return median(times)
