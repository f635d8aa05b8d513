import errno
import os
import shutil
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from helpers import (
    built,
    by_key,
    class_folders,
    command,
    distance,
    encoded,
    files_in,
    flip_bit,
    indices_of,
    jpeg,
    synthetic_image,
    watch_images,
    write_files,
)

import packfmt


@pytest.mark.parametrize("shuffle", [True, False])
def test_bytes_depend_on_neither_workers_nor_memory(photos, tmp_path, shuffle):
    first = built(photos, tmp_path / "a", shuffle=shuffle, shard_size="30KiB", workers=1)
    packfmt.build(
        shutil.copytree(photos, tmp_path / "copy"),
        tmp_path / "b",
        shuffle=shuffle,
        shard_size="30KiB",
        workers=3,
        memory="64KiB",
    )
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")
    assert (first.column("position").tolist() == list(range(60))) != shuffle
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "copy"]


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"max_side": 50}, (25, 50)),
        ({"short_side": 50}, (50, 100)),
        ({"raw": "30x20"}, (30, 20)),
        ({"quality": 95}, (100, 200)),
    ],
)
def test_resizing(tmp_path, options, size):
    src = write_files(tmp_path / "src", {"large.jpg": jpeg(0, 100, 200), "small.jpg": jpeg(1, 20, 30)})
    pack = built(src, tmp_path / "p", shuffle=False, **options)
    expected = PIL.Image.open(src / "large.jpg").resize(size[::-1], PIL.Image.Resampling.BILINEAR)
    assert distance(pack[0]["image"], expected) < (1 if "raw" in options else 12)
    assert (pack.column("original_width").tolist(), pack.column("height")[0]) == ([200, 30], size[0])
    assert (pack.raw(1)["image"] == jpeg(1, 20, 30)) == ("max_side" in options or "short_side" in options)


@pytest.mark.posix
def test_leftovers_are_neither_records_nor_classes(tmp_path):
    junk = [
        ".ipynb_checkpoints/a.jpg",
        "cat/._a.jpg",
        "cat/@eaDir/a.jpg/thumb.jpg",
        "__MACOSX/cat/a.jpg",
        "dog/Thumbs.db",
        ".DS_Store",
    ]
    src = write_files(tmp_path / "src", [*junk, "cat/a.jpg", "cat/deep/er/b.JPG", "dog/no-suffix", "dog/wrong.txt"])
    write_files(src, {"dog/notes.txt": "hello", "dog/png.jpg": encoded(synthetic_image(0), "PNG")})
    (src / "empty").mkdir()
    (src / "cat/loop").symlink_to(src)
    (src / "fox").symlink_to(src / "cat/deep")
    os.mkfifo(src / "cat/pipe.jpg")
    output = command("build", src, src / "inside.pack")
    pack = packfmt.open(src / "inside.pack")
    assert pack.classes == ["cat", "dog", "empty", "fox"]
    assert sorted(by_key(pack)) == [
        "cat/a.jpg",
        "cat/deep/er/b.JPG",
        "dog/no-suffix",
        "dog/png.jpg",
        "dog/wrong.txt",
        "fox/er/b.JPG",
    ]
    assert sorted(pack.info()["ignored"].values()) == [1, 1, 1, 6]
    assert "6: left behind" in output
    assert "'empty'" in output
    command("build", src, tmp_path / "again")
    assert packfmt.open(tmp_path / "again").classes == pack.classes


@pytest.mark.posix
def test_any_file_name_comes_back(tmp_path):
    names = [
        "a b/ü.jpg",
        "a b/[red]x.jpg",
        "a b/new\nline.jpg",
        "a b/\x1b[31m.jpg",
        "a b/\udcff.jpg",
        "-c/back\\slash.jpg",
        "-c/.hidden.jpg",
    ]
    src = write_files(tmp_path / "src", names)
    pack = built(src, tmp_path / "p")
    assert [pack[pack.find(name)]["key"] for name in names] == names
    command("extract", tmp_path / "p", tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(src)
    write_files(src, {"a b/\x1b[2J[bold]\udcfe.jpg": "bad"})
    assert r"\x1b[2J[bold]\udcfe.jpg" in command("build", src, tmp_path / "q", status=1)


@pytest.mark.posix
def test_splits_get_advice_and_a_class_called_train_does_not(tmp_path):
    src = write_files(tmp_path / "src", ["train/cat/1.jpg", "train/dog/1.jpg", "val/dog/2.jpg"])
    assert f"packfmt build {src}/train {tmp_path / 'p'}" in command("build", src, tmp_path / "p", status=1)
    built(src / "train", tmp_path / "train.pack")
    val = built(src / "val", tmp_path / "val.pack", classes=tmp_path / "train.pack")
    assert (val.classes, val[0]["label"]) == (["cat", "dog"], 1)
    with pytest.raises(packfmt.PackError, match="do not include 'cat'"):
        packfmt.build(src / "train", tmp_path / "p", classes=["dog"])
    assert built(write_files(tmp_path / "ride", ["bus/1.jpg", "train/1.jpg"]), tmp_path / "p").classes == [
        "bus",
        "train",
    ]


@pytest.mark.posix
def test_bad_files_are_all_named_and_the_work_is_kept(tmp_path, monkeypatch):
    src = class_folders(tmp_path / "src", 9)
    huge = bytearray(encoded(synthetic_image(0), "PNG"))
    huge[16:24] = struct.pack(">II", 60000, 60000)
    huge[29:33] = struct.pack(">I", zlib.crc32(huge[12:29]))
    bad = {"cat/cut.jpg": jpeg(1)[:-200], "cat/empty.png": b"", "dog/huge.png": huge, "dog/page.jpg": "<html>"}
    write_files(src, bad)
    (src / "eel/gone.jpg").symlink_to("nowhere")
    output = command("build", src, tmp_path / "p", status=1)
    assert all(text in output for text in (*bad, "eel/gone.jpg", "truncated", "limit", "--skip-bad"))
    assert "not finished" in command("info", tmp_path / "p", status=1)
    packfmt.build(src, tmp_path / "direct", skip_bad=True)
    prepared = watch_images(monkeypatch)
    command("build", src, tmp_path / "p", "--skip-bad")
    assert len(prepared) == len(bad)
    assert [entry["name"] for entry in packfmt.open(tmp_path / "p").info()["skipped"]] == [*bad, "eel/gone.jpg"]
    assert files_in(tmp_path / "p") == files_in(tmp_path / "direct")


@pytest.mark.parametrize("change", ["stored file", "option"])
def test_a_changed_source_or_option_is_noticed(tmp_path, change):
    src = write_files(class_folders(tmp_path / "src", 6), {"cat/bad.jpg": bytes(len(jpeg(99)))})
    command("build", src, tmp_path / "p", status=1)
    flags = ["--skip-bad", "--max-side", "20"] if change == "option" else ["--skip-bad"]
    if change == "stored file":
        write_files(src, {"cat/000.jpg": jpeg(99)})
    assert "starts afresh" in command("build", src, tmp_path / "p", *flags)
    command("build", src, tmp_path / "direct", *flags)
    assert files_in(tmp_path / "p") == files_in(tmp_path / "direct")


def test_mistakes_get_clear_errors_and_lose_nothing(photos, tmp_path):
    (tmp_path / "empty").mkdir()
    write_files(tmp_path, {"mine/notes.txt": "keep", "file": "keep", "x.partial/notes.txt": "keep"})
    packfmt.build(photos, tmp_path / "p")
    before = files_in(tmp_path)
    for arguments, status, text in [
        (["build", tmp_path / "missing", tmp_path / "new"], 1, "does not exist"),
        (["build", tmp_path / "empty", tmp_path / "new"], 1, "it is empty"),
        (["build", tmp_path / "p", tmp_path / "new"], 1, "a pack already"),
        (["build", photos, tmp_path / "p"], 1, "--overwrite"),
        (["build", photos, tmp_path / "p", "--append"], 1, "already has 60 keys"),
        (["build", photos, tmp_path / "mine", "--overwrite"], 1, "not a pack"),
        (["build", photos, tmp_path / "file", "--overwrite"], 1, "not a pack"),
        (["build", photos, tmp_path / "x"], 1, "in the way"),
        (["build", photos, tmp_path / "new", "--pattern", "*.png"], 1, "No file"),
        (["build", photos, tmp_path / "new", "--labels", tmp_path / "missing"], 1, "No such file"),
        (["build", photos, tmp_path / "new", "--fps", "3"], 2, "does not apply"),
        (["build", photos, tmp_path / "new", "--quality", "101"], 2, "1 to 100"),
        (["build", photos, tmp_path / "new", "--memory", "lots"], 2, "512MiB"),
        (["build", photos, tmp_path / "new", "--part", "2/2"], 2, "0 to N-1"),
        (["build", photos, tmp_path / "new", "--max-side", "9", "--short-side", "9"], 2, "Choose one"),
        (["info", photos], 1, "not a pack"),
        (["verify", tmp_path / "missing"], 1, "does not exist"),
        (["repair", tmp_path / "p", tmp_path / "p"], 1, "already exists"),
        (["extract", tmp_path / "p", tmp_path / "mine"], 1, "not empty"),
    ]:
        assert text in command(*arguments, status=status)
    assert files_in(tmp_path) == before
    assert not list(tmp_path.glob("new*"))


def test_a_second_build_into_the_same_place_is_refused(photos, tmp_path):
    with packfmt.Writer(tmp_path / "p", {"n": int}) as writer:
        assert "Another build" in command("build", photos, tmp_path / "p", status=1)
        writer.write({"n": 4})
    assert list(packfmt.open(tmp_path / "p")) == [{"n": 4}]


def test_free_space_is_checked_first(photos, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=1000))
    assert "1000 B free" in command("build", photos, tmp_path / "p", status=1)


def test_append_and_overwrite_leave_running_readers_unharmed(photos, tmp_path):
    path, more = tmp_path / "p", write_files(tmp_path / "more", ["cat/new.jpg", "dog/new.jpg", "eel/new.jpg"])
    old = built(photos, path, shard_size="30KiB")
    appended = built(more, path, append=True)
    assert (len(appended), sorted(appended.column("position"))) == (63, list(range(63)))
    assert appended.column("key")[:60].tolist() == old.column("key").tolist()
    assert len(built(more, path, overwrite=True)) == 3
    assert (len(indices_of(packfmt.Loader(old, 8))), len(list(appended))) == (60, 63)
    del old, appended
    packfmt.build(more, path, overwrite=True, seed=1)
    assert len(files_in(path)) == 3
    with pytest.raises(packfmt.PackError, match="numbered differently"):
        packfmt.build(write_files(tmp_path / "dogs", ["dog/9.jpg", "eel/9.jpg"]), path, append=True)


def test_a_reader_keeps_its_files_when_an_equal_pack_replaces_them(photos, tmp_path):
    reader = built(photos, tmp_path / "p")
    for seed in (0, 1):
        packfmt.build(photos, tmp_path / "p", overwrite=True, seed=seed)
    assert len(list(reader)) == 60


def test_overwriting_mends_a_damaged_index(photos, tmp_path):
    packfmt.build(photos, tmp_path / "p")
    flip_bit(next((tmp_path / "p").glob("index-*")), 70)
    assert packfmt.verify(packfmt.build(photos, tmp_path / "p", overwrite=True)).ok


@pytest.mark.parametrize("url", ["made-up://bucket/p", Path("made-up://bucket/p")])
def test_a_url_is_not_taken_for_a_folder(photos, photo_pack, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for use in (
        lambda: packfmt.build(url, "p"),
        lambda: packfmt.Writer(url, {"n": int}),
        lambda: packfmt.repair(photo_pack.path, url),
        lambda: packfmt.extract(photo_pack, url),
    ):
        with pytest.raises(packfmt.UsageError, match="is a URL"):
            use()
    assert os.listdir() == []


def test_masks_beside_their_images(tmp_path):
    mask = encoded(np.full((40, 56), 3, np.uint8), "PNG")
    src = write_files(
        tmp_path / "src",
        {"0.jpg": jpeg(0), "0_mask.png": mask, "1.png": encoded(synthetic_image(1), "PNG"), "1_mask.png": mask},
    )
    assert {key: r["mask"].max() for key, r in by_key(built(src, tmp_path / "p", masks=src)).items()} == {
        "0.jpg": 3,
        "1.png": 3,
    }


def test_masks_are_paired_and_keep_their_ids(tmp_path):
    ids = np.kron(np.array([[0, 3], [255, 7]], np.uint8), np.ones((20, 28), np.uint8))
    palette = PIL.Image.fromarray(ids).convert("P")
    palette.putpalette(list(range(255, -1, -1)) * 3)
    masks = {"masks/a_mask.png": encoded(palette, "PNG"), "masks/b_mask.png": encoded(ids.astype(np.uint16) * 9, "PNG")}
    src = write_files(write_files(tmp_path / "src", ["a.jpg", "b.jpg"]), masks)
    pack = built(src, tmp_path / "p", masks=src / "masks", shuffle=False, max_side=28)
    np.testing.assert_equal([record["mask"] for record in pack], [ids[::2, ::2], ids[::2, ::2].astype(int) * 9])
    write_files(src, {"c.jpg": jpeg(0), "d.jpg": jpeg(0, 9, 9), "masks/d_mask.png": encoded(ids, "PNG")})
    output = command("build", src, tmp_path / "q", "--masks", src / "masks", status=1)
    assert "c.jpg: it has no mask" in output
    assert "its mask is 56x40, but the image is 9x9" in output


@pytest.mark.parametrize("options", [{}, {"shuffle": False, "shard_size": "20KiB"}, {"seed": 4, "max_side": 30}])
def test_parts_merge_into_what_a_single_build_gives(tmp_path, options):
    src = write_files(
        class_folders(tmp_path / "src", 40),
        {"dog/bad.jpg": "x", "dog/a.gif": encoded(synthetic_image(0), "GIF"), "notes.txt": "x"},
    )
    packfmt.build(src, tmp_path / "single", skip_bad=True, **options)
    parts = [packfmt.build(src, tmp_path / f"part{n}", part=f"{n}/3", skip_bad=True, **options) for n in (2, 0, 1)]
    packfmt.merge(parts, tmp_path / "merged", memory="64KiB")
    with ThreadPoolExecutor(2) as executor:
        with pytest.raises(packfmt.BadFilesError, match=r"dog/bad.jpg"):
            packfmt.build(src, tmp_path / "executed", executor=executor, **options)
        packfmt.build(src, tmp_path / "executed", executor=executor, skip_bad=True, **options)
    assert files_in(tmp_path / "single") == files_in(tmp_path / "merged") == files_in(tmp_path / "executed")
    for given, text in (
        (parts[:2], "missing: '1/3'"),
        (parts + parts[:1], "twice"),
        ([*parts, tmp_path / "single"], "same build"),
    ):
        assert text in command("merge", *map(os.fspath, given), tmp_path / "wrong", status=1)


def test_a_build_on_a_dask_cluster(photos, tmp_path):
    distributed = pytest.importorskip("distributed")
    packfmt.build(photos, tmp_path / "single")
    with distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as client:
        packfmt.build(photos, tmp_path / "client", executor=client)
        packfmt.build(photos, tmp_path / "executor", executor=client.get_executor(), parts=3)
    assert files_in(tmp_path / "single") == files_in(tmp_path / "client") == files_in(tmp_path / "executor")


def test_merge_shuffles_and_joins(photos, tmp_path):
    packfmt.build(photos, tmp_path / "mixed")
    packfmt.merge([packfmt.build(photos, tmp_path / "sorted", shuffle=False)], tmp_path / "merged")
    assert files_in(tmp_path / "merged") == files_in(tmp_path / "mixed")
    both = packfmt.open(packfmt.merge([tmp_path / "sorted", tmp_path / "mixed"], tmp_path / "both", memory="64KiB"))
    assert sorted(both.column("position")) == list(range(120))
    assert 15 < (both.column("position")[:60] < 60).sum() < 45


@pytest.mark.posix
def test_a_file_system_without_locks(photos, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("portalocker.portalocker.LOCKER", refuse)
    assert len(built(photos, tmp_path / "p")) == 60
