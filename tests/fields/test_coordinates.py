"""Boxes and keypoints: they must stay on the pixels that they mark."""

from contextlib import nullcontext

import numpy as np
import PIL.Image
import pytest
from helpers import REPOSITORY, built, command, encoded, files_in, jpeg, write_files

import packfmt
from packfmt import Array, Boxes, Image, Keypoints
from packfmt import augment as A

GOLDEN = REPOSITORY / "tests/golden/coordinates.pack"
CROPS = [
    None,
    packfmt.RandomResizedCrop((50, 70), flip=True),
    packfmt.RandomCrop(60, 20, flip=True),
    packfmt.RandomCrop(90, flip=True, zoom=(0.5, 2), pad_if_needed=True),
    packfmt.CenterCrop(50, resize=64),
    packfmt.Letterbox((70, 120), flip=True, fill=0),
    packfmt.Resize((40, 130)),
]


def scene(seed):
    """Up to three bright rectangles, each in a channel of its own. Gives the pixels, xyxy boxes and their channels."""
    rng = np.random.default_rng(seed)
    pixels, labels = np.zeros((80 + seed % 3 * 10, 100, 3), np.uint8), rng.permutation(3)[: seed % 4]
    corners = rng.integers(0, 50, (len(labels), 2))
    boxes = np.hstack([corners, corners + rng.integers(12, 30, corners.shape)])
    for (left, top, right, bottom), label in zip(boxes, labels, strict=True):
        pixels[top:bottom, left:right, label] = 255
    return pixels, boxes, labels


def in_format(boxes, field, shape):
    start, stop = boxes[:, :2], boxes[:, 2:]
    parts = {"xyxy": (start, stop), "xywh": (start, stop - start), "cxcywh": ((start + stop) / 2, stop - start)}
    return np.hstack(parts[field.format]) / (np.tile(shape[1::-1], 2) if field.relative else 1)


def assert_boxes_are_on_their_pixels(pixels, boxes, labels, field):
    assert (boxes.dtype, boxes.shape) == (np.float32, (len(labels), 4))
    for channel in range(3):
        rows, columns = np.nonzero(pixels[..., channel] > 127)
        if not len(rows):  # a sliver may be too faint to see
            continue
        (box,), unit = boxes[np.equal(labels, channel)], np.tile(pixels.shape[1::-1], 2) if field.relative else 1
        seen = in_format(
            np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]), field, pixels.shape
        )
        assert abs((box - seen[0]) * unit).max() < 1.5
    assert all(pixels[..., label].any() for label in labels)


def write_scenes(path, field, image=None, count=24):
    schema = {"image": image or Image(), "boxes": Boxes(field.format, field.relative, ("label", "names", "points"))}
    schema |= {"label": Array("int64", (None,)), "names": packfmt.Json(), "points": Keypoints([(0, 1)])}
    with packfmt.Writer(path, schema) as writer:
        for pixels, boxes, labels in map(scene, range(count)):
            ends = [[(left + 4, top + 4, 2), (right - 4, top + 4, 1)] for left, top, right, _ in boxes]
            record = {"boxes": in_format(boxes, field, pixels.shape).tolist(), "label": labels, "points": ends}
            writer.write({"image": pixels, "names": [f"c{label}" for label in labels], **record})
    return packfmt.open(path)


@pytest.mark.parametrize("field", [Boxes(), Boxes("xywh"), Boxes("cxcywh", relative=True)], ids=repr)
@pytest.mark.parametrize("image", [Image(), Image(raw=(70, 66))], ids=repr)
def test_boxes_and_their_companions_follow_every_crop(tmp_path, field, image):
    pack, gone = write_scenes(tmp_path / "p", field, image), 0
    for record in pack:
        assert_boxes_are_on_their_pixels(record["image"], record["boxes"], record["label"], field)
    for crop in CROPS:
        for batch in packfmt.Loader(pack, 5, crop=crop):
            assert all(isinstance(batch[name], list) for name in ("boxes", "label", "names", "points"))
            for n, labels in enumerate(batch["label"]):
                assert_boxes_are_on_their_pixels(batch["image"][n], batch["boxes"][n], labels, field)
                assert (batch["names"][n], len(batch["points"][n])) == ([f"c{label}" for label in labels], len(labels))
                gone += len(pack[batch["index"][n]]["label"]) - len(labels)
    assert gone > 3


@pytest.mark.parametrize("crop", CROPS[1:], ids=repr)
def test_keypoints_stay_on_their_pixels_change_sides_and_vanish(tmp_path, crop):
    (batch,) = packfmt.Loader(write_scenes(tmp_path / "p", Boxes()), 24, crop=crop)
    for pixels, labels, points, box in zip(*(batch[n] for n in ("image", "label", "points", "crop_box")), strict=True):
        for label, pair in zip(labels, points, strict=True):
            assert pair[0, 0] < pair[1, 0]  # the first is still the left one
            for (x, y, visibility), written in zip(pair, (1, 2) if box[4] else (2, 1), strict=True):
                assert visibility == (written if 0 <= x <= crop.size[1] and 0 <= y <= crop.size[0] else 0)
                assert not visibility or pixels[max(int(np.ceil(y)) - 1, 0), max(int(np.ceil(x)) - 1, 0), label] > 200


def test_boxes_follow_each_view_and_stay_lists_through_a_transform(tmp_path):
    pack = write_scenes(tmp_path / "p", Boxes()).subset([3, 7, 11])
    views = {"a": packfmt.View(CROPS[1], count=3), "b": packfmt.View(CROPS[5])}
    for transform in (None, lambda sample, rng: sample):
        (batch,) = packfmt.Loader(pack, 3, views=views, transform=transform)
        for name, n, v in [("b", 2, 0), *(("a", n, v) for n, v in np.ndindex(3, 3))]:
            boxes, labels = batch[f"{name}_boxes"][n][v], batch[f"{name}_label"][n][v]
            assert_boxes_are_on_their_pixels(batch[name][n, v], boxes, labels, Boxes())
        assert isinstance(next(iter(packfmt.Loader(pack, 3, transform=transform)))["boxes"], list)


def test_a_companion_loses_its_rows_also_without_its_boxes(tmp_path):
    pack = write_scenes(tmp_path / "p", Boxes())
    (whole,), (part,) = (packfmt.Loader(pack, 24, crop=CROPS[1], fields=f) for f in (None, ["image", "label"]))
    np.testing.assert_equal((part["label"], "boxes" in part), (whole["label"], False))


def test_a_loader_clips_boxes_and_a_crop_that_is_only_drawn_moves_none(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"image": Image(), "boxes": Boxes()}) as writer:
        writer.write_batch({"image": [jpeg(0)] * 2, "boxes": [[(-5, 9, 70, 20), (60, 0, 70, 9), (3, 3, 3, 9)], None]})
    for options in ({}, {"fields": ["boxes"]}, {"decode": False, "crop": CROPS[1]}):
        (batch,) = packfmt.Loader(tmp_path / "p", 2, shuffle=False, **options)
        np.testing.assert_equal(batch["boxes"], [[(0, 9, 56, 20)], None])
    (batch,) = packfmt.Loader(tmp_path / "p", 2, shuffle=False, crop=packfmt.CenterCrop((40, 76)))
    np.testing.assert_equal(batch["boxes"][0], [(10, 9, 66, 20)])  # not into the padding
    assert len(packfmt.open(tmp_path / "p")[0]["boxes"]) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": [(30, 5, 10, 20)]}, "not xyxy"),
        ({"boxes": [(0, 0, np.nan, 1)]}, "empty or infinite"),
        ({"label": [1, 2]}, "a row for each"),
        ({"shares": [(5, 5, 20, 20)]}, "not relative"),
        ({"boxes": [(0.1, 0.2, 0.5, 1)]}, "not in pixels.*relative=True"),
        ({"points": [[(1, 1, 1)]]}, "flip_pairs"),
        ({"points": [[(0.5, 0.5, 2), (0.2, 0.5, 2)]]}, "not in pixels.*Multiply"),
    ],
)
def test_wrong_coordinates_are_refused(tmp_path, change, message):
    schema = {"image": Image(), "boxes": Boxes(companions="label"), "label": Array("int64", (None,))}
    record = {"image": jpeg(0), "boxes": [(1, 2, 3, 4)], "label": [7], "shares": [], "points": []}
    with packfmt.Writer(
        tmp_path / "p", schema | {"shares": Boxes(relative=True), "points": Keypoints([(0, 1)])}
    ) as writer:
        writer.write(record)
        with pytest.raises(packfmt.UsageError, match=f"Record 1: .*{message}"):
            writer.write(record | change)
        with pytest.raises(packfmt.UsageError, match=f"Record 2: .*{message}"):
            writer.write_batch({name: [record[name], (record | change)[name]] for name in record})
    assert len(packfmt.open(tmp_path / "p")) == 1


@pytest.mark.parametrize(
    "schema",
    [
        lambda: {"boxes": Boxes()},
        lambda: {"image": Image(), "boxes": Boxes("yxyx")},
        lambda: {"image": Image(), "boxes": Boxes(companions=["absent"])},
        lambda: {"image": Image(), "boxes": Boxes(companions=["label"]), "label": int},
        lambda: {"image": Image(), "points": Keypoints([(0, 1), (1, 2)])},
        lambda: {"image": Image(), "points": Keypoints([0, 1])},
    ],
)
def test_wrong_schemas_are_refused(tmp_path, schema):
    with pytest.raises(packfmt.UsageError):
        packfmt.Writer(tmp_path / "p", schema())


def listed_scenes(root, field):
    """Each image has another EXIF orientation. One without objects has a row of empty cells."""
    files, rows = {}, ["path,label,a,b,c,d,score"]
    for seed in range(9):
        pixels, boxes, labels = scene(2 * seed + 1 if seed else 0)
        exif = PIL.Image.Exif()
        exif[274] = seed or 1
        files[f"images/{seed}.png"] = encoded(pixels, "PNG", exif=exif)
        pairs = zip(labels, in_format(boxes, field, pixels.shape), strict=True)
        rows += [f"{seed}.png,{label},{','.join(map(str, box))},0.5" for label, box in pairs] or [f"{seed}.png,,,,,,"]
    write_files(root, files | {"list.csv": "\n".join(rows)})
    return {"labels": root / "list.csv", "group": True, "annotations": "stored"}


@pytest.mark.parametrize("form", ["xywh", "cxcywh:relative"])
@pytest.mark.parametrize("options", [{}, {"max_side": 70, "quality": 100}, {"raw": "60x90"}, {"apply_exif": False}])
def test_a_build_moves_the_boxes_that_stack_makes(tmp_path, form, options):
    field = Boxes(form.partition(":")[0], "relative" in form, ("label", "score"))
    pack = built(
        tmp_path / "images", tmp_path / "p", stack=f"boxes:{form}=a..d", **listed_scenes(tmp_path, field), **options
    )
    assert (pack.schema["boxes"], pack.info()["ignored"]) == (field, {"rows without a box": 1})
    assert sorted(map(len, pack.column("boxes"))) == [0, 1, 1, 1, 1, 3, 3, 3, 3]
    for record in pack:
        assert_boxes_are_on_their_pixels(record["image"], record["boxes"], record["label"], field)


@pytest.mark.parametrize(
    ("stack", "status", "message"),
    [
        ("b:xyxy=a..d", 2, "b:xyxy:relative"),
        ("b:xyxy:relative=a..d", 1, "negative side"),
        ("b:xyxy=a..c", 2, "four columns"),
        ("b:yxhw=a..d", 2, "'xyxy', 'xywh', 'cxcywh'"),
    ],
)
def test_a_stack_that_is_not_such_boxes_is_refused(tmp_path, stack, status, message):
    labels = listed_scenes(tmp_path, Boxes("cxcywh", relative=True))["labels"]
    flags = ["--labels", labels, "--stack", stack, "--annotations", "stored"]
    assert message in command("build", tmp_path / "images", tmp_path / "p", *flags, status=status)


@pytest.mark.parametrize("is_label_list", [True, False])
@pytest.mark.parametrize(
    ("members", "cause"), [("a,b", "--types b=float"), ("a,kind", "It is the label"), ("a,a", "stacked already")]
)
def test_a_column_that_cannot_be_stacked_is_refused_with_its_cause(tmp_path, is_label_list, members, cause):
    write_files(tmp_path / "images", {"0.jpg": jpeg(0), "1.jpg": jpeg(1)})
    (rows := tmp_path / "rows.csv").write_text("file,kind,a,b\n0.jpg,0,1.5,low\n1.jpg,1,3.5,high\n")
    source, flags = (tmp_path / "images", ["--labels", rows]) if is_label_list else (rows, [])
    message = command("build", source, tmp_path / "p", *flags, "--label", "kind", "--stack", f"x={members}", status=2)
    assert ("rows.csv" in message, cause in message) == (True, True)


@pytest.mark.parametrize("name", ["b:XYXY", "b:xyxy:rel", "b:relative:xyxy", "b:yolo"])
def test_a_stack_with_a_mistyped_format_is_refused(tmp_path, name):
    with pytest.raises(packfmt.UsageError, match=f"{name} names no format"):
        built(tmp_path / "images", tmp_path / "p", stack=f"{name}=a..d", **listed_scenes(tmp_path, Boxes()))


def test_values_in_a_row_without_a_box_are_left_out_only_if_asked(tmp_path):
    listed = listed_scenes(tmp_path, Boxes())
    listed["labels"].write_text(listed["labels"].read_text().replace("0.png,,,,,,", "0.png,,,,,,0.25"))
    with pytest.raises(packfmt.PackError, match=r"'score' .* --skip-bad"):
        built(tmp_path / "images", tmp_path / "p", stack="b:xyxy=a..d", **listed)
    assert len(built(tmp_path / "images", tmp_path / "p", stack="b:xyxy=a..d", skip_bad=True, **listed)) == 9


@pytest.mark.parametrize("apply_exif", [False, True])
def test_boxes_lie_on_a_tiff_as_pillow_opens_it(tmp_path, apply_exif):
    (pixels, boxes, labels), exif = scene(1), PIL.Image.Exif()
    exif[274] = 3
    rows = f"path,label,a,b,c,d\n0.tif,{labels[0]},{','.join(map(str, boxes[0]))}"
    write_files(tmp_path, {"images/0.tif": encoded(pixels[::-1, ::-1], "TIFF", exif=exif), "list.csv": rows})
    options = {"labels": tmp_path / "list.csv", "stack": "b:xyxy=a..d", "apply_exif": apply_exif}
    (record,) = built(tmp_path / "images", tmp_path / "p", **options)
    np.testing.assert_equal((record["image"], record["b"]), (pixels, boxes))


@pytest.mark.parametrize(("rows", "is_forgotten"), [((2, 0, 1), True), ((2, 1, 1), False)])
def test_a_forgotten_companion_is_refused_under_a_crop(tmp_path, rows, is_forgotten):
    with packfmt.Writer(tmp_path / "p", {"image": Image(), "b": Boxes(), "ids": Array("int64", (None,))}) as writer:
        for boxes, ids in zip((2, 0, 1), rows, strict=True):
            writer.write({"image": jpeg(0), "b": [(2, 2, 9, 9)] * boxes, "ids": [7] * ids})
        writer.write({"image": jpeg(0), "b": None, "ids": None})
    with pytest.raises(packfmt.UsageError, match="'ids' holds a row for each box") if is_forgotten else nullcontext():
        packfmt.Loader(tmp_path / "p", 1, crop=CROPS[1])


def test_arrays_shaped_like_the_image_are_refused_as_companions_and_under_a_policy(tmp_path):
    schema = {"image": Image(), "b": Boxes(companions="masks"), "masks": Array("uint8", (None, None, None))}
    with packfmt.Writer(tmp_path / "p", schema) as writer:
        writer.write({"image": jpeg(0), "b": [(2, 2, 9, 9)], "masks": np.zeros((1, 40, 56), np.uint8)})
    with pytest.raises(packfmt.UsageError, match="'masks' holds a map"):
        packfmt.Loader(tmp_path / "p", 1, crop=CROPS[1])
    with packfmt.Writer(tmp_path / "q", {"image": Image(), "depth": Array("float32", (40, 56))}) as writer:
        writer.write({"image": jpeg(0), "depth": np.zeros((40, 56))})
    packfmt.Loader(tmp_path / "q", 1, augment=[A.RandomGrayscale()])
    with pytest.raises(packfmt.UsageError, match="'depth' holds a map"):
        packfmt.Loader(tmp_path / "q", 1, augment=[A.RandAugment()])


@pytest.mark.parametrize(("shape", "is_like"), [((40, 56), True), ((2, 80, 112), True), ((17, 3), False)])
def test_an_array_shaped_like_the_image_is_refused_when_a_crop_is_set(tmp_path, shape, is_like):
    with packfmt.Writer(tmp_path / "p", {"image": Image(), "depth": Array("float32", [None] * len(shape))}) as writer:
        writer.write({"image": jpeg(0), "depth": np.zeros(shape)})
    loader = packfmt.Loader(tmp_path / "p", 1)
    with pytest.raises(packfmt.UsageError, match="'depth' holds a map") if is_like else nullcontext():
        loader.crop = CROPS[1]
    assert (loader.crop is None) == is_like


def test_extract_merge_and_preview_keep_them(tmp_path):
    pack = write_scenes(tmp_path / "p", Boxes("xywh"), count=4)
    merged = packfmt.open(packfmt.merge([pack.path], tmp_path / "merged", shuffle=False))
    np.testing.assert_equal((merged.schema, list(merged)), (pack.schema, list(pack)))
    packfmt.extract(pack[1:2], tmp_path / "files")
    assert f'"boxes": {pack[1]["boxes"].tolist()}' in files_in(tmp_path / "files")["records.jsonl"].decode()
    with packfmt.Writer(tmp_path / "q", {"image": Image(), "boxes": Boxes(), "points": Keypoints()}) as writer:
        writer.write(
            {"image": np.zeros((80, 80), np.uint8), "boxes": [(10, 20, 50, 60)], "points": [[(70, 70, 1), (5, 5, 0)]]}
        )
    rows, columns = np.nonzero(np.asarray(packfmt.preview(tmp_path / "q"))[6:166, 6:166].any(axis=2))
    assert (columns.min(), rows.min(), columns[rows < 130].max(), rows[columns < 130].max()) == (20, 40, 100, 120)
    assert ((rows == 140) & (columns == 140)).any()


def test_the_golden_pack_opens_and_needs_its_feature(tmp_path):
    golden, fresh = packfmt.open(GOLDEN), write_scenes(tmp_path / "p", Boxes("cxcywh", relative=True), count=4)
    assert (golden.schema, golden.selection.packs[0].contents.required_features) == (fresh.schema, ("coordinates",))
    assert [record["names"] for record in golden] == [[], ["c0"], ["c2", "c0"], ["c2", "c1", "c0"]]
    for record in golden:
        assert_boxes_are_on_their_pixels(record["image"], record["boxes"], record["label"], golden.schema["boxes"])
