"""YOLO against Ultralytics, and Pascal VOC against torchvision."""

import importlib.util
import json
import os
import shutil

import numpy as np
import pytest
from helpers import built, by_key, command, encoded, jpeg, offered, pasted, run_python, write_files

SIDES = np.array([56, 40])
LINES = {
    "box": ["1 0.5 0.5 0.25 0.5", "0 0.2 0.3 0.1 0.2"],
    "outline": ["1 0.1 0.1 0.9 0.2 0.5 0.8", "0 0.2 0.2 0.6 0.1 0.7 0.7 0.4 0.9 0.1 0.5"],
    "oriented": ["1 0.5 0.1 0.9 0.5 0.5 0.9 0.1 0.5", "0 0.3 0.1 0.5 0.2 0.4 0.6 0.2 0.5"],
    "pose2": ["1 0.5 0.5 0.5 0.5 0.4 0.4 0.6 0.4", "0 0.3 0.3 0.2 0.2 0.3 0.3 0.35 0.3"],
    "pose3": ["1 0.5 0.5 0.5 0.5 0.4 0.4 2 0.6 0.4 1", "0 0.3 0.3 0.2 0.2 0.3 0.3 2 0 0 0"],
}


def dataset(root, lines, settings="train: images/train\nval: images/val\n"):
    files = {f"images/{name}.jpg": jpeg(0) for name in ("train/a", "train/empty", "val/b")}
    files |= {f"labels/{name}.txt": "\n".join(lines) for name in ("train/a", "val/b")}
    return write_files(root, files | {"data.yaml": f"{settings}names:\n  0: ant\n  1: bee\n"})


@pytest.mark.slow
@pytest.mark.parametrize("shape", list(LINES))
def test_yolo_gives_what_ultralytics_reads(tmp_path, shape):
    size = int(shape[-1]) if "pose" in shape else 0
    settings = "train: images/train\nval: images/val\n" + (f"kpt_shape: [2, {size}]\nflip_idx: [1, 0]\n" * bool(size))
    root = dataset(tmp_path / "set", LINES[shape], settings)
    pack = built(root / "data.yaml", tmp_path / "p", split="train")
    records = by_key(pack)
    assert (sorted(records), pack.classes, len(records["empty.jpg"]["boxes"])) == (
        ["a.jpg", "empty.jpg"],
        ["ant", "bee"],
        0,
    )
    record, theirs = pack[pack.find("a.jpg")], read_by_ultralytics(root, size)
    low, high = record["boxes"][:, :2] / SIDES, record["boxes"][:, 2:] / SIDES
    np.testing.assert_allclose(np.c_[record["box_label"], (low + high) / 2, high - low], theirs["rows"], atol=1e-6)
    if size:
        np.testing.assert_allclose(record["keypoints"] / [*SIDES, 1], theirs["keypoints"], atol=1e-6)
        assert pack.schema["keypoints"].flip_pairs == ((0, 1),)
    if shape == "oriented":
        np.testing.assert_allclose(record["box_corners"][..., :2] / SIDES, theirs["outlines"], atol=1e-6)


def read_by_ultralytics(root, point_size):
    """In a process of its own, since importing it patches OpenCV and Pillow."""
    if not importlib.util.find_spec("ultralytics"):
        pytest.skip("Ultralytics is not installed")
    script = f"""
import json, numpy as np
from ultralytics.data.utils import verify_image_label
paths = "images/train/a.jpg", "labels/train/a.txt"
found = verify_image_label((*paths, "", {bool(point_size)}, 2, 2, {point_size}, False))
print(json.dumps(dict(rows=found[1], outlines=found[3], keypoints=found[4]), default=np.ndarray.tolist))
"""
    environment = os.environ | {"YOLO_OFFLINE": "1", "YOLO_CONFIG_DIR": str(root)}
    return json.loads(run_python("-c", script, cwd=root, env=environment).splitlines()[-1])


@pytest.mark.parametrize(
    ("settings", "keys"),
    [
        ("path: /elsewhere\ntrain: images/train\nval: images/val\n", ["a.jpg", "empty.jpg"]),
        ("train: ../images/train\nval: ../images/val\n", ["a.jpg", "empty.jpg"]),
        ("train: [images/train, images/val]\nval: images/val\n", ["train/a.jpg", "train/empty.jpg", "val/b.jpg"]),
        ("train: list.txt\nval: images/val\n", ["train/a.jpg", "val/b.jpg"]),
    ],
)
def test_a_split_may_be_folders_or_a_list(tmp_path, settings, keys):
    root = write_files(
        dataset(tmp_path / "set", LINES["box"], settings), {"list.txt": "./images/train/a.jpg\r\nimages\\val\\b.jpg"}
    )
    records = by_key(built(root / "data.yaml", tmp_path / "p", split="train"))
    assert {key: len(record["boxes"]) for key, record in records.items()} == {
        key: 2 * ("empty" not in key) for key in keys
    }


def test_roboflows_folders(tmp_path):
    files = {"data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['ant', 'bee']"}
    for split in ("train", "valid"):
        files |= {f"{split}/images/{split}.rf.1.jpg": jpeg(0), f"{split}/labels/{split}.rf.1.txt": LINES["box"][0]}
    root = write_files(tmp_path / "set", files)
    assert pasted(offered(root, tmp_path / "p")["its boxes"])[0]["key"] == "train.rf.1.jpg"
    assert built(root / "data.yaml", tmp_path / "q", split="valid")[0]["boxes"].tolist() == [[21, 10, 35, 30]]


def test_lines_that_fit_two_shapes_are_not_guessed(tmp_path):
    root = dataset(tmp_path / "set", LINES["pose2"])
    commands = offered(root / "images/train", tmp_path / "p", "--labels", root / "labels/train")
    first_boxes = {shape: by_key(pasted(one))["a.jpg"]["boxes"][0].round(1).tolist() for shape, one in commands.items()}
    assert first_boxes["pose2"] == [14, 10, 42, 30]
    assert first_boxes["outline"] == pytest.approx([22.4, 16, 33.6, 20])


def test_saved_predictions_keep_their_further_columns(tmp_path):
    root = dataset(tmp_path / "set", [f"{LINES['box'][0]} 0.75", f"{LINES['box'][1]} 0.5"])
    assert by_key(built(root / "data.yaml", tmp_path / "p", split="train"))["a.jpg"]["box_score"].tolist() == [
        0.75,
        0.5,
    ]
    root = dataset(tmp_path / "set", [f"{LINES['box'][0]} 0.75 12"])
    record = built(root / "data.yaml", tmp_path / "q", split="val")[0]
    assert (record["boxes"].tolist(), record["box_track"].tolist()) == ([[21, 10, 35, 30]], [12])


def voc_file(objects, width=56):
    def tags(**values):
        return "".join(f"<{name}>{value}</{name}>" for name, value in values.items())

    def box(corners):
        return tags(**dict(zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)))

    hand = tags(name="hand", bndbox=box([2, 2, 3, 3]))
    listed = [tags(object=tags(part=hand, name=name, difficult=hard, bndbox=box(at))) for name, hard, at in objects]
    return tags(annotation=tags(size=tags(width=width, height=40)) + "".join(listed))


@pytest.fixture
def voc(tmp_path):
    files = {f"JPEGImages/{name}.jpg": jpeg(0) for name in "abc"} | {"ImageSets/Main/train.txt": "a\nb\n"}
    files["Annotations/a.xml"] = voc_file([("person", 0, [1, 1, 56, 40]), ("caf\xe9", 1, [5, 6, 7, 8])]).encode()
    files |= {"Annotations/b.xml": voc_file([]), "Annotations/c.xml": voc_file([("dog", 0, [3, 3, 9, 9])])}
    return write_files(tmp_path / "VOCdevkit/VOC2012", files)


def test_voc_gives_what_torchvision_reads(voc, tmp_path):
    pack = built(voc / "JPEGImages", tmp_path / "p", labels=voc / "Annotations", split=voc / "ImageSets/Main/train.txt")
    theirs = pytest.importorskip("torchvision").datasets.VOCDetection(tmp_path)
    assert len(pack) == len(theirs) == 2
    for key, (_, target) in zip(["a.jpg", "b.jpg"], theirs, strict=True):
        record, objects = pack[pack.find(key)], target["annotation"]["object"]
        assert [pack.classes[n] for n in record["box_label"]] == [one["name"] for one in objects]
        assert record["difficult"].tolist() == [one["difficult"] == "1" for one in objects]
        assert (record["boxes"] + [1, 1, 0, 0]).tolist() == [list(map(int, one["bndbox"].values())) for one in objects]
    assert "difficult" in pack.schema["boxes"].companions


@pytest.mark.parametrize("is_archive", [False, True])
@pytest.mark.parametrize(
    ("source", "flags", "train"),
    [
        ("JPEGImages", ["--labels", "{}/Annotations"], "ab"),
        ("JPEGImages", [], "ab"),
        ("", ["--field", "image=JPEGImages/{{}}.jpg", "--field", "xml=Annotations/{{}}.xml"], "ab"),
        ("JPEGImages", ["--masks", "{}/SegmentationClass"], "a"),
        ("", ["--field", "image=JPEGImages/{{}}.jpg", "--field", "mask=SegmentationClass/{{}}.png"], "a"),
    ],
)
def test_the_splits_in_image_sets_are_not_merged_unasked(voc, tmp_path, source, flags, train, is_archive):
    lists = {"Main/val": "c", "Main/dog_val": "c 1", "Segmentation/train": "a", "Segmentation/val": "c"}
    write_files(voc, {f"ImageSets/{name}.txt": text for name, text in lists.items()})
    write_files(voc, {f"SegmentationClass/{name}.png": encoded(np.ones((40, 56), np.uint8), "PNG") for name in "ac"})
    root = f"{shutil.make_archive(tmp_path / 'voc', 'tar', voc.parent)}/VOC2012" if is_archive else voc
    arguments = [f"{root}/{source}", tmp_path / "p", *(flag.format(root) for flag in flags)]
    commands = offered(*arguments)
    assert list(commands) == ["train", "val", "all of them in one pack"]
    both = ["build", *arguments, "--split", "train,val"]
    for given, names in ((commands["train"], train), (commands["val"], "c"), (both, train + "c")):
        assert sorted(key[0] for key in by_key(pasted(given))) == list(names)
    assert len(pasted(commands["all of them in one pack"])) == len(train) + 1


def test_davis_has_a_split_for_each_year(tmp_path):
    files = {f"JPEGImages/480p/{name}/0000{n}.jpg": jpeg(n) for name in ("bear", "cows", "dog") for n in range(2)}
    lists = {"2016/train": "bear", "2017/train": "bear\ndog\n", "2017/val": "cows"}
    davis = write_files(tmp_path / "DAVIS", files | {f"ImageSets/{name}.txt": text for name, text in lists.items()})
    for arguments in (
        [davis, "--field", "video=JPEGImages/480p/{}:frames"],
        [davis / "JPEGImages", "--kind", "frames"],
    ):
        commands = offered(arguments[0], tmp_path / "p", *arguments[1:], "--overwrite")
        assert sorted(key.removeprefix("480p/") for key in by_key(pasted(commands["2017/train"]))) == ["bear", "dog"]


@pytest.mark.filterwarnings("ignore:These classes have no records")
@pytest.mark.parametrize("line", ["{0}", "/JPEGImages/480p/{0}/00000.jpg /Annotations/480p/{0}/00000.png"])
def test_a_listed_folder_stands_for_its_files(tmp_path, line):
    files = {f"JPEGImages/480p/{name}/0000{n}.jpg": jpeg(n) for name in ("bear", "cows") for n in range(2)}
    files |= {"ImageSets/480p/train.txt": line.format("bear"), "ImageSets/480p/val.txt": line.format("cows")}
    images = write_files(tmp_path / "DAVIS", files) / "JPEGImages/480p"
    assert list(by_key(pasted(offered(images, tmp_path / "p", "--kind", "frames")["val"]))) == ["cows"]
    pack = built(images, tmp_path / "q", kind="images", split=["val"])
    assert sorted(by_key(pack)) == ["cows/00000.jpg", "cows/00001.jpg"]
    assert len(built(images / "bear", tmp_path / "r", kind="images")) == 2


def test_split_names_a_list_exactly(voc, tmp_path):
    write_files(voc, {"ImageSets/Main/cat_train.txt": "a  1\nb -1\n", "ImageSets/Main/fold1.txt": "c"})
    for name, keys in (("cat_train", ["a.jpg"]), ("fold1", ["c.jpg"]), ("Main/fold1", ["c.jpg"])):
        assert list(by_key(built(voc / "JPEGImages", tmp_path / "p", split=name, overwrite=True))) == keys
    assert "neither a file nor" in command("build", voc / "JPEGImages", tmp_path / "q", "--split", "x_train", status=2)


@pytest.mark.parametrize("option", ["split", "labels"])
def test_listed_files_in_split_folders_keep_their_classes(tmp_path, option):
    source = write_files(tmp_path / "src", ["train/a/1.jpg", "train/b/2.jpg", "val/a/3.jpg"])
    write_files(tmp_path, {"list.txt": "train/b/2.jpg\nval/a/3.jpg\n", "labels.txt": "train/b/2.jpg 1\n"})
    pack = built(source, tmp_path / "p", shuffle=False, **{"split": "all", option: tmp_path / "list.txt"})
    assert (pack.classes, pack.column("label").tolist()) == (["a", "b"], [1, 0])
    assert "has labels" in command("build", source, tmp_path / "q", "--split", tmp_path / "labels.txt", status=1)


def test_a_list_after_split_is_never_passed_over(voc, tmp_path):
    split = ["--split", voc / "ImageSets/Main/train.txt"]
    write_files(voc, {"labels.csv": "path,label\na.jpg,x\nc.jpg,y\n"})
    assert "Leave it out" in command("build", voc, tmp_path / "p", "--labels", voc / "labels.csv", *split, status=2)


def test_a_split_of_voc_numbers_the_classes_of_all(voc, tmp_path):
    pack = built(voc / "JPEGImages", tmp_path / "p", labels=voc / "Annotations", split=voc / "ImageSets/Main/train.txt")
    assert pack.classes == ["caf\xe9", "dog", "person"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (voc_file([("a", 0, [9, 1, 3, 4])]), "ends before it starts"),
        (voc_file([("a", 0, [1, 1, 3, 4])], width=112), "drawn for 112x40"),
        (voc_file([])[:-5], "c.xml is not valid"),
        ("<annotations/>", "starts with <annotations>"),
    ],
)
def test_voc_that_is_wrong_gets_a_message(voc, tmp_path, text, message):
    write_files(voc, {"Annotations/c.xml": text})
    assert message in command("build", voc / "JPEGImages", tmp_path / "p", "--labels", voc / "Annotations", status=1)


def test_splits_in_folders_and_in_image_sets(voc, tmp_path):
    assert sorted(by_key(built(voc / "JPEGImages", tmp_path / "p", labels=voc / "Annotations", split="train"))) == [
        "a.jpg",
        "b.jpg",
    ]
    files = {"train/a.xml": voc_file([("ant", 0, [1, 1, 3, 3])]), "valid/a.xml": voc_file([("dog", 0, [1, 1, 3, 3])])}
    root = write_files(tmp_path / "set", files | {"train/a.jpg": jpeg(0), "valid/a.jpg": jpeg(0)})
    assert built(root, tmp_path / "q", labels=root, split="valid")[0]["box_label"].tolist() == [1]


@pytest.mark.parametrize(
    ("xml", "message"),
    [(voc_file([("Person", 0, [3, 3, 9, 9])]), "may be one class"), ("<annotation><obj", "c.xml is not valid")],
)
def test_no_file_of_another_split_shifts_the_classes_unnoticed(voc, tmp_path, xml, message):
    write_files(voc, {"Annotations/c.xml": xml})
    arguments = "build", voc / "JPEGImages", tmp_path / "p", "--labels", voc / "Annotations", "--split", "train"
    assert message in command(*arguments, status=1)
    command(*arguments, "--classes", write_files(tmp_path, {"c.txt": "person\ncaf\xe9".encode()}) / "c.txt")


@pytest.mark.posix
def test_a_broken_link_is_no_image_without_objects(tmp_path):
    root = dataset(tmp_path / "d", LINES["box"])
    (root / "labels/train/empty.txt").symlink_to("gone.txt")
    assert "empty.txt" in command("build", root / "data.yaml", tmp_path / "p", "--split", "train", status=1)
    assert len(built(root / "data.yaml", tmp_path / "p", split="train", skip_bad=True)) == 1
