"""A stock DataLoader on the cold disk under each sampler, and how well each order mixes."""

import warnings

import numpy as np
import torch

import packfmt.torch
from benchmarks.readers.common import sizes_from
from benchmarks.suites.peers import photos_for

SAMPLERS = {
    "WindowSampler": packfmt.torch.WindowSampler,
    "SkipSampler, scale 1": packfmt.torch.SkipSampler,
    "SkipSampler, scale 16": lambda dataset: packfmt.torch.SkipSampler(dataset, scale=16),
    "Random order": torch.utils.data.RandomSampler,
}


def run(bench):
    mixed, in_order = photos_for(bench, "packfmt"), bench.pack(bench.photos, kind="images", shuffle=False)
    path = bench.disk.place(mixed)
    for name, make in SAMPLERS.items():
        row = {"Sampler": name}
        for workers in (8, 0):
            bench.disk.cold()
            row[f"MB/s, {workers} workers"] = (
                bench.trial("suites.samplers:read", path, sampler=name, workers=workers)["rate"] * bench.photo_mb
            )
        yield row | {"Classes, shuffled pack": _variety(mixed, make), "Classes, sorted pack": _variety(in_order, make)}


def read(path, sampler, workers):
    dataset = packfmt.torch.Dataset(path, lambda sample: (len(sample["image"]), sample["label"]), decode=False)
    return sizes_from(dataset, workers, sampler=SAMPLERS[sampler](dataset))


def _variety(path, make):
    """The mean number of distinct classes in a batch of 256."""
    pack = packfmt.open(path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", packfmt.PackWarning)
        labels = pack.column("label")[list(make(pack))]
    return float(np.mean([len(set(labels[start : start + 256])) for start in range(0, max(len(labels) - 255, 1), 256)]))
