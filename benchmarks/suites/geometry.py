"""The CPU time of recipes with masks, boxes, pairs and buckets, beside the peers on the same files."""

import importlib
import os

import packfmt
from benchmarks.bench import in_turns
from benchmarks.pixels.data import folder_for
from benchmarks.suites.peers import photos_for
from benchmarks.suites.pixels import pack_for
from benchmarks.suites.recipes import coco_folder

RECIPES = {
    "segmentation": "Segmentation: resize, zoom, crop to 512, flip",
    "instances": "Instance masks with scale jitter at 1024",
    "mosaic": "Mosaic with zoom at 640",
    "pairs": "x4 pairs of 480 px, 192 crops with turns",
    "whole_pairs": "The same, but packfmt has whole images of 2K",
    "buckets": "Buckets at 512 x 512",
}
PEERS = {"torchvision": "torchvision", "opencv": "OpenCV", "albumentations": "albumentations"}


def run(bench):
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network for its latest version
    trials = {}
    for recipe in RECIPES:
        pack, folder = data_for(bench, recipe)
        trials[recipe, "packfmt"] = bench.warm_trial(f"geometry.with_packfmt:{recipe}", pack, warm_up=1)
        for peer in filter(bench.wants, PEERS):
            if hasattr(importlib.import_module(f"benchmarks.geometry.with_{peer}"), recipe):
                trials[recipe, peer] = bench.warm_trial(f"geometry.with_{peer}:{recipe}", folder)
    costs = {key: 1000 * result["cpu"] for key, result in in_turns(trials).items()}
    for recipe, name in RECIPES.items():
        own, peers = costs[recipe, "packfmt"], {title: costs.get((recipe, peer)) for peer, title in PEERS.items()}
        ratio = min(filter(None, peers.values()), default=own) / own
        yield {"Recipe, in ms of CPU time for a sample": name, "packfmt": own} | peers | {"x fastest peer": ratio}


def data_for(bench, recipe):
    """The pack, and the peers' folder."""
    if recipe == "segmentation":
        return pack_for(bench, "masked", None), folder_for(bench, "masked")
    if recipe == "buckets":
        return photos_for(bench, "packfmt"), bench.photos
    if recipe in ("pairs", "whole_pairs"):
        cut = folder_for(bench, "cut_pairs")
        source = cut if recipe == "pairs" else folder_for(bench, "large_pairs")
        return bench.made("pairs-pack", lambda pack: _pack_pairs(source, pack), source), cut
    coco = coco_folder(bench)
    return bench.pack(coco, labels=coco / "instances.json", instance_masks=recipe == "instances"), coco


def _pack_pairs(folder, pack):
    schema = {"high": packfmt.Image(codec="tiles"), "low": packfmt.Image(codec="tiles")}
    with packfmt.Writer(pack, schema, shuffle=True) as writer:
        for path in sorted(folder.glob("images/0/*")):
            writer.write({"high": path, "low": folder / "small/0" / path.name})
