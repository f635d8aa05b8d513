"""No way of ending a loop hangs, or leaves anything behind."""

import contextlib
import gc
import os
import random
import signal
import threading
import time
import weakref
from itertools import islice

import pytest
from helpers import indices_of, needs_the_gil, run_python

import packfmt
from packfmt.loading import epoch

CROP = packfmt.RandomResizedCrop(24, flip=True)


def resources():
    """The threads and the open files themselves. Their number may fall at any time, as those of earlier tests end."""
    found = set(threading.enumerate())
    for fd in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # the listing's own is closed by now
            found.add((fd, os.fstat(fd).st_ino))
    return found


def left_behind(before):
    """Gives threads that end in the background some time."""
    deadline = time.monotonic() + 30
    while (left := resources() - before) and time.monotonic() < deadline:
        time.sleep(0.01)
    return left


@pytest.mark.parametrize("ending", ["exhaust", "break", "close", "error", "interrupt"])
def test_no_thread_or_descriptor_outlives_a_loop(photo_pack, ending):
    def transform(sample, rng):
        if ending == "error" and sample["index"] == 30:
            raise ZeroDivisionError
        if ending == "interrupt" and sample["index"] == 30:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.2)
        return sample

    before, loader = resources(), packfmt.Loader(photo_pack, 4, crop=CROP, transform=transform, shuffle=False)
    if ending == "close":
        batches = iter(loader)
        next(batches)
        loader.close()
        with pytest.raises(packfmt.PackError, match="closed"):
            next(batches)
    elif ending in ("error", "interrupt"):
        with pytest.raises(ZeroDivisionError if ending == "error" else KeyboardInterrupt):
            for _ in loader:
                pass
    else:
        for _ in loader:
            if ending == "break":
                break
    assert not resources() - before


@pytest.mark.parametrize("batches", [1, 7, None])
@pytest.mark.parametrize("options", [{}, {"decode": False}, {"transform": lambda sample, rng: sample}, {"cache": 0}])
@needs_the_gil
def test_an_ended_loop_frees_its_memory_without_the_garbage_collector(photo_pack, options, batches):
    gc.disable()
    try:
        for _ in range(10):
            loader = packfmt.Loader(photo_pack.path, 4, **options)
            stored = weakref.ref(loader.pack.selection.packs[0])
            assert list(islice(loader, batches))
            del loader
            assert stored() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("collector", ["another thread", "a decode thread"])
def test_an_abandoned_loop_may_be_collected_on_any_thread(photo_pack, collector):
    abandoned = threading.Event()

    def transform(sample, rng):
        if collector == "a decode thread" and sample["index"] == 4:
            abandoned.wait(), gc.collect()
        return sample

    before, loader = resources(), packfmt.Loader(photo_pack, 4, transform=transform, shuffle=False)
    gc.disable()
    try:
        loader.cycle = iter(loader)
        next(loader.cycle)
        del loader
        abandoned.set()
        if collector == "another thread":
            threading.Thread(target=gc.collect).start()
        assert not left_behind(before)
    finally:
        gc.enable()


def test_a_stuck_transform_does_not_hold_up_the_end(photo_pack, monkeypatch):
    monkeypatch.setattr(epoch, "_SECONDS_TO_END", 0.1)
    stuck, freed, before = threading.Event(), threading.Event(), resources()

    def transform(sample, rng):
        if sample["index"] == 4:
            stuck.set(), freed.wait(60)
        return sample

    for _ in packfmt.Loader(photo_pack, 4, transform=transform, shuffle=False):
        assert stuck.wait(60)
        break
    assert resources() - before
    freed.set()
    assert not left_behind(before)


def test_an_interrupt_at_any_moment_leaves_a_loader_that_works(photo_pack):
    loader, before, rng = packfmt.Loader(photo_pack, 2, crop=CROP), resources(), random.Random(0)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(100):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 0.02), 1)
                while True:
                    list(loader)
            signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert (sorted(indices_of(loader)), left_behind(before)) == (list(range(60)), set())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_cannot_go_on_with_a_loop_but_can_start_one(photo_pack):
    loader = packfmt.Loader(photo_pack, 4, crop=CROP)
    batches = iter(loader)
    first = next(batches)
    if not (child := os.fork()):
        is_right = False
        try:
            signal.alarm(60)
            with pytest.raises(packfmt.PackError, match="forked"):
                next(batches)
            is_right = sorted(indices_of(loader)) == list(range(60))
        finally:
            os._exit(0 if is_right else 1)
    assert (os.waitpid(child, 0)[1], sorted(indices_of([first, *batches]))) == (0, list(range(60)))


FORK_WHILE_PLANNING = """
import os, signal, sys, threading, packfmt
from packfmt.order.blocks import RangeCosts

def pause_in_cached_properties(frame, event, argument):
    if event == "call" and frame.f_back.f_code.co_name == "__get__" and type(frame.f_locals["self"]) is RangeCosts:
        inside.set(), forked.wait()

def plan():
    sys.setprofile(pause_in_cached_properties)
    list(packfmt.Loader(sys.argv[1], 4))

inside, forked = threading.Event(), threading.Event()
threading.Thread(target=plan).start()
assert inside.wait(30)
if not (child := os.fork()):
    signal.alarm(30)
    os._exit(len(list(packfmt.Loader(sys.argv[1], 4))))
forked.set()
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_a_child_that_is_forked_while_a_thread_plans_inherits_no_lock(photo_pack):
    assert run_python("-c", FORK_WHILE_PLANNING, photo_pack.path, timeout=100) == "15\n"


def test_python_exits_quietly_in_the_middle_of_a_loop(photo_pack):
    script = "import sys, packfmt; batches = iter(packfmt.Loader(sys.argv[1], 2)); print(len(next(batches)['image']))"
    assert run_python("-c", script, photo_pack.path, with_errors=True, timeout=60) == "2\n"


EXIT_WHILE_DECODING = """
import atexit, sys, threading, time
atexit.register(lambda: print([thread.name for thread in threading.enumerate() if thread.name.startswith("packfmt")]))
import packfmt
from packfmt.loading import epoch

def transform(sample, rng):
    if sample["index"] == 4:
        busy.set(), time.sleep(0.5)
    return sample

def elsewhere(function):
    (thread := threading.Thread(target=function)).start()
    thread.join()

epoch._SECONDS_TO_END, busy = 60, threading.Event()
batches = iter(loader := packfmt.Loader(sys.argv[1], 4, transform=transform, shuffle=False, threads=2))
exec(sys.argv[2])
"""


@pytest.mark.parametrize(
    "steps",
    [
        "next(batches), busy.wait()",
        "elsewhere(batches.__next__), busy.wait()",
        "next(batches), busy.wait(), elsewhere(loader.close)",
        "next(batches), busy.wait(), elsewhere(batches.close)",
    ],
)
def test_python_waits_at_exit_for_a_loop_of_any_thread(photo_pack, steps):
    """Python kills the threads that are left, and one that is inside C++ code then aborts the process."""
    assert run_python("-c", EXIT_WHILE_DECODING, photo_pack.path, steps, with_errors=True, timeout=100) == "[]\n"


def test_python_exits_although_a_transform_is_stuck(photo_pack):
    script = """
import sys, time, packfmt
def transform(sample, rng):
    time.sleep(600 if sample["index"] == 4 else 0)
    return sample
print(len(next(iter(packfmt.Loader(sys.argv[1], 4, transform=transform, shuffle=False, threads=8)))["index"]))
"""
    assert run_python("-c", script, photo_pack.path, with_errors=True, timeout=60) == "4\n"


def test_a_loop_goes_on_after_the_main_thread_has_ended(photo_pack):
    script = """
import sys, threading, packfmt
batches = iter(packfmt.Loader(sys.argv[1], 4, threads=2))
next(batches)
threading.Thread(target=lambda: (threading.main_thread().join(), print(len(list(batches))))).start()
"""
    assert run_python("-c", script, photo_pack.path, with_errors=True, timeout=60) == "14\n"
