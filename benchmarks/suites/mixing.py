"""How fair the batches are beside those of a full shuffle, and what that costs on the cold disk."""

import warnings
from itertools import pairwise

import numpy as np

import packfmt
from benchmarks.suites.peers import photos_for

BATCH, EPOCHS, RANKS = 256, 10, 64


def run(bench):
    photos = photos_for(bench, "packfmt")
    two = bench.made("two-packs", lambda folder: _split(photos, folder), photos)
    warnings.simplefilter("ignore", packfmt.PackWarning)
    pack, joined = packfmt.open(photos), packfmt.concat([two / "large", two / "small"])
    is_small = np.arange(len(joined)) >= len(packfmt.open(two / "large"))

    def speed(function, source, **options):
        path = bench.disk.place(source)
        bench.disk.cold()
        return bench.trial(function, path, seconds=600, **options)["rate"] * bench.photo_mb

    def spread(is_hit):
        return lambda batches: 100 * is_hit[batches].mean(axis=-1).std()

    case, mb = "Two packs, nine to one", speed("suites.mixing:joined", two)
    yield _row(case, "Spread of the small one's share of a batch, points", spread(is_small), joined, mb)
    ours = [_batches(joined, 1, rank=rank, world_size=RANKS, batch_size=len(joined) // RANKS) for rank in range(RANKS)]
    full = _fully_shuffled(len(joined), None, len(joined) // RANKS)
    figures = {"packfmt": spread(is_small)(np.array(ours)), "Full shuffle": spread(is_small)(full)}
    yield {"Case": case, "Figure": f"The same for a whole epoch on each of {RANKS} ranks", **figures}
    for one_in in (1000, 100):
        is_rare, case = _is_rare(pack, one_in), f"Balanced classes, one photo in {one_in:,} is rare"
        mb, options = speed("suites.mixing:balanced", photos, one_in=one_in), {"weights": _balancing(is_rare)}
        yield _row(case, "Different records in a batch", _distinct, pack, mb, **options)
        yield _row(case, "Spread of the rare class's share of a batch, points", spread(is_rare), pack, **options)
    for window in ("1GiB", "256MiB", "64MiB"):
        yield _row(f'`window="{window}"`', "Batch-mates that meet again, %", _mates_again, pack, window=window)


def joined(path):
    loader = packfmt.Loader(packfmt.concat([f"{path}/large", f"{path}/small"]), 64, decode=False)
    return lambda: (len(batch["index"]) for batch in loader)


def balanced(path, one_in):
    loader = packfmt.Loader(path, 64, decode=False, weights=_balancing(_is_rare(packfmt.open(path), one_in)))
    return lambda: (len(batch["index"]) for batch in loader)


def _split(photos, folder):
    pack = packfmt.open(photos)
    for name, part in (("large", pack[len(pack) // 10 :]), ("small", pack[: len(pack) // 10])):
        with packfmt.Writer(folder / name, pack.schema, classes=pack.classes, shuffle=True) as writer:
            for number in range(len(part)):
                writer.write(part.raw(number))


def _is_rare(pack, one_in):
    return pack.column("position") % one_in == 0


def _balancing(is_rare):
    return 1 / np.where(is_rare, is_rare.sum(), (~is_rare).sum())


def _row(case, figure, measure, pack, mb=None, **options):
    ours, full = _batches(pack, EPOCHS, **options), _fully_shuffled(len(pack), options.get("weights"), BATCH)
    return {"Case": case, "Figure": figure, "packfmt": measure(ours), "Full shuffle": measure(full), "Cold, MB/s": mb}


def _batches(pack, epochs, batch_size=BATCH, **options):
    """[epoch, batch, sample]"""
    with packfmt.Loader(pack, batch_size, fields=["label"], drop_last=True, **options) as loader:
        return np.array([[batch["index"] for batch in loader] for _ in range(epochs)])


def _fully_shuffled(count, weights, batch_size):
    rng, chances = np.random.default_rng(0), None if weights is None else weights / weights.sum()
    size = (count // batch_size, batch_size)
    return np.array([rng.choice(count, size, replace=weights is not None, p=chances) for _ in range(EPOCHS)])


def _distinct(batches):
    return 1 + np.count_nonzero(np.diff(np.sort(batches)), axis=-1).mean()


def _mates_again(batches):
    """Of the pairs that share a batch in one epoch, the percentage that do so in the next."""
    pairs = 0
    for epoch, following in pairwise(batches):
        batch_of = np.full(batches.max() + 1, -1)
        batch_of[following] = np.arange(len(following))[:, None]
        counts = np.concatenate([np.bincount(later[later >= 0]) for later in batch_of[epoch]])
        pairs += (counts * (counts - 1)).sum()
    return 100 * pairs / (batches[1:].size * (BATCH - 1))
