"""Cache an encoder's latents and a score on every rank, keep the better half, and train on that.

torchrun --standalone --nproc-per-node 2 examples/cache_latents.py train.pack
"""

import sys

import numpy as np
import torch
import torch.distributed as dist

import packfmt
import packfmt.torch

FIELDS = {"latent": packfmt.Array("bfloat16", (4, 8, 8)), "score": float}


def cache(path: str) -> None:
    """If it is stopped, the next run encodes only what is missing."""
    torch.manual_seed(0)
    encoder = torch.nn.Conv2d(3, 4, 8, stride=8)  # stands for a trained one
    with packfmt.FieldWriter(path, FIELDS, replace=True) as writer, torch.no_grad():
        for batch in packfmt.torch.Loader(writer.missing(), 64, crop=packfmt.CenterCrop(64, 64), mean=0.5, std=0.5):
            contrast = batch["image"].std(dim=(1, 2, 3))
            writer.write_batch(batch["index"], {"latent": encoder(batch["image"]), "score": contrast})


def train(path: str) -> None:
    """It reads no image."""
    pack = packfmt.open(path)
    best = pack.subset(pack.column("score") >= np.median(pack.column("score")))
    loader = packfmt.torch.Loader(best, 32, fields=["latent", "label"], world_size=1)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4 * 8 * 8, len(pack.classes)))
    optimiser = torch.optim.AdamW(model.parameters())
    for epoch in range(2):
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch["latent"].float()), batch["label"])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        print(f"epoch {epoch}: loss {loss.item():.3f} on {len(best)} of {len(pack)} records")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    cache(sys.argv[1])
    dist.barrier()  # the last rank to close has then published
    if dist.get_rank() == 0:
        train(sys.argv[1])
    dist.destroy_process_group()
