"""Photos that EXIF turns, beside the same files without an orientation, from the page cache."""

import PIL.Image

import packfmt
from benchmarks.bench import in_turns
from benchmarks.suites.peers import photos_for
from packfmt.codecs.image.orientation import ORIENTATION

ORIENTATIONS = {"Not turned": 1, "A quarter turn": 6, "A half turn": 3}
LOADERS = ("torch", "dali")
_WARM_UP = 2  # seconds, in which DALI builds its pipelines


def run(bench):
    packs = {name: _turned_pack(bench, orientation) for name, orientation in ORIENTATIONS.items()}
    trials = {
        (name, loader): bench.warm_trial("suites.turned:read", pack, loader=loader, warm_up=_WARM_UP)
        for loader in LOADERS
        for name, pack in packs.items()
    }
    rates = {case: result["rate"] for case, result in in_turns(trials).items()}
    for name in ORIENTATIONS:
        row = {"Photos": name}
        for loader in LOADERS:
            row[f"{loader}.Loader, images/s"] = rates[name, loader]
            row[f"{loader}, ratio"] = rates[name, loader] / rates["Not turned", loader]
        yield row


def _turned_pack(bench, orientation):
    pack, exif = packfmt.open(photos_for(bench, "packfmt")), PIL.Image.Exif()
    exif[ORIENTATION] = orientation
    content = exif.tobytes()
    segment = b"\xff\xe1" + (len(content) + 2).to_bytes(2, "big") + content

    def tagged(number):
        data = pack.raw(number)["image"]
        return {"image": data[:2] + segment + data[2:]}

    def make(folder):
        packfmt.build(range(len(pack)), folder, schema={"image": packfmt.Image()}, convert=tagged)

    return bench.made("turned", make, pack.path, orientation)


def read(path, loader):
    batches = getattr(packfmt, loader).Loader(path, 64, crop=packfmt.RandomResizedCrop(224, flip=True), device="cpu")
    return lambda: (len(batch["index"]) for batch in batches)
