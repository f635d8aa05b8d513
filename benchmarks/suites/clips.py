"""Decoded and cropped clips of 32 frames from the page cache: packs, and the H.264 files that they were made from."""

import multiprocessing
import shutil
import threading
from itertools import chain, repeat

import av

import packfmt
from benchmarks.bench import in_turns
from packfmt.base.machine import usable_cpus

COPIES = 256


def run(bench):
    files = small_videos(bench)
    h264, jpegs = many_of(bench, bench.pack(files, codec="h264")), bench.pack(files, codec="jpeg")
    trials = {
        "packfmt, H.264": bench.warm_trial("suites.clips:read", h264),
        "packfmt, JPEG frames": bench.warm_trial("suites.clips:read", jpegs),
        "packfmt, H.264, beside a busy Python thread": bench.warm_trial("suites.clips:read", h264, busy="thread"),
        "packfmt, H.264, beside a busy process": bench.warm_trial("suites.clips:read", h264, busy="process"),
    }
    for mode in ("approximate", "exact") if bench.wants("torchcodec") else ():
        theirs = {"workers": usable_cpus(), "batch_size": 4, "seek_mode": mode}
        trials[f"torchcodec, {mode} seeking"] = bench.warm_trial("readers.torchcodec:clips", files, **theirs)
    rates = {name: result["rate"] for name, result in in_turns(trials).items()}
    peer = max((rate for name, rate in rates.items() if name.startswith("torchcodec")), default=None)
    for name, rate in rates.items():
        yield {"Reader": name, "Clips/s": rate, "Times torchcodec": peer and rate / peer}


def read(path, busy=None):
    import packfmt.torch

    if busy:
        (threading.Thread if busy == "thread" else multiprocessing.Process)(target=_spin, daemon=True).start()
    loader = packfmt.torch.Loader(path, 32, clip=packfmt.Clip(32), crop=packfmt.RandomResizedCrop(224, flip=True))
    return lambda: (len(batch["index"]) for batch in chain.from_iterable(repeat(loader)))


def _spin():
    while True:
        pass


def many_of(bench, pack):
    """Copies of it, so that the start of an epoch counts for little."""
    return bench.made("many", lambda folder: packfmt.merge([pack] * 16, folder, shuffle=True), pack)


def small_videos(bench):
    return bench.made("clips", lambda folder: copy_small_h264(bench.videos, folder), bench.videos)


def copy_small_h264(source, folder):
    """Both sides then decode frames of the same size, as from a dataset that was shrunk to 256 pixels."""
    chosen = [path for path in sorted(source.rglob("*.*")) if is_small_h264(path)]
    for label in "01":
        (folder / label).mkdir()
    for number in range(COPIES):
        path = chosen[number % len(chosen)]
        shutil.copyfile(path, folder / f"{number % 2}/{number}{path.suffix}")


def is_small_h264(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        is_long = container.duration / 1e6 * stream.average_rate >= 64
        return stream.codec_context.name == "h264" and min(stream.height, stream.width) <= 256 and is_long
