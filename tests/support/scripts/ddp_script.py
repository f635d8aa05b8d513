"""Run by torchrun: a DDP step for each batch of each reader, so that unequal counts would hang."""

import datetime
import json
import sys

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # if it is first imported later, it keeps the group for ever
from nvidia.dali import Pipeline

import packfmt
import packfmt.dali
import packfmt.torch

dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=100))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
pack, crop = packfmt.open(sys.argv[1])[:49], packfmt.Resize((8, 8))

source = packfmt.dali.Source(pack, 8, fields=["index"])
with Pipeline(8, 1, None) as pipeline:
    pipeline.set_outputs(*source.outputs())
loaders = [
    packfmt.Loader(pack, 8),
    packfmt.torch.Loader(pack, 8, crop=crop),
    packfmt.dali.Loader(pack, 8, crop=crop, device="cpu"),
]
readers = [(batch["index"] for batch in loader) for loader in loaders]
readers.append(np.array(outputs[0].as_tensor()) for outputs in source.iterate(pipeline))
for kind in (packfmt.torch.WindowSampler, packfmt.torch.SkipSampler):
    readers.append(torch.utils.data.DataLoader(range(len(pack)), batch_sampler=kind(pack, batch_size=8)))

seen = [[] for _ in readers]
for batches, reader in zip(seen, readers, strict=True):
    for indices in reader:
        model(torch.as_tensor(indices).float()[:, None]).sum().backward()
        batches.append(indices.tolist())
everyone = [None] * dist.get_world_size()
dist.all_gather_object(everyone, seen)
if dist.get_rank() == 0:
    print(json.dumps(everyone))
del model  # it would keep the group's threads, which can abort the process at its exit
dist.destroy_process_group()
