"""What packfmt is for: a shuffled epoch reads a cold disk in few, large, ascending stretches, one reader at a time."""

import os
import pickle
import platform
import shutil
import sys
import tempfile
import threading
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    NEARLY_ALL,
    before_reads,
    cached_share,
    encoded,
    evict,
    evicted_pack,
    indices_of,
    needs_the_gil,
    number_pack,
    run_python,
)

import packfmt
from packfmt.base.machine import Mount
from packfmt.loading.buffer import read_queues
from packfmt.storage import local, mapping, turns
from packfmt.storage.files import bytes_from_devices
from packfmt.storage.mapping import CachedPages

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tuned for Linux only")


@pytest.fixture(autouse=True)
def a_spinning_disk(monkeypatch, tmp_path):
    """Its readers take turns among themselves, and not with tests that run beside them."""
    monkeypatch.setattr(local, "mount_of", lambda path: Mount(str(tmp_path), "ext4", ""))
    monkeypatch.setattr(read_queues, "_needs_no_turns", set())
    monkeypatch.setattr(read_queues, "_SOLID_STATE_RATE", float("inf"))
    monkeypatch.setattr(turns, "_STALE_MS", 60_000)


def watch_reads(monkeypatch, shard, during=lambda: None):
    """A list that gains the offset and the size of each read of a shard."""
    reads, inode = [], shard.stat().st_ino

    def note(fd, offset, size):
        if os.fstat(fd).st_ino == inode:
            reads.append((offset, size))
            during()

    before_reads(monkeypatch, note)
    return reads


def read_from_the_device(shard):
    before = bytes_from_devices()
    shard.read_bytes()
    if bytes_from_devices() == before:
        pytest.skip("this file system does not count its reads")


def one_epoch(reads, size):
    """The loader goes on to read for the next epoch."""
    return reads[: np.cumsum([length for _, length in reads]).searchsorted(0.99 * size) + 1]


def test_a_shuffled_epoch_is_read_in_few_large_ascending_stretches(tmp_path, monkeypatch):
    pack, shard = evicted_pack(tmp_path / "p", 24_000)
    reads = watch_reads(monkeypatch, shard)
    with packfmt.Loader(pack, 100, cache=0) as loader:
        order = indices_of(loader)
    epoch = one_epoch(reads, shard.stat().st_size)
    seeks = sum(abs(offset - before - length) > 4096 for (before, length), (offset, _) in pairwise(epoch))
    assert (sorted(order), np.mean(np.abs(np.diff(order)) == 1) < 0.02) == (list(range(24_000)), True)
    assert 16 < seeks <= 34  # at most one for each block
    assert np.median([length for _, length in epoch]) > 1 << 20
    covered = np.zeros(shard.stat().st_size // 4096 + 2, bool)
    for offset, length in epoch:
        covered[offset // 4096 : (offset + length) // 4096] = True
    assert covered.mean() > 0.95


def test_loaders_on_one_disk_read_in_turn(tmp_path, monkeypatch):
    pack, shard = evicted_pack(tmp_path / "p")
    reading, most = [], []

    def slowly():
        reading.append(1)
        time.sleep(0.005)
        most.append(len(reading))
        reading.pop()

    reads, seen = watch_reads(monkeypatch, shard, slowly), []
    loaders = [packfmt.Loader(pack, 50, cache=0, rank=rank, world_size=4) for rank in range(4)]
    threads = [threading.Thread(target=lambda one=loader: seen.extend(indices_of(one))) for loader in loaders]
    for thread in threads:
        thread.start()
    for thread, loader in zip(threads, loaders, strict=True):
        thread.join()
        loader.close()
    assert (sorted(seen), len(reads) >= 32, max(most)) == (list(range(2000)), True, 1)


@pytest.mark.parametrize("was_cached_meanwhile", [False, True])
def test_only_reads_that_reach_the_device_show_it_to_be_fast(tmp_path, monkeypatch, was_cached_meanwhile):
    """Another rank may read the same bytes while this one waits for its turn."""
    pack, shard = evicted_pack(tmp_path / "p", 16_000)
    monkeypatch.setattr(read_queues, "_SOLID_STATE_RATE", 1)
    monkeypatch.setattr(local.LocalStorage, "cached", lambda self, reads: [False] * len(reads))
    read_from_the_device(shard)
    if not was_cached_meanwhile:
        evict(shard)
    with packfmt.Loader(pack, 100, shuffle=False, window="64MiB") as loader:
        indices_of(loader)
    assert bool(read_queues._needs_no_turns) != was_cached_meanwhile


def test_window_sampler_warms_only_the_frames_of_a_fixed_clip(tmp_path):
    pytest.importorskip("torch")
    frames = np.random.default_rng(0).integers(256, size=(40, 128, 256, 3), dtype=np.uint8)
    with packfmt.Writer(tmp_path / "p", {"video": packfmt.Video()}) as writer:
        writer.write_batch({"video": [[encoded(frame, "PNG") for frame in frames]] * 4})
    (shard,) = (tmp_path / "p").glob("shard-*")
    for start, least, most in (("first", 0.1, 0.3), ("random", 0.95, 1)):
        sampler = packfmt.torch.WindowSampler(packfmt.torch.Dataset(tmp_path / "p", clip=packfmt.Clip(4, start=start)))
        evict(shard)
        assert (sorted(sampler), least <= cached_share(shard) <= most) == ([0, 1, 2, 3], True)


@pytest.mark.parametrize("kind", ["pack", "file"])
def test_window_sampler_warms_each_record_before_it_is_due_and_no_others(tmp_path, kind):
    torch = pytest.importorskip("torch")
    rows = np.random.default_rng(0).integers(256, size=(1000, 32768), dtype=np.uint8)
    np.save(path := tmp_path / "x.npy", rows)
    dataset, start = packfmt.torch.TensorDataset.from_file(path), 128
    if kind == "pack":
        dataset, start = packfmt.torch.Dataset(packfmt.build(path, tmp_path / "p", shuffle=True)), 64
        (path,) = (tmp_path / "p").glob("shard-*")
    sampler = packfmt.torch.WindowSampler(torch.utils.data.Subset(dataset, range(500)))
    evict(path)
    warm = [CachedPages(str(path), 0, path.stat().st_size).hold(start + index * 32768, 32768) for index in sampler]
    assert (warm[0], np.mean(warm) > NEARLY_ALL) == (True, True)
    assert cached_share(path) == pytest.approx(0.5, abs=0.05)


AS_ANOTHER_USER = """
import fcntl, os, sys
for module, name in ((fcntl, "F_OFD_SETLK"), (fcntl, "F_OFD_GETLK"), (os, "RWF_NOWAIT")):
    vars(module).pop(name, None)  # as in conda's Python
import packfmt
warm_up = list(packfmt.Loader(sys.argv[1], 100, fields=["n"], cache=0))  # imports all that it will need
os.setgroups([]), os.setgid(65534), os.setuid(65534)
with packfmt.Loader(sys.argv[1], 100, cache=sys.argv[2]) as loader:
    for _ in range(int(sys.argv[3])):
        assert sorted(n for batch in loader for n in batch["n"]) == list(range(2000))
    print(loader.stats().cache_hit_rate)
"""


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root can become another user")
def test_a_user_who_does_not_own_a_cold_pack_reads_it():
    """Linux does not tell such a user which pages are cached, and asking in another way reads them."""
    folder = Path(tempfile.mkdtemp())
    try:
        _, shard = evicted_pack(folder / "p")
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o755)

        def hit_rate(cache, epochs):
            return float(run_python("-c", AS_ANOTHER_USER, folder / "p", cache, epochs))

        assert (hit_rate(0, 8), cached_share(shard) < 0.1) == (0, True)
        shard.read_bytes()
        assert hit_rate("auto", 1) > NEARLY_ALL
    finally:
        shutil.rmtree(folder)


def test_a_device_that_answers_at_once_does_not_pass_for_the_cache(tmp_path, monkeypatch):
    """A read that may not wait still starts the device, and succeeds if the page arrives before it looks again."""
    _, shard = evicted_pack(tmp_path / "p")
    monkeypatch.setattr(mapping, "_mincore", lambda fd, first, out: out.fill(1))  # as for a user who does not own it
    monkeypatch.setattr(mapping, "_RWF_NOWAIT", 0)
    cold = cached_share(shard)
    read_from_the_device(shard)
    assert (cold, cached_share(shard)) == (0, 1)


KEPT_BY_A_THREAD = """
import sys, threading, psutil, packfmt

def read():
    images = [bytes([n % 256]) * 50_000 for n in range(4000)]
    kept.extend(images[::100])

def resident():
    return psutil.Process().memory_info().rss >> 20

kept, loader = [], packfmt.Loader(sys.argv[1], 8)
(thread := threading.Thread(target=read)).start()
thread.join()
before = resident()
list(loader)
print(before - resident())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators do this by themselves")
@needs_the_gil
def test_a_loop_gives_back_what_malloc_keeps_for_threads_that_have_ended(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"x": bytes}) as writer:
        writer.write_batch({"x": [bytes(20_000)] * 1000})
    assert int(run_python("-c", KEPT_BY_A_THREAD, tmp_path / "p")) > 100


@pytest.mark.parametrize("layout", ["concatenated", "spread", "one drive"])
def test_drives_are_read_side_by_side_and_two_mounts_of_one_are_not(tmp_path, monkeypatch, layout):
    for name in "ab":
        (tmp_path / name).mkdir()
    if layout == "spread":
        whole = number_pack(tmp_path / "p", 2000, padding=8000, shard_size="4MB")
        pack = packfmt.open(packfmt.copy(whole, tmp_path / "a/p", spread=tmp_path / "b/p"))
    else:
        pack = packfmt.concat(number_pack(tmp_path / name / "p", 900 + ord(name), padding=8000) for name in "ab")
    with packfmt.Loader(pack, 50) as loader:
        expected = list(loader)
    source = "/dev/made-up" * (layout == "one drive")
    monkeypatch.setattr(local, "mount_of", lambda path: Mount(os.path.dirname(path), "ext4", source))
    monkeypatch.setattr(local.LocalStorage, "cached", lambda self, reads: [False] * len(reads))
    reading, seen = [], set()

    def slowly(fd, offset, size):
        reading.append(drive := Path(os.readlink(f"/proc/self/fd/{fd}")).parts[-3])
        time.sleep(0.01)
        seen.add("".join(sorted(set(reading))))
        reading.remove(drive)

    before_reads(monkeypatch, slowly)
    with packfmt.Loader(pickle.loads(pickle.dumps(pack)), 50) as loader:
        np.testing.assert_equal(list(loader), expected)
    assert ("ab" in seen) == (layout != "one drive")


@pytest.mark.parametrize("cache", ["auto", 0])
def test_the_next_request_is_queued_before_one_is_read(tmp_path, monkeypatch, cache):
    """Unless reads go around the page cache, where that would fetch each byte twice."""
    pack, shard = evicted_pack(tmp_path / "p", 16_000)
    queued, was_queued_before = [], []
    monkeypatch.setattr(local, "read_ahead", lambda fd, offset, size: queued.append(offset))
    reads = watch_reads(monkeypatch, shard, lambda: was_queued_before.append(max(queued, default=0) > reads[-1][0]))
    with packfmt.Loader(pack, 100, shuffle=False, cache=cache) as loader:
        indices_of(loader)
    assert (any(was_queued_before), bool(queued)) == (cache == "auto", cache == "auto")
