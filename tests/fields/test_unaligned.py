"""A field that would not line up with its image stops the work, unless it is to be kept as it is."""

import json

import numpy as np
import pytest
from helpers import built, command, encoded, jpeg, moving_frames, synthetic_image, turned, video_file, write_files

import packfmt
from packfmt import Array, Boxes, Image, Json, UsageError

EVIDENT = {
    "bbox": (Array("float32", (4,)), [5, 6, 30, 31]),
    "gtBoxes": (Array("int32", (None, 4)), [[5, 6, 30, 31]]),
    "keypoints": (Array("float32", (2, 3)), [[5, 6, 2], [9, 9, 2]]),
    "objects": (Json(), [{"name": "cat", "bbox": [5, 6, 30, 31]}]),
    "segmentation": (Json(), [[5, 6, 30, 6, 30, 31]]),
    "xml": (bytes, b"<object><bndbox><xmin>5</xmin></bndbox></object>"),
    "depth": (Array("float32", (40, 56)), np.ones((40, 56))),
}
HARMLESS = {
    "x": (Array("float32", (4,)), [5, 6, 30, 31]),
    "joints": (Array("float32", (7, 2)), np.full((7, 2), 9)),
    "bbox_3d": (Array("float32", (4,)), [5, 6, 30, 31]),
    "box": (Array("float32", (7,)), range(7)),
    "meta": (Json(), {"points": 12, "box": "large"}),
}


def write(path, name, field, value, image=None, **options):
    with packfmt.Writer(path, {"image": image or Image(), name: field}, **options) as writer:
        writer.write({"image": jpeg(0), name: value})
    return packfmt.open(path)


@pytest.mark.parametrize("name", EVIDENT)
def test_a_writer_a_build_and_a_loader_stop(tmp_path, name):
    field, value = EVIDENT[name]
    remedy = rf"'{name}' holds .*keep_as_is=\['{name}'\]"
    with pytest.raises(UsageError, match=remedy):
        write(tmp_path / "p", name, field, value, Image(raw=(20, 28)))
    with pytest.raises(UsageError, match=remedy):
        packfmt.build([(jpeg(0), value)], tmp_path / "q", schema={"image": Image(), name: field}, max_side=28)
    pack, crop = write(tmp_path / "r", name, field, value), packfmt.RandomResizedCrop(20)
    with pytest.raises(UsageError, match=remedy):
        packfmt.Loader(pack, 1, crop=crop)
    for options in ({}, {"crop": crop, "keep_as_is": [name]}, {"crop": crop, "fields": ["image"]}):
        assert len(list(packfmt.Loader(pack, 1, **options))) == 1


@pytest.mark.parametrize("name", HARMLESS)
def test_weak_evidence_stops_nothing(tmp_path, name):
    pack = write(tmp_path / "p", name, *HARMLESS[name], Image(raw=(20, 28)))
    assert len(list(packfmt.Loader(pack, 1, crop=packfmt.RandomResizedCrop(8, flip=True)))) == 1


def test_a_pack_remembers_what_is_kept_as_it_is(tmp_path):
    pack = write(tmp_path / "p", "bbox", *EVIDENT["bbox"], Image(raw=(20, 28)), keep_as_is=["bbox"])
    write(tmp_path / "p", "bbox", *EVIDENT["bbox"], Image(raw=(20, 28)), append=True)
    merged = packfmt.open(packfmt.merge([pack.path], tmp_path / "q"))
    (batch,) = packfmt.Loader(
        packfmt.build(merged, tmp_path / "r", schema=merged.schema), 2, crop=packfmt.RandomCrop(8)
    )
    assert batch["bbox"].tolist() == [[5, 6, 30, 31]] * 2


def test_keep_as_is_takes_only_plain_fields(tmp_path):
    with pytest.raises(UsageError, match="keep_as_is names 'box'"):
        write(tmp_path / "p", "bbox", *EVIDENT["bbox"], keep_as_is=["box"])


def test_relative_coordinates_survive_resizing_and_no_crop(tmp_path):
    pack = write(tmp_path / "p", "bbox", Array("float32", (4,)), [0.1, 0.1, 0.5, 0.5], Image(raw=(20, 28)))
    assert len(list(packfmt.Loader(pack, 1, crop=packfmt.Resize((9, 9))))) == 1
    with pytest.raises(UsageError, match="'bbox' holds coordinates"):
        packfmt.Loader(pack, 1, crop=packfmt.RandomCrop(9))


@pytest.mark.parametrize(
    ("files", "flags", "names"),
    [
        ({"l.csv": "file,xmin,ymin,xmax,ymax\na.jpg,5,6,30,31\n"}, ["--labels", "l.csv"], "xmin,ymin,xmax,ymax"),
        ({"src/a.json": json.dumps({"bbox": [5, 6, 30, 31]})}, ["--side-files"], "json"),
        ({"src/metadata.jsonl": json.dumps({"file_name": "a.jpg", "face": {"bbox": [5, 6, 30, 31]}})}, [], "face"),
    ],
)
@pytest.mark.parametrize("change", ["resized", "turned"])
def test_the_flag_that_a_build_names_settles_it(tmp_path, monkeypatch, files, flags, names, change):
    photo = encoded(synthetic_image(0), exif=turned(6 if change == "turned" else 1))
    monkeypatch.chdir(write_files(tmp_path, {"src/a.jpg": photo, **files}))
    arguments = ["build", "src", "p", *flags, *(["--max-side", 28] if change == "resized" else [])]
    assert f"--keep-as-is {names}." in " ".join(command(*arguments, status=2).split())
    command(*arguments, "--keep-as-is", names)
    assert len(list(packfmt.Loader("p", 1, crop=packfmt.RandomCrop(8)))) == 1


def test_rows_for_each_box_must_be_companions(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"image": Image(), "boxes": Boxes(), "ids": Array("int64", (None,))}) as writer:
        writer.write({"image": jpeg(0), "boxes": [(1, 1, 5, 5), (40, 30, 50, 38)], "ids": [7, 8]})
    with pytest.raises(UsageError, match=r"Boxes\(companions=\['ids'\]\)"):
        packfmt.Loader(tmp_path / "p", 1, crop=packfmt.RandomCrop(20))
    (batch,) = packfmt.Loader(tmp_path / "p", 1, crop=packfmt.Letterbox(20, flip=True))
    assert (len(batch["boxes"][0]), batch["ids"][0].tolist()) == (2, [7, 8])


@pytest.mark.parametrize("options", [{"fps": 5}, {"labels": "ranges.csv"}])
def test_rows_for_each_frame_stop_a_choice_of_frames(tmp_path, monkeypatch, options):
    files = {"src/a.mp4": video_file(moving_frames(0, 12)), "src/a.json": json.dumps(list(range(12)))}
    monkeypatch.chdir(write_files(tmp_path, {**files, "ranges.csv": "file,start,end\na.mp4,2,6\n"}))
    with pytest.raises(UsageError, match="'json' holds a row for each frame"):
        packfmt.build("src", "p", side_files=True, **options)
    assert len(built("src", "p", side_files=True)[0]["video"]) == 12


@pytest.mark.parametrize(
    "make",
    [
        lambda **fill: packfmt.Letterbox(64, **fill),
        lambda **fill: packfmt.RandomCrop(32, padding=9, **fill),
        lambda **fill: packfmt.RandomCrop(50, zoom=(0.5, 2), pad_if_needed=True, **fill),
        lambda **fill: packfmt.CenterCrop(62, **fill),
    ],
)
def test_a_crop_that_can_pad_a_mask_needs_mask_fill(mask_pack, make):
    for options in ({"crop": make()}, {"views": {"one": packfmt.View(make())}}):
        with pytest.raises(UsageError, match="mask_fill=255"):
            packfmt.Loader(mask_pack, 10, **options)
    (batch,) = packfmt.Loader(mask_pack, 10, crop=make(mask_fill=7))
    assert 7 in batch["mask"]
    assert len(packfmt.Loader(mask_pack, 10, crop=make(), fields=["image"])) == 1


def test_one_that_cannot_needs_none(mask_pack):
    for crop in (packfmt.RandomCrop(60, pad_if_needed=True), packfmt.CenterCrop(70, resize=70)):
        (batch,) = packfmt.Loader(mask_pack, 10, crop=crop)
        assert set(np.unique(batch["mask"])) <= {0, 100, 200, 300}
