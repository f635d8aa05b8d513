"""Each script here runs on two ranks: two epochs with validation, then the same again from a checkpoint."""

import gc
import json
import sys
from pathlib import Path

import torch.distributed.nn  # if it is first imported later, it keeps the group for ever

import packfmt
import packfmt.torch

PACK, FOLDER = packfmt.open(sys.argv[1]), Path(sys.argv[2])
CHECKPOINT_STEP = 7  # of five in each epoch


def loaders():
    """The last validation batches of the two ranks have 3 records and 2."""
    images = {"crop": packfmt.RandomResizedCrop(16, flip=True), "mean": 0.5, "std": 0.25}
    validation = packfmt.torch.Loader(PACK[39:], 4, shuffle=False, pad_last=True, **images)
    return packfmt.torch.Loader(PACK[:39], 4, **images), validation


def step_of(batch):
    return [batch["index"].tolist(), batch["crop_box"].tolist(), batch["image"].sum().item()]


def report(loader, **results):
    (FOLDER / f"rank-{loader.rank}.json").write_text(json.dumps({"threads": loader.threads, **results}))


def leave_the_group():
    """Gloo's threads abort the process if they still work when Python exits. They end once no model has the group."""
    gc.collect()
    torch.distributed.destroy_process_group()
