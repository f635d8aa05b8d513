"""Which path makes a loader's images, the core or the plain one, and how a user learns of it."""

import os
import shutil
import sys
import threading
from collections import Counter

import numpy as np
import pytest
from helpers import REPOSITORY, command, damage_record, distance, encoded, jpeg, needs_core, run_python, synthetic_image

import packfmt
from packfmt import core
from packfmt.loading.batch import pixels as batches

TWO_LOADERS = """
import sys, warnings
warnings.simplefilter("always")
if sys.argv[2] == "missing":
    sys.modules["packfmt.core._native"] = None
import packfmt
for _ in range(2):
    list(loader := packfmt.Loader(sys.argv[1], 60))
print(loader.stats().path, loader.stats().plain_pictures, loader.stats())
"""


def epoch(pack, **options):
    loader = packfmt.Loader(pack, 5, **options)
    return np.concatenate([batch[next(iter(pack.schema))] for batch in loader]), loader.stats()


@needs_core
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("kind", ["photos", "raw", "clips"])
def test_both_paths_give_the_same_batches(photos, photo_pack, video_pack, tmp_path, monkeypatch, kind, interpolation):
    options = {"crop": packfmt.RandomResizedCrop((30, 44), flip=True, interpolation=interpolation)}
    if kind == "clips":
        pack, count, options["clip"] = video_pack, 12 * 4, packfmt.Clip(4)
    else:
        pack, count = (
            photo_pack if kind == "photos" else packfmt.open(packfmt.build(photos, tmp_path / "p", raw="50x40")),
            60,
        )
    fast, stats = epoch(pack, **options)
    assert (stats.path, stats.core_pictures, stats.plain_pictures) == ("core", count, 0)
    monkeypatch.setattr(core, "kernels", None)
    plain, stats = epoch(pack, **options)
    assert (stats.path, stats.core_pictures, stats.plain_pictures) == ("plain", 0, count)
    assert distance(fast, plain) <= (0 if interpolation == "nearest" else 0.2)


@needs_core
def test_one_batch_may_need_both_paths(tmp_path):
    files = [jpeg(0), encoded(synthetic_image(1), "BMP"), encoded(synthetic_image(2), "WEBP", lossless=True), jpeg(3)]
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image()}) as writer:
        writer.write_batch({"image": files})
    pixels, stats = epoch(packfmt.open(tmp_path / "p"), shuffle=False, threads=1)
    assert all(distance(found, synthetic_image(number)) < 6 for number, found in enumerate(pixels))
    assert "The compiled core made 2 of 4 images." in repr(stats)
    assert (stats.path, epoch(packfmt.open(tmp_path / "p")[1:3])[1].path) == ("core", "plain")


@pytest.mark.parametrize(
    ("choice", "state", "warnings"), [("", "missing", 1), ("off", "missing", 0), ("off", "there", 0)]
)
def test_only_a_core_that_is_missing_by_accident_is_warned_of(photo_pack, choice, state, warnings):
    environment = os.environ | {"PACKFMT_CORE": choice}
    printed = run_python("-c", TWO_LOADERS, photo_pack.path, state, env=environment, with_errors=True)
    assert printed.startswith("plain 60 ")
    assert printed.count("Install a C compiler") == warnings


@pytest.mark.parametrize("is_clone", [True, False])
def test_the_remedy_fits_the_place_that_packfmt_is_imported_from(tmp_path, photo_pack, is_clone):
    shutil.copytree(REPOSITORY / "packfmt", tmp_path / "packfmt", ignore=shutil.ignore_patterns("*.so"))
    if is_clone:
        shutil.copy(REPOSITORY / "setup.py", tmp_path)
    environment = os.environ | {"PACKFMT_CORE": "on"}
    printed = run_python("-c", TWO_LOADERS, photo_pack.path, "there", env=environment, cwd=tmp_path, with_errors=True)
    assert "Install a C compiler" in printed
    assert ("`-e .`" in printed) == is_clone


@needs_core
def test_the_doctor_names_the_path(photo_pack, monkeypatch):
    monkeypatch.setattr("packfmt.doctor.pack_trials.TRIAL_SECONDS", 0.05)
    monkeypatch.setattr("packfmt.doctor.measuring.TRIAL_SECONDS", 0.05)
    assert core.kernels in command("doctor", photo_pack.path)
    monkeypatch.setattr(core, "kernels", None)
    assert "Install a C compiler" in command("doctor", photo_pack.path)


@pytest.mark.parametrize("has_core", [True, False])
def test_small_raw_images_are_held_as_one_array(tmp_path, monkeypatch, has_core):
    schema = {"a": packfmt.Image(raw=(8, 9)), "photo": packfmt.Image(), "b": packfmt.Image(raw=(5, 4)), "text": str}
    with packfmt.Writer(tmp_path / "p", schema) as writer:
        for n in range(40):
            writer.write(
                {"a": synthetic_image(n, 8, 9), "photo": jpeg(n), "b": synthetic_image(n, 5, 4), "text": str(n)}
            )
    pack, held, renderer = packfmt.open(tmp_path / "p").subset([*range(39, 0, -2), 7, 7]), set(), batches.Renderer
    monkeypatch.setattr(core, "kernels", core.kernels if has_core else None)
    monkeypatch.setattr(batches, "Renderer", lambda *a: held.add(a[1].images.shape[1:]) or renderer(*a))
    for fields in (["a"], list(schema)):
        for batch in packfmt.Loader(pack, 6, fields=fields):
            for name in fields:
                np.testing.assert_array_equal(batch[name], [pack[index][name] for index in batch["index"]])
    assert held == {(8, 9, 3), (), (5, 4, 3)}
    damage_record(tmp_path / "p", 9)
    with pytest.raises(packfmt.CorruptError, match="record 9"):
        list(packfmt.Loader(pack, 6))


def lines_run_by(loader):
    lines, before = Counter(), sys.gettrace()

    def trace(frame, event, _):
        lines[frame.f_code.co_filename, frame.f_lineno] += event == "line"
        return trace

    threading.settrace(trace)
    sys.settrace(trace)
    try:
        assert len(list(loader)) == 4
    finally:
        threading.settrace(before)
        sys.settrace(before)
    return lines


@needs_core
@pytest.mark.parametrize("module", ["packfmt", "packfmt.torch"])
@pytest.mark.parametrize("field", [packfmt.Image(), packfmt.Image(raw=(16, 16)), packfmt.Video(), float])
def test_no_line_of_python_runs_for_each_sample(tmp_path, module, field):
    make, lines = pytest.importorskip(module, exc_type=ImportError).Loader, []
    value, options = jpeg(0, 16, 16), {"crop": packfmt.RandomResizedCrop(8, flip=True)}
    if field is float:
        value, options = 0.5, {}
    elif isinstance(field, packfmt.Video):
        value, options["clip"] = [value] * 3, packfmt.Clip(2)
    for count in (200, 1200):
        with packfmt.Writer(tmp_path / str(count), {"x": field, "key": str}) as writer:
            writer.write_batch({"x": [value] * count, "key": list(map(str, range(count)))})
        lines.append(lines_run_by(make(tmp_path / str(count), count // 4, threads=2, **options)))
    assert lines[0]
    assert {line: more for line, more in (lines[1] - lines[0]).items() if more > 700} == {}


@needs_core
def test_nor_does_one_for_views_augmentations_or_boxes(tmp_path):
    schema = {"x": packfmt.Image(), "boxes": packfmt.Boxes(companions=["points"]), "points": packfmt.Keypoints()}
    views, lines = {"v": packfmt.View(packfmt.RandomResizedCrop(8), [packfmt.augment.ColorJitter(0.4)], 2)}, []
    for count in (200, 1200):
        with packfmt.Writer(tmp_path / str(count), schema) as writer:
            writer.write_batch(
                {"x": [jpeg(0, 16, 16)] * count, "boxes": [[(1, 1, 9, 9)]] * count, "points": [[[(2, 2, 1)]]] * count}
            )
        lines.append(lines_run_by(packfmt.Loader(tmp_path / str(count), count // 4, threads=2, views=views)))
    assert {line: more for line, more in (lines[1] - lines[0]).items() if more > 700} == {}
