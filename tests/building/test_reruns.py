"""Running a build again after bad files or read errors: nothing stays lost, and finished work is not repeated."""

import errno
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import (
    before_reads,
    built,
    class_folders,
    encoded,
    files_in,
    flip_bit,
    grey_frame,
    jpeg,
    synthetic_image,
    video_file,
    watch_images,
    write_files,
)

import packfmt
from packfmt.sources.files import folder
from packfmt.storage import files

SMALL = {"memory": "64KiB", "shard_size": "16KiB"}  # several runs, and several points to resume the merge from


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(files, "RETRY_PAUSES", (0, 0, 0))


def fail(monkeypatch, owner, name, code, when, times=10**9):
    """Make a function raise an OSError, so many times, for the calls that `when` picks. Gives the failed calls."""
    real, failed = getattr(owner, name), []

    def failing(*arguments, **options):
        if when(*arguments) and len(failed) < times:
            failed.append(arguments)
            raise OSError(code, os.strerror(code))
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)
    return failed


def fail_reads(monkeypatch, code, part_of_path, times=10**9):
    failed = []

    def failing(fd, offset, size):
        if part_of_path in os.readlink(f"/proc/self/fd/{fd}") and len(failed) < times:
            failed.append(offset)
            raise OSError(code, os.strerror(code))

    before_reads(monkeypatch, failing)
    return failed


def assert_as_if_built_at_once(src, path, **options):
    packfmt.build(src, path.with_name("direct"), **options)
    assert files_in(path) == files_in(path.with_name("direct"))
    assert not path.with_name(path.name + ".partial").exists()


@pytest.mark.parametrize("manner", ["plain", "in order", "append", "executor"])
@pytest.mark.parametrize(("remedy", "decoded"), [("mend", 2), ("remove", 0), ("replace", 1)])
def test_dealing_with_bad_files_keeps_the_work(tmp_path, monkeypatch, manner, remedy, decoded):
    src = write_files(class_folders(tmp_path / "src", 40), {"cat/001.jpg": "x", "dog/020.jpg": "y"})
    options = {**SMALL, "shuffle": manner != "in order", "append": manner == "append"}
    if manner == "append":
        packfmt.build(write_files(tmp_path / "old", ["cat/a.jpg", "dog/b.jpg", "eel/c.jpg"]), tmp_path / "p")
        shutil.copytree(tmp_path / "p", tmp_path / "direct")
    with ThreadPoolExecutor(2) as pool:
        engine = {"executor": pool, "parts": 3} if manner == "executor" else {}
        with pytest.raises(packfmt.BadFilesError):
            packfmt.build(src, tmp_path / "p", **options, **engine)
        for name in ("cat/001.jpg", "dog/020.jpg"):
            (src / name).unlink()
        write_files(src, {"mend": ["cat/001.jpg", "dog/020.jpg"], "remove": [], "replace": ["eel/new.jpg"]}[remedy])
        prepared = watch_images(monkeypatch)
        assert packfmt.build(src, tmp_path / "p", **options, **engine).resumed
    assert len(prepared) == decoded
    assert_as_if_built_at_once(src, tmp_path / "p", **options)


def test_the_work_survives_a_failure_at_any_step_of_renumbering(tmp_path, monkeypatch):
    src = write_files(class_folders(tmp_path / "src", 24), {"cat/001.jpg": "x"})
    with pytest.raises(packfmt.BadFilesError):
        packfmt.build(src, tmp_path / "p", **SMALL)
    (src / "cat/001.jpg").unlink()
    prepared = watch_images(monkeypatch)
    for doomed in range(100):
        with monkeypatch.context() as patch:
            calls = iter(range(10**9))
            fail(patch, os, "replace", errno.ENOSPC, lambda *_: next(calls) == doomed)  # noqa: B023
            try:
                packfmt.build(src, tmp_path / "p", **SMALL)
                break
            except packfmt.PackError as error:
                assert "No space" in str(error)
    assert (doomed > 5, prepared) == (True, [])
    assert_as_if_built_at_once(src, tmp_path / "p", **SMALL)


@pytest.mark.filterwarnings("ignore:The source or the options")
@pytest.mark.parametrize("stopped_in", ["reading", "the merge"])
def test_a_file_that_could_not_be_opened_is_tried_again(tmp_path, monkeypatch, stopped_in):
    src = class_folders(tmp_path / "src", 40)
    with monkeypatch.context() as patch:
        fail(patch, folder, "_open", errno.EACCES, lambda path: path.endswith("004.jpg"))
        fail(patch, os, "replace", errno.ENOSPC, lambda _, to: f"pack{os.sep}shard-00003" in to)
        with pytest.raises(packfmt.PackError, match="004.jpg" if stopped_in == "reading" else "No space"):
            packfmt.build(src, tmp_path / "p", skip_bad=stopped_in == "the merge", **SMALL)
    assert packfmt.build(src, tmp_path / "p", skip_bad=True, **SMALL).records == 40
    assert_as_if_built_at_once(src, tmp_path / "p", **SMALL)


def stop_in_the_merge(monkeypatch, src, path, **options):
    with monkeypatch.context() as patch:
        fail(patch, os, "replace", errno.ENOSPC, lambda _, to: f"pack{os.sep}shard-00003" in to)
        with pytest.raises(packfmt.PackError, match="No space"):
            packfmt.build(src, path, **SMALL, **options)


@pytest.mark.parametrize(("count", "are_held"), [(40, True), (300, False)])
def test_a_stopped_merge_reads_again_only_what_was_held_in_memory(tmp_path, monkeypatch, count, are_held):
    src = class_folders(tmp_path / "src", count)
    stop_in_the_merge(monkeypatch, src, tmp_path / "p")
    prepared = watch_images(monkeypatch)
    assert packfmt.build(src, tmp_path / "p", **SMALL).resumed
    again = sum(map(len, prepared))
    assert 0 < again <= 32 * 1024 if are_held else again == 0
    assert_as_if_built_at_once(src, tmp_path / "p", **SMALL)


def test_items_that_turn_bad_in_mid_merge_are_either_packed_or_reported(tmp_path, monkeypatch):
    rows = [{"image": encoded(synthetic_image(n, 50, 50), "GIF"), "n": n} for n in range(60)]
    options = {"schema": {"image": packfmt.Image(), "n": int}, "skip_bad": True}
    stop_in_the_merge(monkeypatch, rows, tmp_path / "p", **options)
    for row in rows[45:59]:  # the items that tell one dataset from another stay
        row["image"] = b"x"
    summary = packfmt.build(rows, tmp_path / "p", **SMALL, **options)
    reported = [entry["position"] for entry in summary.report["skipped"]]
    assert (summary.resumed, 0 < len(reported) < 14) == (True, True)
    assert sorted([*packfmt.open(summary).column("n"), *reported]) == list(range(60))


def test_a_resumed_merge_counts_each_conversion_and_bad_file_once(tmp_path, monkeypatch):
    files = {f"{n}.gif": encoded(synthetic_image(n, 50, 50), "GIF") if n % 9 else "x" for n in range(50)}
    src = write_files(tmp_path / "src", files)
    stop_in_the_merge(monkeypatch, src, tmp_path / "p", skip_bad=True)
    assert packfmt.build(src, tmp_path / "p", skip_bad=True, **SMALL).resumed
    assert_as_if_built_at_once(src, tmp_path / "p", skip_bad=True, **SMALL)


def test_damage_in_a_long_video_of_a_merged_pack_is_not_blamed_on_the_work(tmp_path, monkeypatch):
    frames = [jpeg(n, 80, 80) for n in range(4)]
    with packfmt.Writer(tmp_path / "old", {"video": packfmt.Video()}) as writer:
        writer.write_batch({"video": [frames[:1]] * 40 + [frames]})
    (shard,) = (tmp_path / "old").glob("shard-*")
    flip_bit(shard, shard.read_bytes().rindex(frames[3]) + 700)
    monkeypatch.setattr("packfmt.reading.copying.LONG_VIDEO_BYTES", 2 * len(frames[0]))
    with pytest.raises(packfmt.CorruptError, match="record 40 is damaged"):
        packfmt.merge(tmp_path / "old", tmp_path / "p", memory="256KiB")


@pytest.mark.parametrize("png_first", [False, True])
@pytest.mark.parametrize("count", [12, 120])
def test_runs_with_and_without_seek_tables_are_merged(tmp_path, png_first, count):
    images = [encoded(synthetic_image(n, 150, 150), kind) for kind in ("JPEG", "PNG") for n in range(count)]
    rows, options = sorted(images, key=len, reverse=png_first), {"schema": {"image": packfmt.Image()}}
    packfmt.build(rows, tmp_path / "p", memory="256KiB", **options)
    assert_as_if_built_at_once(rows, tmp_path / "p", **options)


@pytest.mark.parametrize("name", ["a.jpg", "no suffix", "a.mp4"])
@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE])
def test_a_passing_error_in_the_source_makes_no_bad_file(tmp_path, monkeypatch, name, code):
    src = write_files(tmp_path / "src", {name: video_file([grey_frame(9)] * 3) if "mp4" in name else jpeg(0)})
    real = folder._open

    class Flaky:
        failures = 2

        def __init__(self, path):
            self.file = real(path)

        def read(self, *size):
            Flaky.failures -= 1
            if Flaky.failures >= 0:
                raise OSError(code, os.strerror(code))
            return self.file.read(*size)

        def __getattr__(self, name):
            return getattr(self.file, name)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.close()

    monkeypatch.setattr(folder, "_open", Flaky)
    assert (packfmt.build(src, tmp_path / "p").records, Flaky.failures < 0) == (1, True)


@pytest.mark.posix
def test_a_lasting_error_that_is_not_the_files_stops_the_build_and_skips_nothing(tmp_path, monkeypatch):
    src = class_folders(tmp_path / "src", 9)
    for owner, name, ending in ((os, "stat", "/dog"), (folder, "_open", "004.jpg")):
        with monkeypatch.context() as patch:
            fail(patch, owner, name, errno.ESTALE, lambda path: str(path).endswith(ending))  # noqa: B023
            with pytest.raises(packfmt.PackError, match="Stale"):
                packfmt.build(src, tmp_path / "p", skip_bad=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
class TestPacks:
    def test_a_passing_error_is_not_damage(self, photo_pack, monkeypatch):
        for read in (
            lambda: photo_pack.raw(3)["image"],
            lambda: packfmt.verify(photo_pack.path).ok,
            lambda: len({i for batch in packfmt.Loader(photo_pack, 8, on_error="skip") for i in batch["index"]}) == 60,
        ):
            with monkeypatch.context() as patch:
                failed = fail_reads(patch, errno.EIO, "shard-", times=3)
                assert read()
                assert len(failed) == 3

    @pytest.mark.parametrize("name", ["manifest", "index-", "shard-"])
    def test_no_permission_is_not_damage(self, photo_pack, monkeypatch, name):
        fail(monkeypatch, os, "open", errno.EACCES, lambda path, *_: name in os.path.basename(path))
        with pytest.raises(packfmt.PackError, match="Check the permissions") as caught:
            packfmt.verify(photo_pack.path)
        assert not isinstance(caught.value, packfmt.CorruptError)

    def test_work_that_cannot_be_read_for_now_is_kept(self, tmp_path, monkeypatch):
        src = class_folders(tmp_path / "src", 40)
        with monkeypatch.context() as patch:
            fail_reads(patch, errno.EIO, "run-1/shard")
            with pytest.raises(packfmt.PackError, match=r"reading fails.*run the command again"):
                packfmt.build(src, tmp_path / "p", **SMALL)
        prepared = watch_images(monkeypatch)
        assert len(built(src, tmp_path / "p", **SMALL)) == 40
        assert sum(map(len, prepared)) <= 32 * 1024  # what was held in memory

    @pytest.mark.parametrize("manner", ["small", "runs", "executor", "writer"])
    def test_nothing_is_open_or_mapped_when_its_folder_is_removed(self, photos, tmp_path, monkeypatch, manner):
        """NFS keeps such a file under another name, so that the folder cannot be removed."""
        rmdir, in_use = os.rmdir, []

        def watched(path, *, dir_fd=None):
            whole = os.path.realpath(path if dir_fd is None else f"/proc/self/fd/{dir_fd}/{path}")
            held = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
            in_use.extend(
                line for line in held + Path("/proc/self/maps").read_text().splitlines() if whole + "/" in line
            )
            rmdir(path, dir_fd=dir_fd)

        monkeypatch.setattr(os, "rmdir", watched)
        if manner == "writer":
            with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image()}, shuffle=True, **SMALL) as writer:
                writer.write_batch({"image": list(map(jpeg, range(40)))})
        else:
            with ThreadPoolExecutor(1) as pool:
                options = {"small": {}, "runs": SMALL, "executor": {"executor": pool}}[manner]
                packfmt.build(photos, tmp_path / "p", **options)
        assert (in_use, os.listdir(tmp_path)) == ([], ["p"])
