"""The cases that pin the order of an epoch, its crops and its clips."""

import json
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from xxhash import xxh3_64_hexdigest

import packfmt
from released import GOLDEN

KEYS = ("index", "draw", "frame_index", "crop_box")
BATCHES_BEFORE_A_STATE = 2


def stored(name):
    return packfmt.open(GOLDEN / f"{name}.pack")


DATASETS = {
    **{name: lambda name=name: stored(name) for name in ("mixed", "sorted", "appended", "photos", "videos")},
    # Their records are megabytes of zeros, so that the order meets its limits on the sizes of blocks.
    **{name: lambda name=name: stored(name) for name in ("large", "large-sorted")},
    "subset": lambda: stored("mixed").subset([*range(399, 0, -3), 7, 7]),
    "joined": lambda: packfmt.concat([stored("mixed"), stored("appended")]),
    "large-joined": lambda: packfmt.concat([stored("large"), stored("appended")]),
    "joined-sorted": lambda: packfmt.concat([stored("sorted"), stored("mixed")]),
}


def sparse_and_dense(count, rng):
    return [[0, count // 2, count - 1], [1 % count] * 3]


@dataclass
class Case:
    dataset: str
    options: dict = field(default_factory=dict)
    world_size: int = 1
    batch_size: int = 16
    weighted: bool = False
    sampler: str | None = None

    @property
    def is_corrected(self):
        """Whether new epochs have version 2 of the order."""
        has_runs = "joined" in self.dataset or self.dataset in ("appended", "photos")
        return (has_runs or self.weighted) and self.options.get("shuffle", True)

    def readers(self, other_sizes=False):
        """One for each rank."""
        pack, options, world_size = DATASETS[self.dataset](), dict(self.options), self.world_size
        options["batch_size"] = self.batch_size
        if self.weighted:
            options["weights"] = np.arange(len(pack)) % 7
        if other_sizes:
            world_size += 1
            options["batch_size"] = self.batch_size and self.batch_size + 1
            if self.sampler != "SkipSampler":
                options["window"] = "600MiB" if self.dataset.startswith("large") else "500KiB"
        if self.sampler:
            kind, pack = getattr(packfmt.torch, self.sampler), packfmt.torch.Dataset(pack, fields=["label"])
        else:
            kind, options["decode"] = packfmt.Loader, False
            options["fields"] = None if self.dataset in ("photos", "videos") else ["label"]
        return [kind(pack, rank=rank, world_size=world_size, **options) for rank in range(world_size)]

    def epochs(self):
        readers = self.readers()
        return [delivered(readers), delivered(readers)]

    def state(self):
        with_state = self.readers()[0]
        with_state.set_epoch(3)
        list(islice(with_state, BATCHES_BEFORE_A_STATE))
        return with_state.state_dict()

    def resumed(self, state):
        """The rest of the epoch with the same sizes, and with others."""
        rests = []
        for other_sizes in (False, True):
            readers = self.readers(other_sizes)
            for reader in readers:
                reader.load_state_dict(state)
            rests.append(delivered(readers))
        return rests


def delivered(readers):
    """One loop over every rank: a digest of all of it, and its start for people to compare."""
    ranks = [[plain(batch) for batch in reader] for reader in readers]
    start = ranks[0][0]["index"] if isinstance(ranks[0][0], dict) else np.hstack(ranks[0][:4]).tolist()
    return f"{len(ranks[0])} batches from {start[:4]}: {xxh3_64_hexdigest(json.dumps(ranks).encode())}"


def plain(batch):
    if not isinstance(batch, dict):
        return batch
    return {key: [np.asarray(value).tolist() for value in batch[key]] for key in KEYS if key in batch}


def _cases():
    for dataset in (name for name in DATASETS if name not in ("photos", "videos")):
        windows = ("64MiB", "1GiB", "8GiB") if dataset.startswith("large") else ("100KiB", "800KiB", "1GiB")
        for window in windows:
            yield f"{dataset}, {window}", Case(dataset, {"window": window})
        yield f"{dataset}, three ranks", Case(dataset, {"window": windows[1], "seed": 9}, 3, 7)
        yield f"{dataset}, in order", Case(dataset, {"shuffle": False}, 2)
        yield f"{dataset}, weights", Case(dataset, {"window": windows[1]}, 2, weighted=True)
    yield "drop_last", Case("mixed", {"drop_last": True}, 3)
    yield "last batches evened out", Case("mixed", {}, 3, 19)
    yield "a record repeated", Case("mixed", {}, 3, 1)
    clips = {
        "whole": None,
        "random": packfmt.Clip(4, stride=2),
        "per_video": packfmt.Clip(3, per_video=3),
        "uniform": packfmt.Clip(6, start="uniform", pad="last", per_video=2),
        "center": packfmt.Clip(2, start="center"),
        "segments": packfmt.Segments(3),
        "middles": packfmt.Segments(3, random=False),
        "function": sparse_and_dense,
    }
    for name, clip in clips.items():
        options = {"clip": clip, "window": "20KiB", "crop": packfmt.RandomResizedCrop(8, flip=True)}
        yield f"clips, {name}", Case("videos", options, 2, 1)
    for name, crop in CROPS.items():
        yield f"boxes, {name}", Case("photos", {"crop": crop, "seed": 2}, 1, 2)


def _sampler_cases():
    for batch_size in (None, 16):
        for dataset, window in (("mixed", "800KiB"), ("sorted", "100KiB"), ("joined", "1GiB"), ("large", "1GiB")):
            case = Case(dataset, {"window": window}, 3, batch_size, sampler="WindowSampler")
            yield f"WindowSampler, {dataset}, batch_size {batch_size}", case
        for options in ({}, {"distribution": "t", "scale": 4, "df": 3, "seed": 1}):
            case = Case("mixed", options, 3, batch_size, sampler="SkipSampler")
            yield f"SkipSampler, {options.get('distribution', 'cauchy')}, batch_size {batch_size}", case
    yield "WindowSampler, weights", Case("mixed", weighted=True, sampler="WindowSampler")


CROPS = {
    "RandomResizedCrop": packfmt.RandomResizedCrop(20, flip=True),
    "RandomResizedCrop, narrow": packfmt.RandomResizedCrop((12, 20), (0.9, 1), (3, 4)),
    "RandomCrop": packfmt.RandomCrop(20, (30, 2), flip=True),
    "CenterCrop": packfmt.CenterCrop((21, 15)),
    "CenterCrop, resized": packfmt.CenterCrop(20, resize=17),
    "Resize": packfmt.Resize((15, 22)),
}
LOADER_CASES, SAMPLER_CASES = dict(_cases()), dict(_sampler_cases())


def splits():
    pack = stored("mixed")
    options = [(0.8, {}), ((0.5, 0.3, 0.2), {"seed": 4, "stratify": None}), (0.5, {"group": np.arange(400) // 9})]
    return [
        [xxh3_64_hexdigest(part.column("position").tobytes()) for part in pack.split(fraction, **more)]
        for fraction, more in options
    ]


def bare_file_orders(folder):
    """Of unmixed files: either side of the count that is shuffled whole, and at both limits on a block's size."""
    orders = []
    for count, size, window in (
        (2_000_000, 1, "1GiB"),
        (2_000_001, 1, "1GiB"),
        (16_000, 1000, "1MiB"),
        (1_000_000, 4000, "16MiB"),
    ):
        with open(folder / "x.bin", "wb") as file:
            file.truncate(count * size)
        dataset = packfmt.torch.TensorDataset.from_file(folder / "x.bin", "uint8", (size,))
        orders.append(list(islice(packfmt.torch.WindowSampler(dataset, window=window), 8)))
    return orders


def pixels():
    """Whole images and crops of the stored JPEGs."""
    photos, videos = stored("photos"), stored("videos")
    arrays = {f"photo {n}": photos[n]["image"] for n in (0, len(photos) - 1)} | {"video": videos[0]["video"][:3]}
    for name, crop in CROPS.items():
        arrays[name] = next(iter(packfmt.Loader(photos, len(photos), crop=crop)))["image"]
    arrays["clips"] = next(iter(packfmt.Loader(videos, 4, clip=packfmt.Clip(2), crop=CROPS["RandomResizedCrop"])))[
        "video"
    ]
    return arrays
