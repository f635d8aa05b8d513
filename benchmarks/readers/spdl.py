"""SPDL has no format of its own, and reads the folder. FFmpeg decodes and crops."""

import random
from functools import partial
from pathlib import Path

import spdl.io
import torch
from spdl.pipeline import PipelineBuilder
from torchvision.transforms import RandomResizedCrop

from benchmarks.readers.common import BATCH, mixed_files


def cropped(name):
    packets = spdl.io.demux_image(Path(name).read_bytes())
    shape = torch.empty(()).expand(3, packets.height, packets.width)
    top, left, height, width = RandomResizedCrop.get_params(shape, (0.08, 1), (3 / 4, 4 / 3))
    flip = random.choice(["", "hflip,"])
    steps = f"crop={width}:{height}:{left}:{top},scale=224:224:flags=bilinear,format=rgb24,{flip}null"
    return spdl.io.decode_packets(packets, filter_desc=steps)


def epoch(names, decode, workers):
    builder = PipelineBuilder().add_source(random.sample(names, len(names)))
    builder.pipe(cropped if decode else lambda name: Path(name).read_bytes(), concurrency=workers).aggregate(BATCH)
    if decode:
        builder.pipe(lambda frames: spdl.io.to_numpy(spdl.io.convert_frames(frames)))
    pipeline = builder.add_sink(3).build(num_threads=workers)
    with pipeline.auto_stop():
        yield from map(len, pipeline)


def read(path, decode, workers):
    names = [name for name, _ in mixed_files(path)]
    cropped(names[0])  # SPDL aborts if two threads load its library at once
    return partial(epoch, names, decode, workers)
