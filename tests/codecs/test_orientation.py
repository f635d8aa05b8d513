"""Photos load upright from every reader, with their bytes kept, and their annotations stay on their objects."""

import io
import json
import shutil

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from helpers import (
    REPOSITORY,
    built,
    by_key,
    command,
    distance,
    encoded,
    needs_core,
    own_pipeline_images,
    synthetic_image,
    turned,
    write_files,
)

import packfmt
from packfmt import Boxes, Image, Mask

GOLDEN = REPOSITORY / "tests/golden"
ORIENTATIONS = range(1, 9)
FILES = {
    f"{kind}{number}": encoded(synthetic_image(number, 150, 211), kind, exif=turned(number), quality=90)
    for number in ORIENTATIONS
    for kind in ("JPEG", "PNG", "WEBP")
}
CROPS = [
    packfmt.RandomResizedCrop((40, 56), flip=True),
    packfmt.RandomResizedCrop(12, scale=(0.8, 1), flip=True, interpolation="bicubic"),
    packfmt.RandomResizedCrop(33, flip=True, interpolation="nearest"),
    packfmt.RandomCrop((160, 170), pad_if_needed=True, flip=True, fill=(1, 2, 3)),
    packfmt.Letterbox((64, 80), flip=True),
    packfmt.CenterCrop(48, resize=60),
]


def shown(data):
    return np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data))).convert("RGB"))


def features(pack):
    return pack.selection.packs[0].contents.required_features


@pytest.fixture(scope="module")
def turned_pack(tmp_path_factory):
    root = tmp_path_factory.mktemp("turned")
    return built(write_files(root / "src", FILES), root / "p", shuffle=False)


@pytest.fixture(scope="module")
def upright_pack(turned_pack, tmp_path_factory):
    """The same images, turned by Pillow beforehand."""
    path = tmp_path_factory.mktemp("upright") / "p"
    with packfmt.Writer(path, {"image": Image()}) as writer:
        writer.write_batch({"image": [shown(FILES[key]) for key in turned_pack.column("key")]})
    return packfmt.open(path)


def test_files_keep_their_bytes_and_load_upright(turned_pack, each_path):
    for number, record in enumerate(turned_pack):
        data = FILES[record["key"]]
        assert (turned_pack.raw(number)["image"], distance(record["image"], shown(data)) < 0.5) == (data, True)
        assert (turned_pack.column("height")[number], turned_pack.column("width")[number]) == shown(data).shape[:2]
    assert (features(turned_pack), packfmt.verify(turned_pack.path).ok) == (("orientation",), True)


@pytest.mark.parametrize("crop", CROPS, ids=repr)
def test_crops_are_those_of_the_upright_image(turned_pack, upright_pack, crop, each_path):
    (found,), (expected,) = (packfmt.Loader(pack, 24, crop=crop, shuffle=False) for pack in (turned_pack, upright_pack))
    assert np.array_equal(found["crop_box"], expected["crop_box"])
    assert max(map(distance, found["image"], expected["image"])) < 1.5


@needs_core
def test_turned_jpegs_keep_their_seek_tables_and_the_core(tmp_path, kernels):
    files = {f"{n}.jpg": encoded(synthetic_image(n, 300, 420), exif=turned(n), quality=90) for n in ORIENTATIONS}
    pack = built(write_files(tmp_path / "src", files), tmp_path / "p")
    loader = packfmt.Loader(pack, 8, crop=packfmt.RandomCrop((50, 70), flip=True))
    (batch,) = loader
    for key, image, (top, left, _, _, flip) in zip(batch["key"], batch["image"], batch["crop_box"], strict=True):
        assert np.array_equal(image[:, :: -1 if flip else 1], shown(files[key])[top : top + 50, left : left + 70])
    assert (loader.stats().core_pictures, pack.selection.packs[0].first.has_seek_tables("image")) == (8, True)


@pytest.mark.parametrize("crop", [None, *CROPS[:2], *CROPS[3:]], ids=repr)
def test_the_dali_loader_gives_the_same(turned_pack, upright_pack, crop):
    pytest.importorskip("nvidia.dali")
    loaders = [packfmt.dali.Loader(p, 24, crop=crop, shuffle=False, device="cpu") for p in (turned_pack, upright_pack)]
    (found,), (expected,) = loaders
    assert max(map(distance, found["image"], expected["image"])) < 1


@pytest.mark.parametrize("applies_exif", [True, False])
@pytest.mark.parametrize("adjusts", [True, False])
def test_a_pipeline_of_ones_own_gets_the_packs_image(tmp_path, applies_exif, adjusts):
    pack = built(write_files(tmp_path / "src", FILES), tmp_path / "p", apply_exif=applies_exif)
    for record, image in zip(pack, own_pipeline_images(pack, adjust_orientation=adjusts), strict=True):
        assert distance(image, record["image"]) < 0.5, record["key"]


def test_image_folder_gives_them_upright(turned_pack):
    pytest.importorskip("torch")
    number = turned_pack.find("JPEG6")
    assert distance(packfmt.torch.Dataset(turned_pack)[number]["image"], shown(FILES["JPEG6"])) < 0.5


@pytest.mark.parametrize("options", [{"max_side": 211, "quality": 98}, {"raw": "211x150"}])
def test_images_that_are_encoded_anew_are_stored_upright(tmp_path, options):
    pack = built(write_files(tmp_path / "src", {"a.jpg": FILES["JPEG6"]}), tmp_path / "p", **options)
    assert (distance(pack[0]["image"], shown(FILES["JPEG6"])) < 3, features(pack)) == (True, ())


def test_the_other_way_gives_the_stored_pixels(tmp_path):
    command("build", write_files(tmp_path / "src", {"a.png": FILES["PNG6"]}), tmp_path / "p", "--no-apply-exif")
    with packfmt.Writer(tmp_path / "q", {"image": Image()}, apply_exif=False) as writer:
        writer.write({"image": FILES["PNG6"]})
    for pack in map(packfmt.open, (tmp_path / "p", tmp_path / "q")):
        assert (np.array_equal(pack[0]["image"], synthetic_image(6, 150, 211)), features(pack)) == (True, ())


def test_a_writer_turns_files_pil_images_frames_and_deep_images(tmp_path):
    deep = np.arange(150 * 211, dtype=np.uint16).reshape(150, 211)
    schema = {"image": Image(), "video": packfmt.Video(), "depth": Image(channels=1, dtype="uint16")}
    with packfmt.Writer(tmp_path / "p", schema) as writer:
        for value in (FILES["PNG6"], PIL.Image.open(io.BytesIO(FILES["PNG6"]))):
            writer.write({"image": value, "video": [value] * 2, "depth": encoded(deep, "PNG", exif=turned(6))})
    for record in packfmt.open(tmp_path / "p"):
        assert np.array_equal([record["image"], *record["video"]], [shown(FILES["PNG6"])] * 3)
        assert np.array_equal(record["depth"][..., 0], np.rot90(deep, -1))


def test_orientations_survive_appending_merging_and_repair(tmp_path):
    plain = packfmt.build(write_files(tmp_path / "a", {"PNG1": FILES["PNG1"]}), tmp_path / "p")
    other = packfmt.build(write_files(tmp_path / "c", {"PNG3": FILES["PNG3"]}), tmp_path / "q")
    assert features(packfmt.open(plain)) == ()
    packfmt.build(write_files(tmp_path / "b", {"PNG6": FILES["PNG6"]}), plain, append=True)
    packfmt.merge([plain, other], tmp_path / "merged")
    next((tmp_path / "merged").glob("index-*")).unlink()
    packfmt.repair(tmp_path / "merged", tmp_path / "repaired")
    for pack in (packfmt.concat([packfmt.open(plain), packfmt.open(other)]), packfmt.open(tmp_path / "repaired")):
        (batch,) = packfmt.Loader(pack, 3)
        assert all(
            np.array_equal(image, shown(FILES[k])) for k, image in zip(batch["key"], batch["image"], strict=True)
        )


def test_the_golden_pack_opens_and_needs_its_features():
    pack = packfmt.open(GOLDEN / "orientation-and-background.pack")
    assert sorted(features(pack)) == ["background", "orientation"]
    assert pack.column("orientation").tolist() == [0, 2, 3, 4, 5, 6, 7, 8]
    for number, record in enumerate(pack):
        rgba = np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(pack.raw(number)["image"]))), float)
        expected = (rgba[..., :3] * rgba[..., 3:] + np.array([10, 20, 30]) * (255 - rgba[..., 3:])) / 255
        assert np.array_equal(record["image"], np.rint(expected))


def test_a_pack_without_these_features_keeps_its_values(tmp_path):
    """Its files are those of the other golden pack."""
    old = GOLDEN / "exif-and-alpha-ignored.pack"
    appended = packfmt.build(
        write_files(tmp_path / "src", {"x": FILES["PNG6"]}), shutil.copytree(old, tmp_path / "p"), append=True
    )
    for pack in map(packfmt.open, (old, appended, packfmt.merge([old], tmp_path / "merged"))):
        for number in range(8):
            stored = np.asarray(PIL.Image.open(io.BytesIO(pack.raw(number)["image"])))
            assert np.array_equal(pack[number]["image"], stored[..., :3])


def scene(orientation, height=30, width=40):
    """A photo with one white object, as its file stores it and upright."""
    stored = np.zeros((height, width), np.uint8)
    stored[4:12, 6:20] = 255
    data = encoded(np.dstack([stored] * 3), "PNG", exif=turned(orientation))
    return data, {"stored": stored, "upright": shown(data)[..., 0]}


def box_of(pixels):
    rows, columns = np.nonzero(pixels)
    return [int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1]


@pytest.mark.parametrize("applies_exif", [True, False])
@pytest.mark.parametrize("lie_on", ["upright", "stored"])
def test_annotations_land_on_their_objects(tmp_path, lie_on, applies_exif):
    schema = {"image": Image(), "mask": Mask(), "depth": Image(channels=1, dtype="float32"), "boxes": Boxes()}
    with packfmt.Writer(tmp_path / "p", schema, annotations=lie_on, apply_exif=applies_exif) as writer:
        for data, views in map(scene, ORIENTATIONS):
            drawn = views[lie_on]
            writer.write({"image": data, "mask": drawn, "depth": drawn.astype(float), "boxes": [box_of(drawn)]})
    for record in packfmt.open(tmp_path / "p"):
        pixels = record["image"][..., 0]
        np.testing.assert_equal([record["mask"], record["depth"][..., 0]], [pixels, pixels])
        assert record["boxes"].tolist() == [box_of(pixels)]


@pytest.mark.parametrize("options", [{}, {"max_side": 20}])
@pytest.mark.parametrize("lie_on", ["upright", "stored"])
def test_a_masks_sides_tell_where_it_lies(tmp_path, lie_on, options):
    data, views = scene(6)
    write_files(tmp_path, {"images/a.png": data, "masks/a.png": encoded(views[lie_on], "PNG")})
    (record,) = built(tmp_path / "images", tmp_path / "p", masks=tmp_path / "masks", **options)
    assert np.array_equal(record["mask"] > 0, record["image"][..., 0] > 127)


@pytest.mark.parametrize(("orientation", "width"), [(3, 40), (6, 30), (2, 40)])
def test_where_nothing_tells_the_build_stops_and_names_the_flag(tmp_path, orientation, width):
    data, views = scene(orientation, 30, width)
    write_files(tmp_path, {"images/a.png": data, "masks/a.png": encoded(views["stored"], "PNG")})
    arguments = ["build", tmp_path / "images", tmp_path / "p", "--masks", tmp_path / "masks"]
    assert "a.png: Its image is turned" in command(*arguments, status=2)
    command(*arguments, "--annotations", "stored")
    assert np.array_equal(packfmt.open(tmp_path / "p")[0]["mask"], views["upright"])


def test_a_writer_stops_at_boxes_on_a_turned_photo(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"image": Image(), "boxes": Boxes()}) as writer:
        writer.write({"image": scene(6)[0], "boxes": []})
        with pytest.raises(packfmt.UsageError, match=r'Record 1: .* annotations="upright"'):
            writer.write({"image": scene(6)[0], "boxes": [(6, 4, 20, 12)]})


def test_cocos_stated_sides_tell_where_its_boxes_lie(tmp_path):
    cases = {"a.png": (6, "upright"), "b.png": (6, "stored"), "c.png": (3, "upright")}
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "thing"}]}
    for number, (name, (orientation, lie_on)) in enumerate(cases.items()):
        data, views = scene(orientation)
        (height, width), (left, top, right, bottom) = views[lie_on].shape, box_of(views[lie_on])
        write_files(tmp_path / "images", {name: data})
        coco["images"].append({"id": number, "file_name": name, "height": height, "width": width})
        coco["annotations"].append(
            {"image_id": number, "category_id": 1, "bbox": [left, top, right - left, bottom - top]}
        )
    write_files(tmp_path, {"coco.json": json.dumps(coco)})
    records = by_key(built(tmp_path / "images", tmp_path / "p", labels=tmp_path / "coco.json"))
    assert [records[name]["boxes"].tolist() for name in cases] == [[box_of(records[n]["image"][..., 0])] for n in cases]


@pytest.mark.parametrize("orientation", [3, 6])
def test_further_images_and_videos_are_turned_at_any_scale(tmp_path, orientation):
    data, views = scene(orientation)
    half = views["stored"][::2, ::2]
    schema = {"image": Image(), "half": Image(), "video": packfmt.Video()}
    record = {"image": data, "half": half, "video": iter([half] * 2)}
    with packfmt.Writer(tmp_path / "p", schema, annotations="stored") as writer:
        writer.write(record)
    found = packfmt.open(tmp_path / "p")[0]
    np.testing.assert_equal([found["half"][..., 0], found["video"][1, ..., 0]], [views["upright"][::2, ::2]] * 2)
    with packfmt.Writer(tmp_path / "q", schema) as writer, pytest.raises(packfmt.UsageError, match="annotations"):
        writer.write(record | {"video": [half]})


def test_annotations_cannot_lie_on_the_stored_pixels_of_a_turned_tiff(tmp_path):
    record = {"image": encoded(synthetic_image(0), "TIFF", exif=turned(3)), "boxes": [(6, 4, 20, 12)]}
    writer = packfmt.Writer(tmp_path / "p", {"image": Image(), "boxes": Boxes()}, annotations="stored")
    with writer, pytest.raises(packfmt.UsageError, match="always loads upright"):
        writer.write(record)


def test_the_dali_loader_reads_a_webp_whose_exif_follows_padding(tmp_path):
    pytest.importorskip("nvidia.dali")
    files = [encoded(synthetic_image(n), "WEBP", lossless=True, exif=turned(6)) for n in range(8)]
    assert any(data[data.index(b"VP8L") + 4] % 2 for data in files)
    with packfmt.Writer(tmp_path / "p", {"image": Image()}) as writer:
        writer.write_batch({"image": files})
    (batch,) = packfmt.dali.Loader(tmp_path / "p", 8, shuffle=False, device="cpu")
    assert np.array_equal(batch["image"].permute(0, 2, 3, 1), list(map(shown, files)))
