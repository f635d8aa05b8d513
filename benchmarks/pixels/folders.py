"""The dataset over plain folders that the peers share."""

from pathlib import Path

import torch

from benchmarks.pixels import BATCH


class Files(torch.utils.data.Dataset):
    def __init__(self, path, prepare):
        self.paths, self.prepare = sorted(map(str, Path(path).glob("images/*/*"))), prepare

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, number):
        return number, self.prepare(self.paths[number])


def sizes(path, workers, prepare):
    """Without an end, since a fast reader's epoch is shorter than a trial."""
    files = Files(path, prepare)
    sampler = torch.utils.data.RandomSampler(files, num_samples=1000 * len(files))
    batches = torch.utils.data.DataLoader(files, BATCH, sampler=sampler, num_workers=workers, persistent_workers=True)
    return lambda: (len(batch[0]) for batch in batches)


def mask_of(name):
    return name.replace("/images/", "/masks/").replace(".jpg", ".png")
