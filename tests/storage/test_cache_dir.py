"""A loader's cache_dir, before a store and before a local folder."""

import errno
import gc
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import flip_bit, number_pack

import packfmt
from packfmt.storage import cache_dir
from packfmt.storage.local import LocalStorage

COUNT = 2000


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    """8 MB in three shards, in which no two stretches are alike."""
    path, rng = tmp_path_factory.mktemp("cached") / "p", np.random.default_rng(0)
    with packfmt.Writer(path, {"n": int, "noise": bytes}, shuffle=True, compress="none", shard_size="3MB") as writer:
        writer.write_batch({"n": np.arange(COUNT), "noise": [rng.bytes(4000) for _ in range(COUNT)]})
    return packfmt.open(path)


@pytest.fixture
def fetched(pack, monkeypatch):
    """A list that gains the size of each read from the pack's own folder."""
    sizes, read = [], LocalStorage.read
    monkeypatch.setattr(LocalStorage, "read", lambda *a, **k: sizes.append(a[3]) or read(*a, **k))
    return sizes


def contents(loader):
    return [(batch["n"].tolist(), hash(tuple(batch.get("noise", ())))) for batch in loader]


def epoch(pack, **options):
    """A job of its own."""
    with packfmt.Loader(pack, 100, **options) as loader:
        batches = contents(loader)
    del loader
    gc.collect()
    return batches


def entries(folder):
    return sorted(folder.rglob("shard-*"))


def size_of(folder):
    return sum(path.stat().st_size for path in entries(folder))


def test_a_pack_that_fits_is_fetched_once(store, pack, tmp_path):
    remote = packfmt.open(packfmt.copy(pack, store.s3("p")))
    with packfmt.Loader(remote, 100, cache_dir=tmp_path) as loader, packfmt.Loader(pack, 100) as plain:
        store.forget()
        assert contents(loader) == contents(plain)
        assert sum(store.sizes) <= pack.info()["bytes"]
        store.forget()
        loader.stats(reset=True)
        assert contents(loader) == contents(plain)
        assert epoch(remote, cache_dir=tmp_path, seed=5) == epoch(pack, seed=5)
        assert (store.requests, loader.stats().bytes_from_store) == ([], 0)
    with packfmt.Loader(remote, 100, cache_dir=tmp_path, shuffle=False) as loader:
        list(loader)
        assert (loader.stats().cache_dir_hit_rate > 0.9, "The cache_dir gave" in repr(loader.stats())) == (True, True)


def test_half_a_pack_stays_and_hits_in_every_epoch(pack, tmp_path):
    half, kept = pack.info()["bytes"] // 2, []
    for seed in range(3):
        with packfmt.Loader(pack, 100, seed=seed, cache_dir=tmp_path, cache_dir_size=half) as loader:
            assert contents(loader) == epoch(pack, seed=seed)
            assert loader.stats().cache_dir_hit_rate <= 0.8
            assert not seed or loader.stats().cache_dir_hit_rate >= 0.25
        kept.append(entries(tmp_path))
    assert (set(kept[0]) <= set(kept[2]), 0.8 * half < size_of(tmp_path) <= half) == (True, True)


def test_ranks_share_the_room_and_each_others_entries(pack, tmp_path, fetched):
    def rank(number, **options):
        return epoch(pack, rank=number, world_size=4, **options)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: rank(n, cache_dir=tmp_path / "small", cache_dir_size="2MB"), range(4)))
        list(pool.map(lambda n: rank(n, cache_dir=tmp_path / "large"), range(4)))
    fetched.clear()
    batches = epoch(pack, cache_dir=tmp_path / "large")
    assert (fetched, 1.5e6 < size_of(tmp_path / "small") <= 2e6) == ([], True)
    assert batches == epoch(pack)


def test_only_a_pack_that_nobody_uses_gives_way(pack, tmp_path):
    other, options = number_pack(tmp_path / "other", 1000, padding=2000), {"cache_dir": tmp_path / "c"}
    options["cache_dir_size"] = "4MB"
    (tmp_path / "c").mkdir()
    (mine := tmp_path / "c/mine.txt").write_text("left alone")
    list(in_use := packfmt.Loader(pack, 100, **options))
    before, folder = entries(tmp_path / "c"), tmp_path / f"c/packfmt-{os.geteuid()}" / other.selection.packs[0].digest
    epoch(other, **options)
    assert (set(before) <= set(entries(tmp_path / "c")), size_of(folder) < 5e5) == (True, True)
    del in_use
    gc.collect()
    epoch(other, **options)
    assert (size_of(folder) > 2e6, 3e6 < size_of(tmp_path / "c") <= 4e6, mine.exists()) == (True, True, True)
    epoch(other, **options | {"cache_dir_size": "1MB"})
    assert size_of(tmp_path / "c") <= 1e6


@pytest.mark.parametrize("harm", [lambda path: flip_bit(path, 9000), lambda path: os.truncate(path, 9), os.unlink])
def test_a_damaged_entry_is_fetched_again(pack, tmp_path, fetched, harm):
    epoch(pack, cache_dir=tmp_path)
    sound = (victim := entries(tmp_path)[5]).read_bytes()
    harm(victim)
    fetched.clear()
    batches = epoch(pack, cache_dir=tmp_path)
    assert 0 < sum(fetched) < 1e6
    assert batches == epoch(pack)
    epoch(pack, cache_dir=tmp_path)
    assert victim.read_bytes() == sound


def test_damage_in_the_pack_is_still_reported_and_not_kept(tmp_path):
    number_pack(tmp_path / "p", 500)
    flip_bit(shard := next((tmp_path / "p").glob("shard-*")), 100)
    with pytest.raises(packfmt.CorruptError, match="fails its checksum"):
        epoch(tmp_path / "p", cache_dir=tmp_path / "c")
    flip_bit(shard, 100)
    assert epoch(tmp_path / "p", cache_dir=tmp_path / "c") == epoch(tmp_path / "p")


def test_a_full_disk_costs_a_warning(pack, tmp_path, monkeypatch):
    replace = os.replace

    def until_full(old, new):
        if len(entries(tmp_path)) > 10:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(old, new)

    monkeypatch.setattr(cache_dir.os, "replace", until_full)
    with pytest.warns(packfmt.PackWarning, match="takes no more: No space left"):
        assert epoch(pack, cache_dir=tmp_path) == epoch(pack)
    assert list(tmp_path.rglob("*.tmp")) == []
    assert int.from_bytes(next(tmp_path.glob("*/used")).read_bytes(), "little") == size_of(tmp_path)


def test_a_kill_loses_no_room(pack, tmp_path, fetched):
    script = f"""
import itertools, os, packfmt
count, replace = itertools.count(), os.replace
os.replace = lambda *paths: os.kill(os.getpid(), 9) if next(count) == 20 else replace(*paths)
list(packfmt.Loader({pack.path!r}, 100, cache_dir={str(tmp_path)!r}))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    options = {"cache_dir": tmp_path, "cache_dir_size": pack.info()["bytes"]}
    assert epoch(pack, **options) == epoch(pack)
    fetched.clear()
    epoch(pack, **options)
    assert (fetched, list(tmp_path.rglob("*.tmp"))) == ([], [])


def test_a_tilde_is_the_home_folder(pack, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    epoch(pack, cache_dir="~/cache")
    assert (os.listdir(), size_of(tmp_path / "home/cache") > 8e6) == (["home"], True)


def test_wrong_arguments(pack, tmp_path):
    (tmp_path / "file").touch()
    for options, message in (
        ({"cache_dir_size": "1GB"}, "needs a cache_dir"),
        ({"cache_dir": tmp_path, "cache_dir_size": "much"}, "cache_dir_size must be"),
        ({"cache_dir": tmp_path / "file"}, "Not a directory"),
        ({"cache_dir": "s3://bucket/cache"}, "is a URL"),
    ):
        with pytest.raises(packfmt.PackError, match=message):
            packfmt.Loader(pack, 1, **options)
