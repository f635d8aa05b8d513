"""The classifier with sharded DALI loaders under DistributedDataParallel.

    torchrun --standalone --nproc-per-node 2 examples/train_ddp.py train.pack

From a notebook cell, where new processes can only run what they can import:

    from train_ddp import launch
    launch("train.pack", processes=2)
"""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.nn  # if it is first imported later, it keeps the process group for ever
from classifier import BATCH_SIZE, EPOCHS, PREPARATION, small_cnn
from torch.distributed.launcher import LaunchConfig, elastic_launch

import packfmt.dali


def train(pack: str) -> None:
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu"
    if on_gpus:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpus else "gloo")
    loader = packfmt.dali.Loader(pack, BATCH_SIZE, device=device, **PREPARATION)  # finds its own rank
    model = torch.nn.parallel.DistributedDataParallel(small_cnn(len(loader.dataset.classes)).to(device))
    optimiser = torch.optim.AdamW(model.parameters())
    for epoch in range(EPOCHS):
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss.item():.3f}", flush=True)
    del model  # it would keep the group's threads, which can abort the process at its exit
    dist.destroy_process_group()


def launch(pack: str, processes: int) -> None:
    meeting = {"rdzv_backend": "c10d", "rdzv_endpoint": "127.0.0.1:0", "local_addr": "127.0.0.1"}
    elastic_launch(LaunchConfig(1, 1, processes, max_restarts=0, **meeting), train)(pack)


if __name__ == "__main__":
    train(sys.argv[1])
