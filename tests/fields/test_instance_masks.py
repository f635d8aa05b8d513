"""Instance masks, against pycocotools."""

import json
from functools import partial

import numpy as np
import PIL.Image
import pytest
from helpers import (
    REPOSITORY,
    built,
    by_key,
    command,
    encoded,
    jpeg,
    needs_core,
    pack_of,
    synthetic_image,
    turned,
    write_files,
)
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import packfmt
from packfmt import Boxes, Image, InstanceMasks
from packfmt.base.errors import BadMediaError
from packfmt.codecs.runs import draw_masks
from packfmt.fields.instance_masks import Runs
from packfmt.transforms.geometry import Geometry

GOLDEN = REPOSITORY / "tests/golden/instance-masks.pack"
COCO = REPOSITORY.parent / "shared/data/coco"
SIZE = (40, 56)
SCHEMA = {"image": Image(), "boxes": Boxes(companions="masks"), "masks": InstanceMasks()}
SQUARE, TRIANGLE = [4, 4, 24, 4, 24, 24, 4, 24], [10, 10, 50, 10, 10, 38]

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # in pycocotools


@pytest.fixture(scope="module")
def tools():
    return pytest.importorskip("pycocotools.mask")


def painted():
    """Two that overlap, and one with a hole."""
    masks = np.zeros((3, *SIZE), bool)
    masks[0, :20, :30], masks[1, 10:, 20:], masks[2, 5:15, 40:50] = True, True, True
    masks[2, 8:12, 43:47] = False
    return {"image": jpeg(0), "boxes": [(0, 0, 30, 20), (20, 10, 56, 40), (40, 5, 50, 15)], "masks": masks}


def stored(value, size=SIZE):
    return InstanceMasks().validate(value).rasterised(size)


coordinates = st.floats(-20, 80) | st.integers(-4, 120).map(lambda half: half / 2)
polygons = st.lists(st.tuples(coordinates, coordinates), min_size=3, max_size=8).map(lambda one: np.ravel(one).tolist())


@settings(max_examples=300)
@given(st.lists(polygons, min_size=1, max_size=3))
def test_polygons_give_the_pixels_of_pycocotools(tools, outlines):
    assume(np.max(np.abs(np.concatenate(outlines))) > 1)
    expected = tools.merge(tools.frPyObjects(outlines, *SIZE))
    assert np.array_equal(stored([outlines]).pixels()[0], tools.decode(expected))


@given(st.integers(0, 999), st.sampled_from([0, 0.01, 0.5, 1]), st.sampled_from([(1, 1), (7, 1), SIZE, (300, 200)]))
def test_both_kinds_of_rle_are_those_of_pycocotools(tools, seed, share, size):
    mask = np.random.default_rng(seed).random(size) < share
    compressed = tools.encode(np.asfortranarray(mask))
    counts = np.diff(np.flatnonzero(np.diff(mask.T.ravel(), prepend=False)), prepend=0, append=mask.size).tolist()
    as_text = compressed | {"counts": compressed["counts"].decode()}
    runs = stored([mask, compressed, as_text, {"size": size, "counts": counts}] * 3, size)
    assert runs.texts == [compressed["counts"]] * 12
    assert (runs.pixels() == mask).all()


@needs_core
@settings(max_examples=300)
@given(st.binary(max_size=6) | st.lists(st.sampled_from(b"0123456<NOP"), max_size=7).map(bytes))
def test_the_core_takes_exactly_the_runs_that_are_valid(text):
    runs, pixels = Runs((3, 4), [text]), np.empty((1, 3, 4), np.uint8)
    draw = partial(draw_masks, [runs], Geometry.whole(np.array([runs.size])), pixels, np.arange(1))
    try:
        expected = runs.pixels()
    except ValueError:
        with pytest.raises(BadMediaError):
            draw()
    else:
        assert (draw(), pixels.tolist()) == ((1, 0), expected.tolist())


def test_masks_overlap_follow_their_boxes_and_are_padded_with_false(tmp_path, each_path):
    record = painted()
    pack = pack_of(tmp_path / "p", SCHEMA, record, record | {"boxes": [], "masks": []}, record | {"masks": None})
    np.testing.assert_equal([one["masks"] for one in pack], [record["masks"], np.zeros((0, *SIZE), bool), None])
    (batch,) = packfmt.Loader(pack, 3, shuffle=False, crop=packfmt.CenterCrop((50, 16)))
    expected = np.pad(record["masks"][:2, :, 20:36], [(0, 0), (5, 5), (0, 0)])
    np.testing.assert_equal(batch["masks"], [expected, np.zeros((0, 50, 16), bool), None])
    assert batch["masks"][0].dtype == bool
    (batch,) = packfmt.Loader(pack, 3, shuffle=False, fields=["masks"], min_box=15)
    assert np.array_equal(batch["masks"][0], record["masks"][:2])


def test_torch_gets_a_list_of_bool_tensors(tmp_path):
    torch = pytest.importorskip("torch")
    import packfmt.torch

    pack = pack_of(tmp_path / "p", SCHEMA, painted(), painted())
    (batch,) = packfmt.torch.Loader(pack, 2, mean=0.5)
    assert [(masks.dtype, masks.shape) for masks in batch["masks"]] == [(torch.bool, (3, *SIZE))] * 2
    assert np.array_equal(packfmt.torch.Dataset(pack)[0]["masks"], painted()["masks"])


def test_they_are_turned_and_resized_with_their_image(tmp_path):
    record = painted()
    sideways = record | {"image": encoded(synthetic_image(0), exif=turned(6))}
    pack = pack_of(tmp_path / "a", SCHEMA, sideways, annotations="stored")
    assert np.array_equal(pack[0]["masks"], np.rot90(record["masks"], -1, (1, 2)))
    pack = pack_of(tmp_path / "b", SCHEMA | {"image": Image(raw=(80, 112))}, record)
    assert np.array_equal(pack[0]["masks"], record["masks"].repeat(2, 1).repeat(2, 2))


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (np.zeros((2, *SIZE), bool), "a row for each"),
        (np.zeros((3, 8, 8), bool), "its masks are 8x8, but the image is 56x40"),
        (np.zeros(SIZE, bool), r"bool \[K, H, W\]"),
        (np.arange(3 * 40 * 56).reshape(3, *SIZE), "only 0 and one other value"),
        ([SQUARE] * 3, "a list of polygons"),
        ([[(2, 2), (20, 2), (20, 20)]] * 3, "a list of polygons"),
        ([[[0.1, 0.1, 0.5, 0.1, 0.5, 0.9]]] * 3, "not in pixels"),
        ([[[1, 2, 3]]] * 3, "a list of polygons"),
        ([[[0, 0, 1e9, 0, 0, 9]]] * 3, "far outside"),
        ([{"size": SIZE, "counts": [5, 5]}] * 3, "do not add up"),
        ([{"size": SIZE, "counts": "no runs"}] * 3, "not valid"),
        ([{"size": (10**6, 10**6), "counts": [10**12]}] * 3, "past the limit"),
    ],
)
def test_wrong_masks_are_refused(tmp_path, masks, message):
    with pytest.raises(packfmt.PackError, match=message):
        pack_of(tmp_path / "p", SCHEMA, painted() | {"masks": masks})


@pytest.fixture(params=["made", "real"])
def coco(request, tmp_path, tools):
    """The folder of photos, and the labels."""
    if request.param == "real":
        if not COCO.exists():
            pytest.skip("the real photos are not here")
        return COCO / "val2017", COCO / "annotations/instances_val2017.json"
    compressed = tools.encode(np.asfortranarray(painted()["masks"][2]))["counts"].decode()
    shapes = [[SQUARE, TRIANGLE], [[30.5, 2.2, 33.7, 2.2, 33.7, 6.1]], {"size": SIZE, "counts": compressed}]
    shapes.append({"size": SIZE, "counts": [45, 30, 10, 30, 2125]})
    boxes = [(4, 4, 46, 34), (30.5, 2.2, 3.2, 3.9), (40, 5, 10, 10), (1, 5, 2, 30)]
    objects = [
        {"id": at + 1, "image_id": at % 2, "category_id": 3, "iscrowd": at == 3, "area": 99, "bbox": box}
        | {"segmentation": shape}
        for at, (box, shape) in enumerate(zip(boxes, shapes, strict=True))
    ]
    images = [{"id": n, "file_name": f"{n}.jpg", "height": 40, "width": 56} for n in range(3)]
    labels = {"images": images, "annotations": objects, "categories": [{"id": 3, "name": "thing"}]}
    write_files(tmp_path, {"labels.json": json.dumps(labels)})
    return write_files(tmp_path / "photos", [f"{n}.jpg" for n in range(3)]), tmp_path / "labels.json"


def reference_for(labels):
    reference = pytest.importorskip("pycocotools.coco").COCO(labels)
    reference.dataset.setdefault("info", {})
    return reference


def test_a_build_from_coco_has_the_masks_of_pycocotools(coco, tmp_path):
    command("build", coco[0], tmp_path / "p", "--labels", coco[1], "--instance-masks")
    reference, count = reference_for(coco[1]), 0
    for record in packfmt.open(tmp_path / "p"):
        for mask, annotation in zip(record["box_mask"], reference.imgToAnns[record["image_id"]], strict=True):
            assert np.array_equal(mask, reference.annToMask(annotation))
            count += 1
    assert count == len(reference.anns)


@pytest.mark.parametrize("max_side", [None, 37])
def test_ground_truth_that_goes_through_a_crop_and_back_scores_one(coco, tmp_path, max_side):
    pack, reference = built(coco[0], tmp_path / "p", labels=coco[1], max_side=max_side), reference_for(coco[1])
    for crop in (
        packfmt.Letterbox(100, "both", turn=True),
        packfmt.Resize((33, 71), flip=True),
        packfmt.Resize(short_side=80, max_side=133, multiple=32, flip=True),
    ):
        found = []
        for batch in packfmt.Loader(pack, 4, crop=crop):
            for image, boxes, labels, matrix in zip(
                *map(batch.get, ("image_id", "boxes", "box_label", "to_source")), strict=True
            ):
                corners = np.sort(boxes.reshape(-1, 2, 2) @ matrix[:, :2].T + matrix[:, 2], axis=1)
                for (start, stop), label in zip(corners, labels, strict=True):
                    category = pack.info()["class_ids"][label]
                    found.append(
                        {"image_id": int(image), "category_id": category, "bbox": [*start, *stop - start], "score": 1}
                    )
        scoring = pytest.importorskip("pycocotools.cocoeval").COCOeval(reference, reference.loadRes(found), "bbox")
        for step in (scoring.evaluate, scoring.accumulate, scoring.summarize):
            step()
        assert [scoring.stats[0], scoring.stats[3]] == pytest.approx([1, 1], abs=1e-9)  # of all, and of small ones


def test_yolos_outlines_become_masks_and_its_boxes_are_refused(tmp_path, tools):
    line = "0 " + " ".join(str(value / side) for value, side in zip(TRIANGLE, (56, 40) * 3, strict=True))
    write_files(tmp_path / "images", ["a.jpg", "b.jpg"])
    write_files(tmp_path / "labels", {"a.txt": f"{line}\n", "classes.txt": "thing\n"})
    flags = ["--labels", tmp_path / "labels", "--instance-masks"]
    command("build", tmp_path / "images", tmp_path / "p", *flags)
    records = by_key(packfmt.open(tmp_path / "p"))
    assert np.array_equal(records["a.jpg"]["box_mask"][0], tools.decode(tools.frPyObjects([TRIANGLE], *SIZE))[..., 0])
    assert records["b.jpg"]["box_mask"].shape == (0, *SIZE)
    write_files(tmp_path / "labels", {"b.txt": "0 0.5 0.5 0.2 0.2\n"})
    assert "has a box and no outline" in command("build", tmp_path / "images", tmp_path / "q", *flags, status=1)
    assert "--instance-masks" in command("build", tmp_path / "images", tmp_path / "r", "--instance-masks", status=2)


def test_extract_merge_and_preview_keep_them(tmp_path):
    record = painted() | {"image": np.zeros((*SIZE, 3), np.uint8)}
    pack = pack_of(tmp_path / "p", SCHEMA, record)
    packfmt.merge([pack, pack], tmp_path / "merged")
    assert np.array_equal(packfmt.open(tmp_path / "merged")[1]["masks"], record["masks"])
    packfmt.extract(pack, tmp_path / "files")
    (written,) = (json.loads(path.read_text()) for path in (tmp_path / "files").rglob("*.json*"))
    assert np.array_equal(stored(written["masks"]).pixels(), record["masks"])
    sheets = []
    for name, masks in (("with", record["masks"]), ("without", np.zeros_like(record["masks"]))):
        packfmt.preview(pack_of(tmp_path / name, SCHEMA, record | {"masks": masks}), tmp_path / f"{name}.png")
        sheets.append(np.asarray(PIL.Image.open(tmp_path / f"{name}.png")))
    colours, counts = np.unique(sheets[0][(sheets[0] != sheets[1]).any(axis=2)], axis=0, return_counts=True)
    assert len(colours[counts > 200]) >= 3


def test_the_golden_pack_opens_and_needs_its_feature():
    golden = packfmt.open(GOLDEN)
    assert golden.selection.packs[0].contents.required_features == ("coordinates", "instance_masks")
    np.testing.assert_equal([one["masks"] for one in golden], [painted()["masks"], np.zeros((0, *SIZE), bool), None])


def test_beside_boxes_they_must_be_a_companion(tmp_path):
    with pytest.raises(packfmt.UsageError, match="companions of 'boxes'"):
        packfmt.Writer(tmp_path / "p", SCHEMA | {"boxes": Boxes()})
