"""Turn-taking, and what stays in the page cache."""

import errno
import multiprocessing
import os
import signal
import sys
import threading
import time

import pytest
from helpers import NEARLY_ALL, cached_share, evicted_pack, indices_of, number_pack, run_python

import packfmt
from packfmt.loading.buffer import budget
from packfmt.storage import turns
from packfmt.storage.turns import Turns

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tuned for Linux only")


def take(path, need=turns.READING_AHEAD):
    turn = Turns(str(path))  # apart from the tests that run beside this one
    turn.wait(lambda: need, lambda: False)
    return turn


def test_one_at_a_time_and_the_urgent_first(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "_STALE_MS", 60_000)
    holder, served = take(tmp_path), []

    def wait(name):
        turn = take(tmp_path, {"urgent": turns.URGENT, "next epoch": turns.NEXT_EPOCH}.get(name, turns.READING_AHEAD))
        served.append(name)
        turn.release()

    threads = [threading.Thread(target=wait, args=[name]) for name in ("next epoch", "first", "second", "urgent")]
    for count, thread in enumerate(threads, 1):
        thread.start()
        while len({note.reader for note in holder._notes()}) < count:
            time.sleep(0.001)
        time.sleep(0.01)
    assert served == []
    holder.release()
    for thread in threads:
        thread.join()
    assert served == ["urgent", "first", "second", "next epoch"]


def hold_for_ever(path, holding):
    take(path)
    holding.set()
    time.sleep(600)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_stopped_process_holds_nobody_up(tmp_path, fate):
    context = multiprocessing.get_context("spawn")
    holding = context.Event()
    process = context.Process(target=hold_for_ever, args=(tmp_path, holding))
    process.start()
    try:
        assert holding.wait(100)
        os.kill(process.pid, fate)
        turn = take(tmp_path)
        assert list(turn._notes()) == []
        turn.release()
    finally:
        process.kill()
        process.join()


def test_a_warm_cache_needs_no_turns(tmp_path, monkeypatch):
    monkeypatch.delattr(Turns, "wait")
    assert len(indices_of(packfmt.Loader(number_pack(tmp_path / "p", 100), 10))) == 100


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("refuse_direct", [False, True])
def test_a_fixed_share_stays_in_the_cache(tmp_path, monkeypatch, share, refuse_direct):
    pack, shard = evicted_pack(tmp_path / "p")
    real_open = os.open

    def no_direct(path, flags, *more):
        if refuse_direct and flags & os.O_DIRECT:
            raise OSError(errno.EINVAL, "Invalid argument")
        return real_open(path, flags, *more)

    monkeypatch.setattr(os, "open", no_direct)
    with packfmt.Loader(pack, 100, cache=int(share * shard.stat().st_size)) as loader:
        for _ in range(2):
            assert sorted(n for batch in loader for n in batch["n"]) == list(range(2000))
            assert cached_share(shard) == pytest.approx(share, abs=0.1)


def test_the_cache_counts_the_bytes_that_a_subset_uses(tmp_path):
    pack, shard = evicted_pack(tmp_path / "p")
    with packfmt.Loader(pack.subset(range(1500, 2000)), 100, cache=shard.stat().st_size // 3) as loader:
        indices_of(loader), loader.stats(reset=True), indices_of(loader)
        assert loader.stats().cache_hit_rate > NEARLY_ALL
        assert cached_share(shard) == pytest.approx(0.25, abs=0.05)


def test_auto_respects_the_containers_memory(monkeypatch):
    monkeypatch.setattr(budget, "usable_memory", lambda: 10 << 30)
    assert budget.cached_share("auto", 20 << 30, 1 << 30) == 0.25
    assert budget.cached_share("auto", 1 << 30, 1 << 30) >= 1
    with pytest.raises(packfmt.PackError, match=r"container has 10.0 GiB"):
        budget.check_memory(16 << 30, 100 << 30, 0)


def test_thousands_of_shards_under_a_low_descriptor_limit(tmp_path):
    script = """
import os, resource, sys, packfmt
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
os.fsync = lambda fd: None
with packfmt.Writer(sys.argv[1], {"n": int}, shard_size=1) as writer:
    writer.write_batch({"n": range(5000)})
pack = packfmt.open(sys.argv[1])
print(pack.info()["shards"], len({n for batch in packfmt.Loader(pack, 64, cache=0) for n in batch["n"]}))
"""
    assert run_python("-c", script, tmp_path / "p").split() == ["5000", "5000"]
