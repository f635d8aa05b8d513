"""COCO and YOLO, against pycocotools and against images whose boxes are painted on them."""

import json
import tracemalloc

import numpy as np
import PIL.Image
import pytest
from helpers import REPOSITORY, built, by_key, command, encoded, jpeg, offered, pasted, write_files

import packfmt

SHARED = REPOSITORY.parent / "shared/data"
CATEGORIES = [
    {"id": 7, "name": "person", "keypoints": ["nose", "left_eye", "right_eye"]},
    {"id": 2, "name": "cup"},
]


def coco_json(annotations, **changes):
    images = [{"id": 10 + n, "file_name": f"{n}.jpg", "height": 40, "width": 56} for n in range(3)]
    numbered = [{"id": n, **one} for n, one in enumerate(annotations)]
    return json.dumps({"images": images, "annotations": numbered, "categories": CATEGORIES} | changes)


OBJECTS = [
    {"image_id": 10, "category_id": 2, "bbox": [1, 2, 10, 20.5], "iscrowd": 0, "area": 9},
    {"image_id": 12, "category_id": 7, "bbox": [0, 0, 56, 40], "iscrowd": 1, "segmentation": []},
    {"image_id": 10, "category_id": 7, "bbox": [5, 5, 3, 3], "iscrowd": 0},
]
FILES = {
    "instances": coco_json(OBJECTS),
    "person_keypoints": coco_json([one | {"keypoints": [6, 6, 2, 5, 6, 1, 0, 0, 0]} for one in OBJECTS[1:]]),
    "captions": coco_json([{"image_id": 10, "caption": text} for text in ("A cup.", "Caf\xe9.")], categories=[]),
}


@pytest.fixture
def coco(tmp_path):
    write_files(tmp_path / "val2017", [f"{n}.jpg" for n in range(3)])
    return write_files(tmp_path, {f"annotations/{name}_val2017.json": text for name, text in FILES.items()})


@pytest.mark.parametrize("name", list(FILES))
@pytest.mark.parametrize("is_real", [False, True])
def test_coco_gives_what_pycocotools_reads(coco, tmp_path, name, is_real):
    root = SHARED / "coco" if is_real else coco
    if not root.exists():
        pytest.skip("the real photos are not here")
    labels = root / f"annotations/{name}_val2017.json"
    reference, pack = (
        pytest.importorskip("pycocotools.coco").COCO(),
        built(root / "val2017", tmp_path / "p", labels=labels),
    )
    reference.dataset = json.loads(labels.read_bytes())
    if name == "captions":
        reference.dataset.pop("categories", None)  # with these, pycocotools wants one in each annotation
    reference.createIndex()
    assert sorted(pack.column("image_id")) == sorted(reference.imgs)
    for record in pack:
        annotations = reference.imgToAnns[record["image_id"]]
        assert record["key"] == reference.imgs[record["image_id"]]["file_name"]
        if name == "captions":
            assert record["captions"] == [one["caption"] for one in annotations]
            continue
        boxes = [[x, y, x + w, y + h] for x, y, w, h in (one["bbox"] for one in annotations)]
        np.testing.assert_allclose(record["boxes"], np.reshape(boxes, (-1, 4)), 1e-6)
        assert [pack.classes[n] for n in record["box_label"]] == [
            reference.cats[a["category_id"]]["name"] for a in annotations
        ]
        assert record["box_crowd"].tolist() == [bool(one["iscrowd"]) for one in annotations]
        if name == "person_keypoints":
            assert record["keypoints"].ravel().tolist() == [value for one in annotations for value in one["keypoints"]]


def test_cocos_classes_keep_their_order_and_its_boxes_follow_the_image(coco, tmp_path):
    labels = coco / "annotations/person_keypoints_val2017.json"
    summary = packfmt.build(coco / "val2017", tmp_path / "p", labels=labels, max_side=28, shuffle=False)
    pack = packfmt.open(summary)
    assert (pack.classes, pack.info()["class_ids"], pack.schema["keypoints"].flip_pairs) == (
        ["person", "cup"],
        [7, 2],
        ((1, 2),),
    )
    assert (pack[0]["boxes"].tolist(), pack[1]["boxes"].shape, pack[0]["keypoints"][0, 0].tolist()) == (
        [[2.5, 2.5, 4, 4]],
        (0, 4),
        [3, 3, 2],
    )
    assert "'segmentation' are not stored" in summary.understood["labels"]
    other = built(coco / "val2017", tmp_path / "q", labels=labels, classes=["cup", "ant", "person"], shuffle=False)
    assert other[0]["box_label"].tolist() == [2]


def test_coco_without_boxes_gives_a_class_for_each_image(coco, tmp_path):
    write_files(coco, {"l.json": coco_json([{"image_id": 11, "category_id": 2}, {"image_id": 12, "category_id": 7}])})
    assert built(coco / "val2017", tmp_path / "p", labels=coco / "l.json", shuffle=False).column("label").tolist() == [
        None,
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            coco_json([OBJECTS[0] | {"category_id": 5}]),
            "0.jpg: its annotation 0 is not valid: no category has the id 5",
        ),
        (coco_json([OBJECTS[0] | {"bbox": [1, 2, 3]}]), "'bbox' must be x, y, width and height, and is [1, 2, 3]"),
        (coco_json([OBJECTS[0] | {"bbox": [9, 9, -3, 3]}]), "and is [9, 9, -3, 3]"),
        (coco_json([OBJECTS[0] | {"bbox": [0.1, 0.2, 0.3, 0.4]}]), "multiply them by the image's sides"),
        (coco_json(OBJECTS).replace('"width": 56', '"width": 112'), "it is 56x40, and its boxes were drawn for 112x40"),
        (coco_json(OBJECTS).replace('"id": 11', '"id": 10'), "two images have the id 10"),
        (coco_json([{"bbox": [1, 2, 3, 4]}]), "has no 'image_id'"),
    ],
)
def test_coco_that_is_wrong_gets_a_message(coco, tmp_path, text, message):
    write_files(coco, {"l.json": text})
    assert message in command("build", coco / "val2017", tmp_path / "p", "--labels", coco / "l.json", status=1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("apply_exif", [False, True])
def test_boxes_that_were_drawn_upright_lie_on_their_object(tmp_path, orientation, apply_exif):
    upright = np.zeros((40, 56, 3), np.uint8)
    upright[4:14, 7:35] = 255
    undo = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}.get(orientation)  # Pillow's transpositions
    stored = PIL.Image.fromarray(upright) if undo is None else PIL.Image.fromarray(upright).transpose(undo)
    (exif := PIL.Image.Exif())[274] = orientation
    files = {"i/0.jpg": encoded(stored, "PNG", exif=exif), "yolo/0.txt": "0 0.375 0.225 0.5 0.25"}
    files["coco.json"] = coco_json(
        [OBJECTS[0] | {"bbox": [7, 4, 28, 10]}], images=json.loads(FILES["instances"])["images"][:1]
    )
    write_files(tmp_path, files)
    for labels in ["yolo", "coco.json"] if orientation not in (2, 3, 4) else ["yolo"]:
        options = {"labels": tmp_path / labels, "classes": ["person", "cup"], "apply_exif": apply_exif}
        record = built(tmp_path / "i", tmp_path / "p", overwrite=True, **options)[0]
        rows, columns = np.nonzero(record["image"][..., 0])
        assert record["boxes"].tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]


@pytest.mark.parametrize(
    "classes",
    [
        {"c.yaml": "path: .\nnames:\n  0: no\n  1: hot dog\n"},
        {"c.yaml": "nc: 2\nnames: ['no', hot dog]\n"},
        {"c.names": "no\nhot dog\n"},
        {"labels/classes.txt": "no\nhot dog\n"},
    ],
)
def test_yolo(tmp_path, classes):
    labels = {"a/0": "\ufeff1 0.5 0.5 0.5 0.25\r\n\r\n0.0 .25 .25 .75 .25 .5 1e0\r\n", "a/1": "", "gone": "0 1 1 1 1"}
    write_files(tmp_path / "images", ["a/0.jpg", "a/1.jpg", "b/0.jpg"])
    write_files(tmp_path, {f"labels/{name}.txt": text for name, text in labels.items()} | classes)
    given = {} if "labels/classes.txt" in classes else {"classes": tmp_path / min(classes)}
    pack = built(tmp_path / "images", tmp_path / "p", labels=tmp_path / "labels", shuffle=False, **given)
    assert (pack.classes, list(pack.schema)) == (["no", "hot dog"], ["image", "boxes", "box_label", "key"])
    assert [record["boxes"].tolist() for record in pack] == [[[14, 15, 42, 25], [14, 10, 42, 40]], [], []]
    assert (pack[0]["box_label"].tolist(), pack.info()["ignored"]) == ([1, 0], {"label files without an image": 1})


def test_the_real_yolo_labels(tmp_path):
    if not (root := SHARED / "yolo").exists():
        pytest.skip("the real photos are not here")
    options = {"labels": root / "labels/train2017", "classes": root / "config.yaml"}
    pack = built(root / "images/train2017", tmp_path / "p", **options)
    assert (len(pack), len(pack.classes), pack.classes[9]) == (31, 80, "traffic light")
    for key, record in by_key(pack).items():
        file = (options["labels"] / key).with_suffix(".txt")
        rows = np.loadtxt(file, ndmin=2) if file.exists() else np.zeros((0, 5))
        sides, (low, high) = record["image"].shape[1::-1], np.split(record["boxes"], 2, axis=1)
        np.testing.assert_allclose(np.hstack([(low + high) / 2 / sides, (high - low) / sides]), rows[:, 1:], atol=1e-5)
        assert record["box_label"].tolist() == rows[:, 0].tolist()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"0.txt": "0 0.5 0.5 0.2 0.2\n0 0.5 0.5 0.2 0.2 0.97"}, "0.txt, line 2: it has 5 numbers after its class"),
        ({"0.txt": "0 20 20 10 10"}, "not fractions"),
        ({"0.txt": "0 0,5 0,5 0,2 0,2"}, "is not numbers"),
        ({"0.txt": "0 nan 0.5 0.2 0.2"}, "not fractions"),
        ({"0.txt": "2 0.5 0.5 0.2 0.2"}, "do not include 2"),
        ({"0.txt": "0 0.5 0.5 0.2 0.2", "../c.yaml": "kpt_shape: [17, 3]\nnames: [a]"}, "which is no pose3"),
        ({"other.txt": ""}, "no label file for an image such as '0.jpg'"),
    ],
)
def test_yolo_that_is_wrong_gets_a_message(tmp_path, files, message):
    write_files(write_files(tmp_path, {"i/0.jpg": jpeg(0), "c.yaml": "names: [a, b]"}) / "l", files)
    arguments = ("--labels", tmp_path / "l", "--classes", tmp_path / "c.yaml")
    assert message in command("build", tmp_path / "i", tmp_path / "p", *arguments, status=1)


def with_points(coco, tmp_path, *categories, **options):
    listed = [{"id": at, "name": f"kind {at}", "keypoints": names} for at, names in enumerate(categories)]
    objects = [
        {"image_id": 10, "category_id": at, "keypoints": [5, 5, 2] * (len(names) or 2), **options}
        for at, names in enumerate(categories)
    ]
    write_files(coco, {"l.json": coco_json(objects, categories=listed)})
    return coco / "val2017", tmp_path / "p", "--labels", coco / "l.json"


@pytest.mark.parametrize(
    "names",
    [
        ["left_eye", "right_eye"],
        ["L_Eye", "R_Eye"],
        ["LEye", "REye"],
        ["eye.l", "eye.r"],
        ["rwrist", "lwrist"],
        ["Left Front Paw", "Right Front Paw"],
    ],
)
def test_flip_pairs_in_any_spelling(coco, tmp_path, names):
    pack = pasted(["build", *with_points(coco, tmp_path, ["nose", *names, "tail"], bbox=[1, 1, 9, 9])])
    assert pack.schema["keypoints"].flip_pairs == ((1, 2),)


def test_keypoints_need_neither_names_nor_boxes(coco, tmp_path):
    record = by_key(pasted(["build", *with_points(coco, tmp_path, [])]))["0.jpg"]
    assert (record["keypoints"].tolist(), "boxes" in record) == ([[[5, 5, 2]] * 2], False)


def test_categories_that_flip_differently_need_a_choice(coco, tmp_path):
    commands = offered(*with_points(coco, tmp_path, ["left", "right", "top"], ["top", "left", "right"]))
    assert [pasted(one).schema["keypoints"].flip_pairs for one in commands.values()] == [((0, 1),), ((1, 2),), ()]


def test_coco_is_never_held_whole(coco, tmp_path):
    outline = [[round(1.37 + at * 0.13, 2) for at in range(48)]]
    text = coco_json([OBJECTS[0] | {"segmentation": outline}] * 20_000)
    write_files(coco, {"l.json": text})
    tracemalloc.start()
    try:
        packfmt.build(coco / "val2017", tmp_path / "p", labels=coco / "l.json", workers=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * len(text)


def test_an_id_may_be_written_in_several_ways(coco, tmp_path):
    write_files(coco, {"l.json": coco_json([OBJECTS[0] | {"image_id": "10", "category_id": 2.0}])})
    record = built(coco / "val2017", tmp_path / "p", labels=coco / "l.json", shuffle=False)[0]
    assert (record["image_id"], record["box_label"].tolist()) == (10, [1])


def test_roboflows_coco_file_is_not_passed_over(tmp_path):
    files = {f"{split}/{n}.jpg": jpeg(0) for split in ("train", "valid") for n in range(3)}
    files |= {f"{split}/_annotations.coco.json": FILES["instances"] for split in ("train", "valid")}
    assert "boxes" in pasted(offered(write_files(tmp_path / "src", files), tmp_path / "p")["its labels"]).schema


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"annotations": [OBJECTS[0] | {"image_id": 99}]}, "no annotation has the id of an image"),
        ({"annotations": [OBJECTS[0], None]}, "annotation 2 has no 'image_id'"),
        ({"categories": [*CATEGORIES, {"id": 7, "name": "x"}]}, "two categories have the id 7"),
    ],
)
def test_coco_with_wrong_ids_is_refused(coco, tmp_path, changes, message):
    labels = write_files(tmp_path, {"l.json": json.dumps(json.loads(FILES["instances"]) | changes)}) / "l.json"
    assert message in command("build", coco / "val2017", tmp_path / "p", "--labels", labels, status=1)


def test_an_object_with_too_few_keypoints_is_a_bad_file(coco, tmp_path):
    labels = write_files(tmp_path, {"l.json": coco_json([OBJECTS[2] | {"keypoints": [6, 6, 2]}])}) / "l.json"
    assert "has 3 numbers" in command("build", coco / "val2017", tmp_path / "p", "--labels", labels, status=1)
