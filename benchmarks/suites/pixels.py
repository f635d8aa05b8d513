"""Progressive JPEGs, masks, PNGs and bands from the page cache, beside the peers on the same files."""

import importlib
import os
import warnings

import packfmt
from benchmarks.bench import in_turns
from benchmarks.pixels.data import folder_for

# Each row's work, and the codec of its pack.
ROWS = {
    "Progressive JPEG, resized crop to 224": ("progressive", None),
    "JPEG with a mask, resized crop to 512": ("masked", None),
    "PNG of 512 px, resized crop to 224": ("png", None),
    "The same as tiles": ("png", "tiles"),
    "A 192 crop of a 2K image, as tiles": ("large", "tiles"),
    "A 128 crop of 256 x 256 x 13 uint16, as tiles": ("bands", "tiles"),
}
PEERS = {"torchvision": "torchvision", "opencv": "OpenCV", "dali": "DALI", "tifffile": "tifffile"}


def run(bench):
    workers, trials = len(os.sched_getaffinity(0)), {}
    for row, (work, codec) in ROWS.items():
        paths = {row: ("packfmt", pack_for(bench, work, codec))}
        for peer in filter(bench.wants, PEERS):
            if work in importlib.import_module(f"benchmarks.pixels.with_{peer}").WORKS:
                paths[work, peer] = peer, folder_for(bench, work)
        for key, (library, path) in paths.items():
            trials[key] = bench.warm_trial(f"pixels.with_{library}:read", path, work=work, workers=workers, warm_up=1)
    rates = {key: result["rate"] for key, result in in_turns(trials).items()}
    for row, (work, codec) in ROWS.items():
        peers = {name: rates.get((work, peer)) for peer, name in PEERS.items()}
        figures = {"x fastest peer": rates[row] / max(filter(None, peers.values()), default=rates[row])}
        figures["Size against the files"] = _size(pack_for(bench, work, codec)) / _size(folder_for(bench, work))
        yield {"Work, in images/s": row, "packfmt": rates[row]} | peers | figures


def pack_for(bench, work, codec):
    folder = folder_for(bench, work)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", packfmt.PackWarning)  # it would advise tiles
        return bench.pack(folder / "images", codec=codec, masks=folder / "masks" if work == "masked" else None)


def _size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.*"))
