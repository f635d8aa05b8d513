"""Whole training recipes from the page cache, beside torchvision's, DALI's and albumentations' transforms."""

import json
import os
import shutil

import packfmt
from benchmarks.bench import generated_jpeg, in_turns
from benchmarks.recipes.folders import objects_of
from benchmarks.suites.peers import photos_for

RECIPES = {
    "rand_augment": "Bicubic crop and RandAugment(2, 9)",
    "simclr": "SimCLR: two views with jitter, grey and blur",
    "dino": "DINO: the same for two views of 224 and eight of 96",
    "coco": "COCO photos, letterboxed to 640, with boxes",
}
LIBRARIES = {"packfmt": "packfmt", "torchvision": "torchvision", "dali": "DALI", "albumentations": "albumentations"}
COCO_COPIES = 6000


def run(bench):
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network for its latest version
    coco = coco_folder(bench)
    coco_pack = bench.made("coco-pack", lambda folder: _pack_coco(coco, folder), coco)
    workers, trials = len(os.sched_getaffinity(0)), {}
    for recipe in RECIPES:
        pack, folder = (coco_pack, coco) if recipe == "coco" else (photos_for(bench, "packfmt"), bench.photos)
        for library in filter(bench.wants, LIBRARIES):
            path = pack if library == "packfmt" else folder
            trials[recipe, library] = bench.warm_trial(f"recipes.with_{library}:{recipe}", path, workers=workers)
    results = in_turns(trials)
    for recipe, name in RECIPES.items():
        yield {"Recipe": name} | {
            LIBRARIES[one]: results[recipe, one]["rate"] for one in filter(bench.wants, LIBRARIES)
        }


def coco_folder(bench):
    return bench.made("coco", lambda folder: _copy_coco(bench.coco_source, folder), bench.coco_source)


def _copy_coco(source, folder):
    if source:
        coco = json.loads((source / "annotations/instances_val2017.json").read_bytes())
    else:
        corners = [(40 * n, 30 * n) for n in range(7)]
        shapes = [{"bbox": [x, y, 200, 150], "segmentation": [[x, y, x + 200, y, x, y + 150]]} for x, y in corners]
        objects = [{"image_id": 0, "category_id": 1, **shape} for shape in shapes]
        coco = {
            "images": [{"id": 0, "height": 480, "width": 640}],
            "annotations": objects,
            "categories": [{"id": 1, "name": "thing"}],
        }
    photos, annotations = [], []
    for number in range(COCO_COPIES):
        photo = coco["images"][number % len(coco["images"])]
        if source:
            shutil.copyfile(source / "val2017" / photo["file_name"], folder / f"{number}.jpg")
        else:
            (folder / f"{number}.jpg").write_bytes(generated_jpeg(number, 480, 640))
        photos.append({**photo, "id": number, "file_name": f"{number}.jpg"})
        own = (one for one in coco["annotations"] if one["image_id"] == photo["id"])
        annotations += [{**one, "image_id": number} for one in own]
    (folder / "instances.json").write_text(json.dumps(coco | {"images": photos, "annotations": annotations}))


def _pack_coco(coco, folder):
    schema = {"image": packfmt.Image(), "boxes": packfmt.Boxes("xywh", companions=["labels"])}
    with packfmt.Writer(folder, schema | {"labels": packfmt.Array("int64", (None,))}, shuffle=True) as writer:
        for path, boxes, labels in objects_of(coco):
            writer.write({"image": path, "boxes": boxes, "labels": labels})
