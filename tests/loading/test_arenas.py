"""A loader reads into memory that it uses again, and nothing that a user holds lies in that."""

import sys
import time
import weakref
from itertools import islice

import numpy as np
import pytest
from helpers import jpeg

import packfmt
from packfmt.base.text import MIB
from packfmt.storage import arena
from packfmt.storage.arena import Arenas
from packfmt.storage.local import LocalStorage


@pytest.fixture
def mapped(monkeypatch):
    """A list that gains the size of each new arena."""
    sizes, new_arena = [], arena._Arena
    monkeypatch.setattr(arena, "_Arena", lambda size: sizes.append(size) or new_arena(size))
    return sizes


@pytest.fixture(scope="module")
def files():
    """30 MB, of which a few large files are half."""
    rng = np.random.default_rng(0)
    return [jpeg(0) + rng.bytes(1_500_000 if n % 150 == 0 else rng.integers(20_000)) for n in range(1500)]


@pytest.fixture(scope="module")
def pack(tmp_path_factory, files):
    path = tmp_path_factory.mktemp("arenas") / "p"
    with packfmt.Writer(path, {"image": packfmt.Image()}, shuffle=True) as writer:
        writer.write_batch({"image": files})
    return packfmt.open(path)


def test_an_arena_is_used_again_only_after_its_last_buffer_has_gone(mapped):
    arenas, sizes = Arenas(), np.full(4, 1000)
    last = arenas.take_each(sizes)[-1]
    others = arenas.take_each(sizes)
    del last
    assert (len(arenas.take_each(sizes)), len(others), len(mapped)) == (4, 4, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="only there does an arena shrink")
def test_an_arena_gives_back_the_pages_that_a_smaller_request_leaves():
    arenas = Arenas()
    arenas.take(4 * MIB).fill(1)
    assert arenas.take(3 * MIB).all()
    assert arenas.take(4 * MIB).sum() == 3 * MIB


def test_spare_arenas_that_do_not_fit_make_room_for_new_ones():
    arenas = Arenas()
    for size in (MIB, 3 * MIB, 10 * MIB):
        in_use = [arenas.take(size) for _ in range(120 * MIB // size)]
        assert sum(one.size for one in arenas._spare) <= arena._SPARE_BYTES
        del in_use


@pytest.mark.parametrize("how", ["whole", "weights", "joined"])
def test_batches_that_are_kept_never_change_and_later_epochs_map_little(pack, files, mapped, how):
    if how == "joined":
        pack = packfmt.concat([pack.subset(range(700)), packfmt.open(pack.path).subset(range(700, 1500))])
    weights = np.arange(1500) % 5 + 1 if how == "weights" else None
    with packfmt.Loader(pack, 50, decode=False, window="16MiB", weights=weights) as loader:
        batches = [batch for _ in range(6) for batch in loader]
    assert {type(image) for batch in batches for image in batch["image"]} == {bytes}
    expected = [sample["image"] for sample in map(pack.raw, range(len(pack)))]
    assert sorted(expected) == sorted(files)
    assert all(batch["image"] == [expected[index] for index in batch["index"]] for batch in batches)
    assert 0 < sum(mapped) < sum(len(image) for batch in batches for image in batch["image"]) / 2


def test_one_pass_over_cached_data_reads_nothing_for_a_second(pack, monkeypatch):
    monkeypatch.setattr(LocalStorage, "cached", lambda self, reads: [True] * len(reads))
    with packfmt.Loader(pack, 50, decode=False) as loader:
        for _ in loader:
            time.sleep(0.01)  # a training step, during which the loader is free to read
        assert loader.stats().bytes_read < 1.05 * sum(shard.size for shard in pack.selection.packs[0].contents.shards)


def test_arenas_become_free_as_their_samples_are_delivered(pack, monkeypatch):
    """Images lie in them in the order of their delivery. In the order of the disk, each would live to the end."""
    monkeypatch.setattr(arena, "_ARENA_BYTES", MIB // 8)
    freed, take = [], Arenas.take

    def watched(self, size):
        lent = take(self, size)
        if size <= MIB // 8:
            weakref.finalize(lent, freed.append, size)
        return lent

    monkeypatch.setattr(Arenas, "take", watched)
    with packfmt.Loader(pack, 50, decode=False, prefetch=1, window="64MiB") as loader:
        for _ in islice(loader, len(loader) // 2):
            size = sum(freed)
    assert size > 5 * MIB
