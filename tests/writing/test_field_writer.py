"""Values in any order, from several ranks, and across kills."""

import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from full_disk import fail_each_step
from helpers import files_in, flip_bit, jpeg, number_pack
from power_cut import PowerCuts, restore

import packfmt
from packfmt import FieldWriter, PackError, UsageError

SCHEMA = {"twice": packfmt.Array("int32", (50,))}
COUNT = 200


@pytest.fixture
def path(tmp_path):
    number_pack(tmp_path / "p", COUNT, shuffle=False, padding=0)
    return tmp_path / "p"


def write(writer, numbers, n=None, factor=2):
    n = np.asarray(numbers if n is None else n)
    writer.write_batch(numbers, {"twice": factor * n[:, None] + np.zeros(50, int)})


def go_on(path, **rank):
    """As the manual has it."""
    with FieldWriter(path, SCHEMA, **rank) as writer:
        for batch in packfmt.Loader(writer.missing(), 16, **rank):
            write(writer, batch["index"], batch["n"])


def assert_done(path):
    pack = packfmt.open(path)
    assert np.array_equal(pack.column("twice")[:, -1], 2 * pack.column("n"))
    assert all(file.is_file() for file in path.iterdir())


def stop_after(path, numbers, **options):
    with pytest.raises(ZeroDivisionError), FieldWriter(path, SCHEMA) as writer:
        write(writer, numbers, **options)
        raise ZeroDivisionError


def test_any_order_and_any_ranks_give_the_same_bytes(path, tmp_path):
    direct, threaded = (shutil.copytree(path, tmp_path / name) for name in ("direct", "threaded"))
    packfmt.add_fields(direct, {"twice": np.int32(2 * np.arange(COUNT)[:, None] + np.zeros(50))})
    writers = [FieldWriter(path, SCHEMA, rank=rank, world_size=3, memory="64KiB") for rank in range(3)]
    for at, numbers in enumerate(np.split(np.random.default_rng(0).permutation(COUNT), 25)):
        write(writers[at % 3], numbers)
    for writer in writers:
        assert "twice" not in packfmt.open(path).schema
        writer.close()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rank: go_on(threaded, rank=rank, world_size=4), range(4)))
    assert files_in(path) == files_in(threaded) == files_in(direct)


def test_ranks_may_come_one_after_another_and_agree_on_what_is_missing(path):
    stop_after(path, range(0, COUNT, 3))
    for rank in (1, 2, 0):
        assert "twice" not in packfmt.open(path).schema
        go_on(path, rank=rank, world_size=3)
    assert_done(path)


def test_a_record_that_comes_again_keeps_its_first_value(path):
    with FieldWriter(path, SCHEMA) as writer:
        write(writer, [5, 6, 5], [5, 6, 99])
        write(writer, [6], [99])
        writer.write(7, {"twice": [14] * 50})
        write(writer, range(COUNT), np.where(np.isin(range(COUNT), [5, 6, 7]), 99, range(COUNT)))
    assert_done(path)


@pytest.mark.parametrize("asks", [True, False])
def test_earlier_values_give_way_only_to_a_job_that_starts_over(path, asks):
    stop_after(path, range(50), factor=2 if asks else 3)
    with FieldWriter(path, SCHEMA) as writer:
        if asks:
            assert writer.missing().column("n").tolist() == list(range(50, COUNT))
        write(writer, range(50), factor=3 if asks else 2)
        write(writer, range(50, COUNT))
    assert_done(path)


def test_numbers_count_in_the_subset_that_is_given(path):
    subset = packfmt.open(path).subset(np.random.default_rng(0).permutation(COUNT))
    with FieldWriter(subset, SCHEMA) as writer:
        for batch in packfmt.Loader(subset, 64, pad_last=True):
            write(writer, batch["index"], batch["n"])
    assert_done(path)


def test_a_writer_of_the_missing_records_takes_over(path):
    stop_after(path, range(150))
    with FieldWriter(path, SCHEMA) as first, FieldWriter(todo := first.missing(), SCHEMA) as second:
        write(second, range(50), todo.column("n"))
    assert_done(path)


def test_numbers_of_the_pack_for_a_loader_of_the_missing_spoil_nothing(path):
    stop_after(path, range(20))
    with pytest.raises(UsageError, match="no record 18"), FieldWriter(path, SCHEMA) as writer:
        for batch in packfmt.Loader(writer.missing(), 16, shuffle=False):
            write(writer, batch["n"])
    go_on(path)
    assert_done(path)


def test_missing_and_unknown_records_lose_nothing(path):
    before = files_in(path)
    with pytest.raises(PackError, match="2 records got no value: 198, 199"), FieldWriter(path, SCHEMA) as writer:
        for numbers, message in (([COUNT], "no record 200"), ([-1], "no record -1"), ([0.5], "numbers of the records")):
            with pytest.raises(UsageError, match=message):
                write(writer, numbers)
        with pytest.raises(UsageError, match="2 indices and 1 values"):
            write(writer, [1, 2], [1])
        with pytest.raises(UsageError, match="Record 9, field 'twice'"):
            writer.write(9, {"twice": [1]})
        write(writer, range(198))
    assert before.items() <= files_in(path).items()
    assert len(writer.missing()) == 2
    with FieldWriter(path, SCHEMA) as writer:
        write(writer, [198, 199])
    assert_done(path)


def test_two_changes_at_once_are_refused(path):
    schema = packfmt.open(path).schema
    others = [
        lambda: FieldWriter(path, SCHEMA),
        lambda: FieldWriter(path, SCHEMA, rank=1, world_size=2),
        lambda: FieldWriter(path, {"x": int}),
        lambda: packfmt.add_fields(path, {"x": range(COUNT)}),
        lambda: packfmt.drop_fields(path, ["padding"]),
        lambda: packfmt.Writer(path, schema, append=True),
        lambda: packfmt.merge(path, path, overwrite=True),
    ]
    with packfmt.Writer(path, schema, append=True):
        for other in others:
            with pytest.raises(PackError, match="Another build or change"):
                other()
    with FieldWriter(path, SCHEMA) as writer:
        write(writer, range(100))
        for other in others:
            with pytest.raises(PackError, match="Another build or change"):
                other()
        write(writer, range(100, COUNT))
    assert_done(path)


def test_unfinished_work_outlasts_other_changes_and_appends_but_no_overwrite(path):
    stop_after(path, range(150))
    packfmt.add_fields(path, {"x": range(COUNT)})
    with packfmt.Writer(path, packfmt.open(path).schema, append=True) as writer:
        writer.write({"n": COUNT, "padding": b"", "x": 0})
    assert len(FieldWriter(path, SCHEMA).missing()) == 51
    number_pack(path, COUNT, overwrite=True)
    assert len(FieldWriter(path, SCHEMA).missing()) == COUNT
    assert not (path / "fields.partial").exists()


def test_damaged_work_is_not_published(path):
    stop_after(path, range(150))
    flip_bit(next(path.glob("fields.partial/*/run-*/shard-*")), 500)
    with pytest.raises(PackError, match="cannot be read"):
        go_on(path)
    go_on(path)
    assert_done(path)


def test_memory_is_bounded(tmp_path):
    number_pack(tmp_path / "p", 1000)
    tracemalloc.start()
    with FieldWriter(tmp_path / "p", {"x": packfmt.Array("uint8", (64_000,))}, memory="6MiB") as writer:
        for numbers in np.split(np.random.default_rng(0).permutation(1000), 100):
            writer.write_batch(numbers, {"x": np.broadcast_to(np.uint8(numbers % 256)[:, None], (10, 64_000))})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 << 20
    assert np.array_equal(packfmt.open(tmp_path / "p").mmap("x")[:, -1], np.arange(1000) % 256)


def test_media_in_any_order(path):
    with FieldWriter(path, {"image": packfmt.Image()}) as writer:
        for n in range(COUNT)[::-1]:
            writer.write(n, {"image": jpeg(n % 3)})
    assert [packfmt.open(path).raw(n)["image"] for n in range(9)] == [jpeg(n % 3) for n in range(9)]


KILLED = """
import os, signal, sys, numpy as np, packfmt
with packfmt.FieldWriter(sys.argv[1], {"twice": packfmt.Array("int32", (50,))}, rank=1, world_size=2) as writer:
    for n in range(100, 190):
        writer.write(n, {"twice": np.full(50, 2 * n)})
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.posix
def test_a_rank_is_killed_and_the_job_goes_on(path, alone):
    before = files_in(path)
    with FieldWriter(path, SCHEMA, rank=0, world_size=2) as writer:
        write(writer, range(100))
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == -signal.SIGKILL
    assert before.items() <= files_in(path).items()
    if alone:
        with FieldWriter(path, SCHEMA, rank=1, world_size=2) as writer:
            missing = writer.missing().column("n")
            assert 10 <= len(missing) <= 55
            write(writer, missing)
    else:
        for rank in range(2):
            go_on(path, rank=rank, world_size=2)
    assert_done(path)


def with_a_writer(path):
    with FieldWriter(path, SCHEMA, replace=True) as writer:
        missing = writer.missing().column("n")
        for numbers in (missing[1::2], missing[::2]):
            write(writer, numbers)


def append(path):
    pack = packfmt.open(path)
    if len(pack) == COUNT:
        with packfmt.Writer(path, pack.schema, append=True) as writer:
            writer.write(pack[0])


CHANGES = {
    "writer": with_a_writer,
    "replace": lambda path: packfmt.add_fields(path, {"x": range(1, COUNT + 1)}, replace=True),
    "drop": lambda path: "x" in packfmt.open(path).schema and packfmt.drop_fields(path, ["x"]),
    "append": append,
}


class Case:
    def __init__(self, name, path):
        packfmt.add_fields(path, {"x": range(COUNT)})
        self.start, self.run = path, CHANGES[name]
        self.run(finished := self.fresh())
        self.old, self.new = self.contents(path), self.contents(finished)
        assert self.old != self.new

    def fresh(self):
        shutil.rmtree(disk := self.start.with_name("disk"), ignore_errors=True)
        return shutil.copytree(self.start, disk)

    def contents(self, path):
        assert packfmt.verify(path).ok
        return (path / "manifest.json").read_bytes()

    def check_and_finish(self, path):
        assert self.contents(path) in (self.old, self.new)
        self.run(path)
        assert self.contents(path) == self.new


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.posix
def test_a_power_cut_at_every_step(path, tmp_path, monkeypatch, name):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    case = Case(name, path)
    cuts = PowerCuts(disk := case.fresh())

    def watched(real):
        return lambda *arguments, **options: (real(*arguments, **options), cuts.snapshot())[0]

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", cuts.fsync)
        for function in ("fsync", "replace", "rename", "unlink", "rmdir"):
            patch.setattr(os, function, watched(getattr(os, function)))
        case.run(disk)
    assert case.contents(restore(cuts.only_synced(), tmp_path / "acknowledged")) == case.new
    cuts.close()
    assert len(cuts.states) > 8
    for state in cuts.states:
        shutil.rmtree(disk)
        case.check_and_finish(restore(state, disk))


@pytest.mark.slow
@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("lasting", [False, True])
def test_each_sync_and_rename_fails_in_turn(path, monkeypatch, name, lasting):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    case = Case(name, path)
    doomed = fail_each_step(case, monkeypatch, lasting)
    assert doomed > 5


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_loop_that_counts_in_the_missing_records_spoils_nothing(path, stopped, ranks):
    stop_after(path, range(1, COUNT, 2))
    writers = [FieldWriter(path, SCHEMA, rank=rank, world_size=ranks) for rank in range(ranks)]
    for rank, writer in enumerate(writers):
        todo = writer.missing()
        write(writer, np.arange(len(todo))[rank::ranks], todo.column("n")[rank::ranks])
    for writer in writers[not stopped :]:
        writer.abort() if stopped else writer.close()
    if not stopped:
        with pytest.raises(PackError, match=r"values are not kept.*FieldWriter of its own"):
            writers[0].close()
    go_on(path)
    assert_done(path)


def test_a_subset_of_the_missing_records_needs_a_writer_of_its_own(path):
    first = FieldWriter(path, SCHEMA)
    backwards = first.missing().subset(np.arange(COUNT)[::-1])
    (batch,) = packfmt.Loader(backwards, COUNT)
    with pytest.raises(UsageError, match="subset of missing"):
        write(first, batch["index"], batch["n"])
    with FieldWriter(backwards, SCHEMA) as writer:
        write(writer, batch["index"], batch["n"])
    assert_done(path)


def test_asking_again_what_is_missing_changes_no_number(path):
    stop_after(path, range(0, COUNT, 2))
    with FieldWriter(path, SCHEMA) as writer:
        for batch in packfmt.Loader(writer.missing(), 16):
            assert len(writer.missing())
            write(writer, batch["index"], batch["n"])
    assert_done(path)


def test_values_do_not_outlast_a_field_that_they_may_come_from(path):
    stop_after(path, range(50))
    packfmt.add_fields(path, {"n": np.arange(COUNT) + 1000}, replace=True)
    go_on(path)
    assert_done(path)
