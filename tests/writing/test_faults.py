"""Whatever stops a build, the old pack or the new one opens, and the same command finishes the job."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest
from full_disk import fail_each_step
from helpers import class_folders, command, files_in, flip_bit, jpeg, watch_images, write_files
from power_cut import PowerCuts, restore

import packfmt
from packfmt.storage.durable import NewFile

pytestmark = pytest.mark.filterwarnings("ignore::packfmt.PackWarning")

CASES = ["new", "empty folder", "append", "overwrite", "array"]


class Case:
    """A build small enough to fail at every step, with several runs and shards."""

    def __init__(self, name, root):
        self.root, self.options = root, {"memory": "64KiB", "shard_size": "16KiB", "workers": 1}
        self.source = write_files(root / "src", {f"{'ab'[n % 2]}/{n}.jpg": jpeg(n, 120, 120) for n in range(10)})
        self.start = root / "start"
        self.start.mkdir()
        if name == "array":
            np.save(root / "x.npy", np.arange(12_000, dtype=np.int32).reshape(-1, 100))
            self.source = root / "x.npy"
        elif name == "empty folder":
            (self.start / "p").mkdir()
        elif name != "new":
            packfmt.build(write_files(root / "old", ["a/old.jpg", "b/old.jpg"]), self.start / "p")
            self.options[name] = True
        self.old = self.contents(self.start)
        self.run(finished := self.fresh())
        self.new, self.new_files = self.contents(finished), files_in(finished)

    def fresh(self):
        shutil.rmtree(self.root / "disk", ignore_errors=True)
        return shutil.copytree(self.start, self.root / "disk")

    def run(self, disk):
        packfmt.build(self.source, disk / "p", **self.options)

    def contents(self, disk):
        if not (disk / "p/manifest.json").exists():
            with pytest.raises(packfmt.PackError):
                packfmt.open(disk / "p")
            return None
        assert packfmt.verify(disk / "p").ok
        return (disk / "p/manifest.json").read_bytes()

    def check_and_finish(self, disk):
        found = self.contents(disk)
        assert found in (self.old, self.new)
        try:
            self.run(disk)
        except packfmt.PackError as error:
            assert found == self.new, error
            assert "already" in str(error)
        assert self.contents(disk) == self.new
        assert found == self.new or files_in(disk) == self.new_files


def only_at_first(failing_write, real_write):
    """Most writes are a table's arrays, one after another. The first three from a line to a file stand for the rest."""
    made = Counter()

    def write(file, data):
        caller = sys._getframe(1)
        made[place := (file, caller.f_code, caller.f_lineno)] += 1
        (failing_write if made[place] <= 3 else real_write)(file, data)

    return write


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("lasting", [False, True])
def test_each_write_sync_and_rename_fails_in_turn(tmp_path, monkeypatch, name, lasting):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    case = Case(name, tmp_path)

    def fail_writes(patch, failing):
        patch.setattr(NewFile, "write", only_at_first(failing(NewFile.write), NewFile.write))

    doomed = fail_each_step(case, monkeypatch, lasting, fail_writes)
    assert doomed > 15


@pytest.mark.parametrize("name", CASES)
@pytest.mark.posix
def test_a_power_cut_at_every_step(tmp_path, monkeypatch, name):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    case = Case(name, tmp_path)
    disk = case.fresh()
    cuts = PowerCuts(disk)

    def watched(real):
        def call(*arguments, **options):
            real(*arguments, **options)
            cuts.snapshot()

        return call

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", cuts.fsync)
        for function in ("fsync", "replace", "rename", "unlink", "rmdir"):
            patch.setattr(os, function, watched(getattr(os, function)))
        case.run(disk)
    assert case.contents(restore(cuts.only_synced(), tmp_path / "acknowledged")) == case.new
    cuts.close()
    assert len(cuts.states) > 15
    for state in cuts.states:
        shutil.rmtree(disk)
        case.check_and_finish(restore(state, disk))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.posix
def test_a_real_build_is_killed_and_goes_on(tmp_path, monkeypatch, stop):
    source = write_files(tmp_path / "src", dict.fromkeys((f"{n % 3}/{n}.jpg" for n in range(500)), jpeg(0, 200, 200)))
    flags = ["--memory", "128KiB", "--shard-size", "100KiB", "--kind", "images"]
    with subprocess.Popen(
        [sys.executable, "-m", "packfmt_cli", "build", source, tmp_path / "p", *flags], stderr=subprocess.PIPE
    ) as process:
        while not (tmp_path / "p.partial/run-3").exists() and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(stop)
        assert b"Traceback" not in process.stderr.read()
    assert not (tmp_path / "p").exists()
    calls = watch_images(monkeypatch)
    assert "Resumed" in command("build", source, tmp_path / "p", *flags)
    assert len(calls) < 500
    command("build", source, tmp_path / "direct", *flags)
    assert files_in(tmp_path / "p") == files_in(tmp_path / "direct")


def test_an_interrupt_that_falls_into_a_finalizer_still_stops_the_command(tmp_path):
    script = """if True:
        import signal, time, weakref, packfmt, packfmt_cli

        def build(*arguments, **options):
            weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
            for _ in range(500):
                time.sleep(0.01)

        packfmt.build = build
        packfmt_cli.main(["build", "src", "p"])
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stderr.startswith("Interrupted.")) == (130, True)


def test_damaged_work_is_not_published(tmp_path):
    source = write_files(class_folders(tmp_path / "src", 9), {"cat/bad.jpg": "x"})
    command("build", source, tmp_path / "p", status=1)
    flip_bit(next((tmp_path / "p.partial").glob("run-0/shard-*")), 500)
    assert "run the command again" in command("build", source, tmp_path / "p", "--skip-bad", status=1)
    command("build", source, tmp_path / "p", "--skip-bad")
    assert packfmt.verify(tmp_path / "p").records == 9
