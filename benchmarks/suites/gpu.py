"""Batches of normalised floats on a GPU from the page cache, alone and while ResNet-50 trains on them."""

import importlib.util
import time
from itertools import chain, islice, repeat

import psutil
import torch
import torchvision

import packfmt
from benchmarks.bench import fill_cache, in_turns
from benchmarks.readers.common import AUGMENT
from packfmt.base.machine import usable_cpus

BATCH, MEAN, STD = 256, 0.45, 0.25
WARM_UP = 8  # batches


def run(bench):
    originals, small = bench.pack(bench.photos, kind="images"), bench.small_photos
    readers = {
        "packfmt.torch": lambda: loader(packfmt.torch.Loader, originals),
        "packfmt.torch, 512 px": lambda: loader(packfmt.torch.Loader, small),
        "packfmt.torch, 2 threads": lambda: loader(packfmt.torch.Loader, originals, threads=2),
        "torchvision ImageFolder": lambda: image_folder(bench.photos),
        "No loader": one_batch,
    }
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        readers["packfmt.dali"] = lambda: loader(packfmt.dali.Loader, originals)
        readers["DALI file reader, on the GPU"] = lambda: dali_files(bench.photos)
    for folder in (originals, small, bench.photos):
        fill_cache(folder)
    step, seconds = training_step(), bench.seconds / 5
    for name, make in readers.items():
        batches = make()
        alone, training = medians(batches, torch.sum, seconds), medians(batches, step, seconds)
        has_loader = name != "No loader"
        yield {
            "Reader": name,
            "Images/s": alone["rate"] if has_loader else None,
            "CPU for an image, ms": alone["cpu"] if has_loader else None,
            "ResNet-50 trains at, images/s": training["rate"],
        }


def medians(batches, step, seconds):
    for images in islice(batches, WARM_UP):
        step(images)
    return in_turns({"only": lambda: timed(batches, step, seconds)})["only"]


def timed(batches, step, seconds):
    torch.cuda.synchronize()
    count, started, cpu = 0, time.perf_counter(), cpu_seconds()
    while time.perf_counter() - started < seconds:
        step(images := next(batches))
        count += len(images)
    torch.cuda.synchronize()
    return {"rate": count / (time.perf_counter() - started), "cpu": 1000 * (cpu_seconds() - cpu) / count}


def cpu_seconds():
    processes = [psutil.Process(), *psutil.Process().children()]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def training_step():
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet50().to("cuda", memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9, fused=True)
    labels = torch.randint(1000, (BATCH,), device="cuda")

    def step(images):
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()

    return step


def one_batch():
    return repeat(torch.randn(BATCH, 224, 224, 3, dtype=torch.float16, device="cuda").permute(0, 3, 1, 2))


def loader(kind, pack, **options):
    options |= {"device": "cuda", "dtype": torch.float16, "mean": MEAN, "std": STD, "drop_last": True}
    batches = kind(pack, BATCH, crop=packfmt.RandomResizedCrop(224, flip=True), **options)
    return (batch["image"] for batch in chain.from_iterable(repeat(batches)))


def image_folder(photos):
    """Bytes cross to the GPU, which normalises them."""
    options = {"num_workers": usable_cpus(), "pin_memory": True, "persistent_workers": True, "drop_last": True}
    batches = torch.utils.data.DataLoader(torchvision.datasets.ImageFolder(photos, AUGMENT), BATCH, True, **options)
    for images, _ in chain.from_iterable(repeat(batches)):
        images = images.to("cuda", non_blocking=True).to(torch.float16, memory_format=torch.channels_last)
        yield images.sub_(255 * MEAN).div_(255 * STD)


def dali_files(photos):
    from nvidia.dali import Pipeline, fn, types

    with Pipeline(BATCH, usable_cpus(), device_id=0) as pipeline:
        files, _ = fn.readers.file(file_root=str(photos), shuffle_after_epoch=True)
        images = fn.random_resized_crop(fn.decoders.image(files, device="mixed"), size=[224, 224])
        scaling = {"mean": [255 * MEAN], "std": [255 * STD], "dtype": types.FLOAT16, "output_layout": "HWC"}
        pipeline.set_outputs(fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), **scaling))
    while True:
        yield torch.from_dlpack(pipeline.run()[0].as_tensor()).permute(0, 3, 1, 2)
