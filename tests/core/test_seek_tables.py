"""Seek tables in packs: who writes them, that users never see them, and what happens when they are wrong."""

import json
import shutil

import numpy as np
import pytest
import spec_reader
from helpers import (
    REPOSITORY,
    built,
    command,
    encoded,
    files_in,
    flip_bit,
    needs_core,
    pillow_rgb,
    synthetic_image,
    write_files,
)

import packfmt
from packfmt import core

GOLDEN = REPOSITORY / "tests/golden/seek-tables.pack"
CROP = packfmt.RandomCrop(40, flip=True)


def photo(seed, **options):
    return encoded(synthetic_image(seed, 96, 128), **{"quality": 97, "subsampling": seed % 3, **options})


def photo_folder(root, seeds):
    return write_files(root, {f"{seed % 2}/{seed}.jpg": photo(seed) for seed in seeds})


def features(path):
    return json.loads((path / "manifest.json").read_text())["ignorable_features"]


def table_sizes(pack, name="image"):
    stored = pack.selection.packs[0].first
    return stored.extent_array(name, "seek_size") if stored.has_seek_tables(name) else np.zeros(len(pack), int)


def assert_crops_are_exact(pack, monkeypatch=None):
    """Gives how many tables the core was handed, if it is watched."""
    tables = []
    if monkeypatch:
        render = core.native.render
        monkeypatch.setattr(
            core.native, "render", lambda *given: tables.extend(given[1]["seek_tables"]) or render(*given)
        )
    loader, (name, *_) = packfmt.Loader(pack, 3, crop=CROP), pack.schema
    for batch in loader:
        for found, index, (top, left, _, _, flip) in zip(batch[name], batch["index"], batch["crop_box"], strict=True):
            stored = pack.raw(index)[name]
            pixels = np.array(list(map(pillow_rgb, stored))) if isinstance(stored, list) else pillow_rgb(stored)
            assert np.array_equal(found, pixels[..., top : top + 40, left : left + 40, :][..., :: 1 - 2 * flip, :])
    assert not (core.kernels and loader.stats().plain_pictures)
    return sum(map(bool, tables))


def without_the_core(monkeypatch, source, path):
    with monkeypatch.context() as patch:
        patch.setattr(core, "kernels", None)
        return built(source, path)


@needs_core
def test_a_build_writes_tables_that_no_user_sees(tmp_path, monkeypatch):
    pack = built(source := photo_folder(tmp_path / "src", range(6)), tmp_path / "p")
    files = files_in(source)
    assert (features(tmp_path / "p"), list(pack.schema)) == (["seek_tables"], ["image", "label", "key"])
    assert 0 < table_sizes(pack).sum() <= 0.03 * sum(map(len, files.values()))
    assert assert_crops_are_exact(pack, monkeypatch) == 6
    batch = next(iter(packfmt.Loader(pack, 6, decode=False)))
    assert dict(zip(batch["key"], batch["image"], strict=True)) == files
    assert {record["key"]: record["image"] for record in spec_reader.read_pack(tmp_path / "p")} == files
    packfmt.extract(pack.path, tmp_path / "out")
    assert {name: data for name, data in files_in(tmp_path / "out").items() if name.endswith(".jpg")} == files
    assert packfmt.verify(pack.path).ok


@needs_core
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_writer_gives_frames_tables(tmp_path, monkeypatch, shuffle):
    with packfmt.Writer(tmp_path / "p", {"video": packfmt.Video()}, shuffle=shuffle) as writer:
        for first in (0, 10):
            writer.write({"video": [photo(first + at) for at in range(4)]})
    assert assert_crops_are_exact(packfmt.open(tmp_path / "p"), monkeypatch) == 8


@needs_core
def test_shards_with_and_without_tables_mix_and_merging_adds_the_rest(tmp_path, monkeypatch):
    old = without_the_core(monkeypatch, photo_folder(tmp_path / "a", range(4)), path := tmp_path / "p")
    assert (features(path), assert_crops_are_exact(old, monkeypatch)) == ([], 0)
    assert "without the compiled core" in command("info", path)
    both = built(photo_folder(tmp_path / "b", range(4, 7)), path, append=True)
    assert (table_sizes(both) > 0).tolist() == [False] * 4 + [True] * 3
    assert (packfmt.verify(path).ok, assert_crops_are_exact(both, monkeypatch)) == (True, 3)
    command("merge", path, tmp_path / "merged")
    assert assert_crops_are_exact(packfmt.open(tmp_path / "merged"), monkeypatch) == 7
    assert "without the compiled core" not in command("info", tmp_path / "merged")


def test_a_build_without_the_core_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(core, "kernels", None)
    assert "without the compiled core" in command("build", photo_folder(tmp_path / "src", range(2)), tmp_path / "p")
    assert "without the compiled core" in command("merge", tmp_path / "p", tmp_path / "merged")


@needs_core
def test_the_doctor_says_when_merging_would_add_tables(tmp_path, monkeypatch):
    monkeypatch.setattr("packfmt.doctor.pack_trials.TRIAL_SECONDS", 0.05)
    monkeypatch.setattr("packfmt.doctor.measuring.TRIAL_SECONDS", 0.05)
    old = without_the_core(monkeypatch, source := photo_folder(tmp_path / "src", range(4)), tmp_path / "old")
    assert "packfmt merge" in command("doctor", old.path)
    assert "packfmt merge" not in command("doctor", built(source, tmp_path / "new").path)


def test_the_golden_pack_opens_whole(monkeypatch):
    pack = packfmt.open(GOLDEN)
    assert (len(pack), packfmt.verify(GOLDEN).ok) == (4, True)
    assert assert_crops_are_exact(pack, core.kernels and monkeypatch) == (4 if core.kernels else 0)


def test_the_golden_tables_are_what_the_spec_says():
    (shard,) = GOLDEN.glob("shard-*")
    tables = list(spec_reader.seek_tables(shard.read_bytes(), shard.stem.rpartition("-")[2], 0))
    assert len(tables) == 4
    for file, _, points in tables:
        scan = file.index(b"\xff\xda")
        assert points[0] == (8 * (scan + 2 + file[scan + 3]), 0, 0, 0)
        assert sorted(points) == points
    # The last image is grey, has 12 rows of 16 MCUs, and a restart marker after each row.
    file, interval, points = tables[-1]
    per_row, blocks = -(-16 // interval), pillow_rgb(file)[..., 0].reshape(12, 8, 16, 8).mean(axis=(1, 3))
    step = file[file.index(b"\xff\xdb") + 5]
    assert (per_row > 1, len(points)) == (True, 12 * per_row)
    for number, (bit, luma, *others) in enumerate(points[1:], 1):
        row, column = number // per_row, number % per_row * interval
        if column:
            assert (luma * step / 8 + 128, others) == (pytest.approx(blocks[row, column - 1], abs=1), [0, 0])
        else:
            assert (file[bit // 8 - 2 : bit // 8], bit % 8, luma) == (bytes([0xFF, 0xD0 + (row - 1) % 8]), 0, 0)


def rows_moved_down(table):
    """Each point but the first row's still leads to the next, so a crop cannot tell."""
    return table[:4] + np.roll(np.frombuffer(table[4:], "<u8").reshape(12, -1), 1, 0).tobytes()


def all_brighter(table):
    return table[:4] + (np.frombuffer(table[4:], "<u8") + np.uint64(40 << 31)).tobytes()


def one_point_in_a_row(table):
    return (16).to_bytes(4, "little") + np.frombuffer(table[4:], "<u8").reshape(12, -1)[:, 0].tobytes()


def by_another_writer(monkeypatch, change, write):
    """The images must have 12 rows of 16 MCUs."""
    right = core.seek_table
    with monkeypatch.context() as patch:
        patch.setattr(core, "seek_table", lambda file: change(right(file)))
        write()


@needs_core
@pytest.mark.parametrize("change", [rows_moved_down, all_brighter, one_point_in_a_row])
@pytest.mark.parametrize("kind", ["image", "video", "long video"])
def test_a_wrong_table_is_found_and_not_carried_on(tmp_path, monkeypatch, change, kind):
    def write(path):
        with packfmt.Writer(path, {"x": packfmt.Image() if kind == "image" else packfmt.Video()}) as writer:
            writer.write_batch({"x": [photo(n) if kind == "image" else [photo(n), photo(9)] for n in (0, 3)]})

    write(tmp_path / "right")
    by_another_writer(monkeypatch, change, lambda: write(tmp_path / "p"))
    assert files_in(tmp_path / "p") != files_in(tmp_path / "right")
    if kind == "long video":
        monkeypatch.setattr("packfmt.reading.copying.LONG_VIDEO_BYTES", 1)
    findings = packfmt.verify(tmp_path / "p")
    assert (findings.ok, findings.damaged_records) == (change is one_point_in_a_row, [])
    assert findings.ok or "does not describe its image" in findings.damaged_files[0]["cause"]
    packfmt.repair(tmp_path / "p", tmp_path / "mended")
    packfmt.merge(tmp_path / "p", tmp_path / "merged", shuffle=False)
    assert files_in(tmp_path / "mended") == files_in(tmp_path / "merged") == files_in(tmp_path / "right")


@needs_core
def test_nor_from_the_parts_of_a_build(tmp_path, monkeypatch):
    source, parts = photo_folder(tmp_path / "src", range(0, 12, 3)), [tmp_path / "0", tmp_path / "1"]
    packfmt.build(source, parts[0], part="0/2")
    by_another_writer(monkeypatch, rows_moved_down, lambda: packfmt.build(source, parts[1], part="1/2"))
    assert files_in(packfmt.merge(parts, tmp_path / "p")) == files_in(packfmt.build(source, tmp_path / "right"))


def test_a_damaged_table_costs_no_record(tmp_path):
    path = shutil.copytree(GOLDEN, tmp_path / "p")
    (shard,), stored = path.glob("shard-*"), packfmt.open(path).raw(1)["image"]
    flip_bit(shard, shard.read_bytes().index(stored) + len(stored) + 20)
    assert_crops_are_exact(packfmt.open(path))
    assert "seek table" in command("verify", path, status=1)
    command("repair", path, mended := tmp_path / "mended")
    assert (len(packfmt.open(mended)), packfmt.verify(mended).ok) == (4, True)
    assert_crops_are_exact(packfmt.open(mended))
