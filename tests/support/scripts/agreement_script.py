"""Runs every case on forked ranks with a real process group, and prints what each rank got."""

import copy
import datetime
import importlib.util
import json
import multiprocessing
import sys
from itertools import chain, islice

import numpy as np
import torch.distributed as dist
from accelerate.data_loader import BatchSamplerShard
from torch.utils.data import DataLoader
from tqdm import tqdm

import packfmt
import packfmt.torch

PACK, VIDEOS, FOLDER = packfmt.open(sys.argv[1]), packfmt.open(sys.argv[2]), sys.argv[3]
FORK = multiprocessing.get_context("fork")

DIFFERENCES = {
    "seed": {"seed": 7},
    "the pack's contents": {"pack": PACK[::-1]},
    "weights": {"weights": np.arange(len(PACK))},
    "repeats": {"repeats": 2},
    "shuffle": {"shuffle": False},
    "batch_size": {"batch_size": 4},
    "drop_last": {"drop_last": True},
    "window": {"window": "2GiB"},
}


def loader(pack=PACK, batch_size=8, **options):
    return packfmt.Loader(pack, batch_size, fields=[], **options)


def count(batches):
    return len(list(batches))


def outcome(case, *arguments):
    try:
        return case(*arguments)
    except packfmt.UsageError as error:
        return str(error)
    finally:
        dist.barrier()


def other_argument(rank, options):
    return count(loader(**(options if rank else {})))


def other_clip(rank):
    return count(loader(VIDEOS, clip=packfmt.Clip(2 + rank)))


def other_epoch(rank):
    train = loader()
    count(train)
    train.set_epoch(1 + rank)
    return count(tqdm(train, disable=True) if rank == 0 else train)


def epoch_set_on_one_rank(rank):
    train = loader()
    if rank == 0:
        train.set_epoch(3)
    return count(train)


def seed_plus_rank_on_other_lines(rank):
    if rank == 0:
        return count(loader(seed=42))
    return count(loader(seed=42 + rank))


def seed_plus_rank_with_more_loaders(rank):
    loaders = [loader(PACK[:size], seed=52 + rank) for size in [64, 32][: 2 - rank]]
    return count(loaders[0])


def other_place(rank):
    saved, train = loader(), loader()
    next(iter(saved))
    if rank == 0:
        train.load_state_dict(saved.state_dict())
    return count(train)


def peek_that_moves_one_rank_on(rank):
    train = loader()
    if rank == 0:
        next(iter(train))
    return count(train)


def other_seed(rank, reader):
    if reader == "torch":
        return count(packfmt.torch.Loader(PACK, 8, seed=7 * rank, rank=rank, world_size=2))
    if reader == "dali":
        return count(packfmt.dali.Loader(PACK, 8, seed=7 * rank, device="cpu"))
    if reader == "source":
        source = packfmt.dali.Source(PACK, 8, fields=["n"], seed=7 * rank)
        with importlib.import_module("nvidia.dali").Pipeline(8, 1, None) as pipeline:
            pipeline.set_outputs(*source.outputs())
        return count(source.iterate(pipeline))
    if reader == "accelerate":
        return count(
            BatchSamplerShard(packfmt.torch.SkipSampler(PACK, seed=7 * rank, batch_size=8, world_size=1), 2, rank)
        )
    return count(DataLoader(range(len(PACK)), 8, sampler=getattr(packfmt.torch, reader)(PACK, seed=7 * rank)))


def loaders_of_one_rank(rank):
    if rank == 0:
        count(loader(seed=5))
        loader(seed=6)
    train = loader()
    if rank == 1:
        count(copy.deepcopy(train))
    return count(train)


def loaders_in_other_orders(rank):
    step = -1 if rank else 1
    loaders = [loader(PACK[:size]) for size in [32, 64][::step]]
    return sum(count(one) for _ in range(2) for one in loaders)


def twins_in_other_epochs(rank):
    twins = [loader() for _ in range(2)]
    twins[1].set_epoch(7)
    return sum(map(count, twins[:: -1 if rank else 1]))


def more_loaders_on_one_rank(rank):
    return [count(loader(seed=seed)) for seed in range(1 + 2 * rank)][-1]


def peeks_and_validation(rank):
    train, validation, batches = loader(), loader(shuffle=False, seed=rank, window=10**6 + rank), 0
    for epoch in range(3, 6):
        if rank == 0:
            count(islice(train, 3))
            count(validation)
        train.set_epoch(epoch)
        batches += count(train) + count(validation)
    return batches


def peek_into_a_loop_that_goes_on(rank):
    train, total = loader(), 0
    for epoch in range(3):
        batches = iter(train)
        if rank == epoch == 0:
            batches = chain([next(batches)], batches)
        total += count(batches)
    return total


def more_loops_on_one_rank(rank):
    validation = loader(seed=1)
    for epoch in range(3) if rank else [0, 0, 1, 2]:
        validation.set_epoch(epoch)
        if rank == 0 or epoch == 2:
            batches = count(validation)
    return batches


def seeds_that_follow_each_other(rank):
    if rank == 0:
        next(iter(loader(seed=19)))
    return sum(count(loader(seed=seed)) for seed in (20, 21, 22))


def ranks_in_another_order(rank):
    return count(loader(rank=1 - rank, world_size=2))


def own_data(rank):
    return count(loader(PACK[rank : 32 + rank], seed=rank, world_size=1))


def forked_worker(rank):
    def work():
        count(loader(seed=rank))

    worker = FORK.Process(target=work)
    worker.start()
    worker.join()
    return worker.exitcode, count(loader())


def pair(rank):
    early = loader(seed=7 * rank)
    join(rank, 2, dist.FileStore(f"{FOLDER}/pair"))
    readers = ["torch", "WindowSampler", "SkipSampler", "accelerate"]
    readers += (
        ["dali", "source"] if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali") else []
    )
    refused = {name: outcome(other_argument, rank, options) for name, options in DIFFERENCES.items()}
    refused |= {f"seed: {reader}": outcome(other_seed, rank, reader) for reader in readers}
    refused["seed: made before the group"] = outcome(count, early)
    refused["clip"] = outcome(other_clip, rank)
    refused["the epoch"] = outcome(other_epoch, rank)
    refused["the epoch: after a peek"] = outcome(peek_that_moves_one_rank_on, rank)
    refused["the epoch: set on one rank"] = outcome(epoch_set_on_one_rank, rank)
    refused["seed: on other lines"] = outcome(seed_plus_rank_on_other_lines, rank)
    refused["seed: with more loaders"] = outcome(seed_plus_rank_with_more_loaders, rank)
    refused["the batches already delivered"] = outcome(other_place, rank)
    cases = [
        loaders_of_one_rank,
        loaders_in_other_orders,
        twins_in_other_epochs,
        more_loaders_on_one_rank,
        peeks_and_validation,
        peek_into_a_loop_that_goes_on,
        more_loops_on_one_rank,
        seeds_that_follow_each_other,
        ranks_in_another_order,
        own_data,
        forked_worker,
    ]
    allowed = {case.__name__: outcome(case, rank) for case in cases}
    return {"refused": refused, "allowed": allowed, "one_rank": outcome(count, loader(rank=0, world_size=2))}


def sub_groups(rank):
    """Two ranks for the data, and two for the model; then two separate jobs; then a seed for each process."""
    join(rank, 4, dist.FileStore(f"{FOLDER}/four"))
    return [outcome(count, loader(seed=seed, rank=rank // 2, world_size=2)) for seed in (0, rank % 2, rank)]


def restarted(rank, seeds):
    """As under torchrun, the store outlives the ranks. Gloo would take the addresses of the last ones from it."""
    store = dist.FileStore(f"{FOLDER}/restarts")
    join(rank, 2, store)
    result = outcome(count, loader(seed=seeds[rank]))
    for key in store.list_keys():
        if "packfmt" not in key:
            store.delete_key(key)
    return result


def join(rank, size, store):
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=datetime.timedelta(seconds=60))


def on_ranks(size, job, *arguments):
    def work(rank):
        with open(f"{FOLDER}/{rank}.json", "w") as file:
            json.dump(job(rank, *arguments), file)
        dist.destroy_process_group()

    processes = [FORK.Process(target=work, args=(rank,)) for rank in range(size)]
    for process in processes:
        process.start()
    results = []
    for rank, process in enumerate(processes):
        process.join()
        assert process.exitcode == 0
        with open(f"{FOLDER}/{rank}.json") as file:
            results.append(json.load(file))
    return results


results = {"pair": on_ranks(2, pair), "sub_groups": on_ranks(4, sub_groups)}
results["restarts"] = [on_ranks(2, restarted, seeds) for seeds in ([0, 0], [1, 1], [2, 2], [3, 4])]
print(json.dumps(results))
