"""--field, --split and --mask-colors, and the commands that a build prints when it is in doubt."""

import io
import json
import re

import numpy as np
import PIL.Image
import pytest
from helpers import (
    built,
    by_key,
    command,
    encoded,
    jpeg,
    offered,
    pasted,
    synthetic_image,
    tar_of,
    watch_images,
    write_files,
)

import packfmt

IDS = np.arange(40 * 56).reshape(40, 56).astype(np.uint8) // 100


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.fixture(params=["folder", "archive"])
def source(request, tmp_path):
    if request.param == "folder":
        return lambda files: write_files(tmp_path / "my files", files)
    return lambda files: tar_of(tmp_path / "my files.tar", files)


def rooms():
    files = {}
    for n, key in enumerate(["a", "b.1", "up/c"]):
        files[f"rgb/{key}.jpg"] = jpeg(n)
        files[f"depth/{key}_d.png"] = encoded(np.full((40, 56), 1000 * n, np.uint16), "PNG")
        files[f"gt/{key}.png"] = encoded(IDS + n, "PNG")
        files[f"notes/{key}.txt"] = f"caf\xe9 {n}".encode()
        files[f"notes/{key}.json"] = json.dumps({"n": n}).encode()
        files[f"notes/{key}.npy"] = npy(np.arange(n + 1.0))
    return files


def test_each_template_gives_a_field(source, tmp_path):
    fields = {"image": "rgb/{}.jpg", "depth": "depth/{}_d.png", "ids": "gt/{}.png:mask", "text": "notes/{}.txt"}
    fields |= {"meta": "notes/{}.json", "row": "notes/{}.npy", "blob": "notes/{}.json:bytes"}
    pack = built(source(rooms()), tmp_path / "p", fields=fields, shuffle=False)
    assert (list(pack.column("key")), pack.classes) == (["a", "b.1", "up/c"], None)
    for n, record in enumerate(pack):
        assert pack.raw(n)["image"] == jpeg(n)
        assert (record["text"], record["meta"], record["blob"]) == (f"caf\xe9 {n}", {"n": n}, b'{"n": %d}' % n)
        assert (record["depth"].max(), record["row"].tolist()) == (1000 * n, list(range(n + 1)))
        assert np.array_equal(record["ids"], IDS + n)


def test_records_need_no_image(source, tmp_path):
    pack = built(source(rooms()), tmp_path / "p", fields={"text": "notes/{}.txt", "row": "notes/{}.npy"})
    assert {key: record["text"] for key, record in by_key(pack).items()}["up/c"] == "caf\xe9 2"


@pytest.mark.parametrize("lost", ["rgb/a.jpg", "depth/a_d.png"])
def test_a_record_that_lacks_a_file_is_bad(source, tmp_path, lost):
    src = source({name: data for name, data in rooms().items() if name != lost})
    arguments = "build", src, tmp_path / "p", "--field", "image=rgb/{}.jpg", "--field", "depth=depth/{}_d.png"
    assert f"a: it has no {lost}" in command(*arguments, status=1)
    command(*arguments, "--skip-bad")
    assert sorted(packfmt.open(tmp_path / "p").column("key")) == ["b.1", "up/c"]


def test_a_folder_of_masks_beside_frames_is_per_frame(source, tmp_path):
    files = {f"JPEGImages/{video}/{n:05d}.jpg": jpeg(n) for video in "ab" for n in range(3)}
    files |= {f"Annotations/{video}/{n:05d}.png": encoded(IDS + n, "PNG") for video in "ab" for n in range(3)}
    pack = built(source(files), tmp_path / "p", fields={"video": "JPEGImages/{}:frames", "mask": "Annotations/{}:mask"})
    assert (len(pack), pack.raw(0)["video"]) == (2, [jpeg(n) for n in range(3)])
    assert np.array_equal(pack[0]["mask"], [IDS + n for n in range(3)])


@pytest.mark.parametrize(
    ("field", "message"),
    [("image=rgb/a.jpg", "with {} for"), ("image=rgb/{}.png", "fits 'rgb/{}.png'"), ("image=rgb/{}.jpg:pic", "'pic'")],
)
def test_a_wrong_template_gets_a_message(source, tmp_path, field, message):
    with pytest.raises(packfmt.PackError, match=re.escape(message)):
        packfmt.build(source(rooms()), tmp_path / "p", fields=[field])


PICTURE, MASK, BOX = jpeg(0), encoded(IDS, "PNG"), b"0 0.5 0.5 0.25 0.25"
XML = b"<annotation><object><name>a</name><bndbox>%s</bndbox></object></annotation>" % (
    b"<xmin>0</xmin><ymin>0</ymin><xmax>9</xmax><ymax>9</ymax>"
)


@pytest.mark.parametrize(
    ("files", "results"),
    [
        ({"images/{}.jpg": PICTURE, "masks/{}.png": MASK}, [(3, "image masks"), (6, "image label")]),
        ({"images/{}.jpg": PICTURE, "labels/{}.txt": BOX}, [(3, "image boxes box_label"), (3, "image label")]),
        ({"{}.jpg": PICTURE, "{}_mask.png": MASK}, [(3, "image mask"), (6, "image")]),
        ({"{}.jpg": PICTURE, "{}.txt": BOX}, [(3, "image boxes box_label"), (3, "image txt"), (3, "image")]),
        ({"{}.jpg": PICTURE, "{}.xml": XML}, [(3, "image boxes box_label difficult"), (3, "image xml"), (3, "image")]),
    ],
)
def test_each_reading_has_a_command_that_works(tmp_path, files, results):
    src = write_files(tmp_path / "it's here", {name.format(n): files[name] for name in files for n in "abc"})
    packs = map(pasted, offered(src, tmp_path / "p", "--max-side", "99").values())
    assert [(len(pack), " ".join(name for name in pack.schema if name != "key")) for pack in packs] == results


SPLIT_LAYOUTS = {
    "shards": lambda root: [
        tar_of(root / f"{name}-000000.tar", {f"{name}{n}.jpg": jpeg(n) for n in range(count)})
        for name, count in (("train", 2), ("val", 1))
    ],
    "metadata": lambda root: write_files(
        root,
        dict.fromkeys(["train/a.jpg", "train/b.jpg", "validation/a.jpg"], PICTURE)
        | {"train/metadata.csv": "file_name,x\na.jpg,1\nb.jpg,2", "validation/metadata.csv": "file_name,x\na.jpg,3"},
    ),
    "yolo": lambda root: write_files(
        root,
        dict.fromkeys(["images/train/a.jpg", "images/train/b.jpg", "images/val/a.jpg"], PICTURE)
        | dict.fromkeys(["labels/train/a.txt", "labels/val/a.txt"], BOX)
        | {"data.yaml": "train: images/train\nval: images/val\nnames: [a]"},
    ),
}


@pytest.mark.parametrize("layout", list(SPLIT_LAYOUTS))
def test_splits_are_joined_only_if_asked(tmp_path, layout):
    SPLIT_LAYOUTS[layout](tmp_path / "src")
    commands = offered(tmp_path / ("src/data.yaml" if layout == "yolo" else "src"), tmp_path / "p")
    sizes = {reading: len(pasted(one)) for reading, one in commands.items()}
    assert sizes == {"train": 2, "val": 1, "all of them in one pack": 3}


def test_each_split_numbers_the_classes_of_all(tmp_path):
    src = write_files(tmp_path / "src", ["train/ant/1.jpg", "train/bee/1.jpg", "valid/bee/2.jpg"])
    with pytest.warns(packfmt.PackWarning, match="keep their numbers: 'ant'"):
        pack = built(src, tmp_path / "p", split="validation")
    assert (pack.classes, pack.column("label").tolist()) == (["ant", "bee"], [1])
    assert "has the splits 'train', 'val'" in command("build", src, tmp_path / "q", "--split", "test", status=2)


COLOURS = np.uint8([[0, 0, 0], [128, 0, 0], [7, 8, 9]])


@pytest.mark.parametrize(
    ("table", "ids", "classes"),
    [
        ("# label:color_rgb:parts:actions\nsky:7,8,9::\nno thing:0,0,0::\ncar:128,0,0::", [1, 2, 0], 3),
        ("r,g,b,id\n0,0,0,255\n128,0,0,300\n7,8,9,0", [255, 300, 0], 0),
        ("Id;Name;R;G;B\n255;a;0;0;0\n3.0;b;128;0;0\n0;c;7;8;9\n;;;;", [255, 3, 0], 0),
        ("#000000 4\n#800000 5\n#070809 4", [4, 5, 4], 0),
    ],
)
@pytest.mark.parametrize("as_palette", [False, True])
def test_colours_become_ids(tmp_path, table, ids, classes, as_palette):
    mask = PIL.Image.fromarray(IDS if as_palette else COLOURS[IDS])
    if as_palette:
        mask.putpalette(COLOURS.tobytes())
    mask.save(buffer := io.BytesIO(), "PNG")
    write_files(tmp_path, {"i/a.jpg": PICTURE, "m/a.png": buffer.getvalue(), "t.txt": table})
    pack = built(tmp_path / "i", tmp_path / "p", masks=tmp_path / "m", mask_colors=tmp_path / "t.txt")
    assert np.array_equal(pack[0]["mask"], np.array(ids)[IDS])
    assert len(pack.classes or ()) == classes


def test_values_become_ids_and_none_may_be_unknown(tmp_path):
    write_files(tmp_path, {"i/a.jpg": PICTURE, "m/a.png": MASK, "t.txt": "0 255\n1 7\n2 7", "few.txt": "0 1\n1 0"})
    arguments = "build", tmp_path / "i", tmp_path / "p", "--masks", tmp_path / "m", "--mask-colors"
    assert "it holds 2, which --mask-colors lacks" in command(*arguments, tmp_path / "few.txt", status=1)
    command(*arguments, tmp_path / "t.txt")
    assert np.array_equal(packfmt.open(tmp_path / "p")[0]["mask"], np.where(IDS, 7, 255))


def test_a_further_image_that_may_be_a_mask_needs_its_type(tmp_path):
    files = {"a.jpg": PICTURE, "a.right.png": encoded(synthetic_image(1), "PNG"), "a.extra.png": MASK}
    commands = offered(tar_of(tmp_path / "s.tar", files), tmp_path / "p")
    schemas = [pasted(one).schema for one in commands.values()]
    assert [(type(one["right.png"]), type(one["extra.png"])) for one in schemas] == [
        (packfmt.Image, packfmt.Image),
        (packfmt.Image, packfmt.Mask),
    ]


@pytest.mark.parametrize(
    ("folders", "split", "taken"),
    [
        (["val", "test-dev", "dev"], "val", ["val"]),
        (["val", "test-dev", "dev"], "dev", ["dev"]),
        (["val2014", "val2017"], "val2017", ["val2017"]),
        (["train2017", "val2017"], "val", ["val2017"]),
        (["Training Set", "Test Set"], "train", ["Training Set"]),
        (["Drone-DET-train", "Drone-DET-val"], "val", ["Drone-DET-val"]),
        (["trainA", "testA"], "test", ["testA"]),
        (["train", "val", "extra"], "all", ["extra", "train", "val"]),
    ],
)
def test_a_split_takes_its_own_folders_alone(tmp_path, folders, split, taken):
    src = write_files(tmp_path / "src", [f"{folder}/{kind}/1.jpg" for folder in folders for kind in ("cat", "dog")])
    assert "holds the splits" in command("build", src, tmp_path / "p", status=1)
    pack = built(src, tmp_path / "p", split=split)
    assert (sorted({key.partition("/")[0] for key in pack.column("key")}), pack.classes) == (taken, ["cat", "dog"])


def test_classes_may_have_a_splits_word_in_their_names(tmp_path):
    names = ["bullet_train", "test_tube", "train station"]
    assert built(write_files(tmp_path / "src", [f"{name}/1.jpg" for name in names]), tmp_path / "p").classes == names


def test_a_split_without_class_folders_adds_no_class(tmp_path):
    src = write_files(tmp_path / "src", ["train/n1/images/1.jpg", "train/n2/images/2.jpg", "val/images/3.jpg"])
    assert built(src, tmp_path / "p", split="train").classes == ["n1", "n2"]
    assert "none of the class folders" in command("build", src, tmp_path / "q", "--split", "val", status=1)


@pytest.mark.parametrize(
    ("image", "other"),
    [
        ("leftImg8bit/{split}/bonn/bonn_{n}_leftImg8bit.png", "gtFine/{split}/bonn/bonn_{n}_gtFine_labelIds.png"),
        ("images/{split}/{n}.png", "annotations/{split}/{n}.png"),
        ("{split}/images/{n}.png", "{split}/masks/{n}.png"),
        ("DIV2K_{split}_HR/{n}.png", "DIV2K_{split}_LR/X2/{n}x2.png"),
    ],
)
@pytest.mark.parametrize("flags", [(), ("--split", "train")])
def test_one_command_settles_both_the_split_and_the_layout(tmp_path, image, other, flags):
    colour, places = encoded(synthetic_image(0), "PNG"), [("train", 1), ("train", 10), ("val", 3)]
    files = {image.format(split=split, n=n): colour for split, n in places}
    files |= {other.format(split=split, n=n): colour if "LR" in other else MASK for split, n in places}
    first, *_ = offered(write_files(tmp_path / "src", files), tmp_path / "p", *flags).values()
    pack = pasted(first)
    assert (len(pack), len(pack.schema), isinstance(list(pack.schema.values())[1], packfmt.Mask)) == (
        2,
        3,
        "LR" not in other,
    )


@pytest.mark.parametrize(
    "options", [{"fields": {"image": "i/{}.jpg", "mask": "m/{}:mask"}}, {"masks": "m"}], ids=["field", "masks"]
)
def test_one_build_names_lacking_doubled_and_damaged_files_and_keeps_its_work(tmp_path, monkeypatch, options):
    files = {f"i/{key}.jpg": PICTURE for key in "abcd"} | {f"m/{key}.png": MASK for key in "acd"}
    monkeypatch.chdir(write_files(tmp_path, files | {"m/c.bmp": encoded(IDS, "BMP"), "i/d.jpg": PICTURE[:200]}))
    src = "." if "fields" in options else "i"
    with pytest.raises(packfmt.BadFilesError) as caught:
        packfmt.build(src, "p", **options)
    reasons = {name[0]: reason for name, reason in caught.value.files}
    assert (sorted(reasons), "it has no" in reasons["b"], "could each be" in reasons["c"]) == (list("bcd"), True, True)
    write_files(tmp_path, {"m/b.png": MASK, "i/d.jpg": PICTURE})
    (tmp_path / "m/c.bmp").unlink()
    prepared = watch_images(monkeypatch)
    assert (len(built(src, "p", **options)), prepared.count(PICTURE)) == (4, 3)


def test_a_damaged_array_beside_frames_is_a_bad_file(tmp_path):
    files = {f"f/{key}/{n}.jpg": PICTURE for key in "ab" for n in range(5)}
    src = write_files(tmp_path / "src", files | {"x/a.npy": npy(np.arange(5.0)), "x/b.npy": b"cut"})
    arguments = "build", src, tmp_path / "p", "--field", "video=f/{}:frames", "--field", "x=x/{}.npy"
    assert "b: x/b.npy" in command(*arguments, status=1)
    command(*arguments, "--skip-bad")
    assert packfmt.open(tmp_path / "p").schema["x"].per_frame


@pytest.mark.parametrize(
    ("images", "masks", "src", "options", "lacking"),
    [
        (["train/0", "test/0"], ["train/0"], "i", {"split": "test"}, None),
        (["train/0", "test/0"], ["0"], "i", {"split": "test"}, None),
        (["test/0"], ["train/0"], "i/test", {}, None),
        (["train/1", "val/0", "val/1"], ["train/1", "val/0"], "i", {"split": "val"}, "val/1.jpg"),
        (["a/0", "b/0", "b/1"], ["a/0", "a/1", "b/0"], "i", {}, "b/1.jpg"),
        (["bear/0", "bus/0"], ["bear/0"], "i", {"kind": "frames", "pattern": "bus/*"}, None),
    ],
)
def test_no_image_gets_the_mask_of_its_namesake(tmp_path, images, masks, src, options, lacking):
    write_files(tmp_path, {f"i/{key}.jpg": PICTURE for key in images} | {f"m/{key}.png": MASK for key in masks})
    with pytest.raises(packfmt.PackError, match=f"{lacking}: it has no mask" if lacking else "No mask in"):
        packfmt.build(tmp_path / src, tmp_path / "p", masks=tmp_path / "m", **options)


def test_a_split_takes_its_own_masks_from_those_of_all(tmp_path):
    write_files(tmp_path, {"i/val/0.jpg": PICTURE, "m/train/0.png": MASK, "m/val/0.png": encoded(IDS + 1, "PNG")})
    assert np.array_equal(built(tmp_path / "i/val", tmp_path / "p", masks=tmp_path / "m")[0]["mask"], IDS + 1)


@pytest.mark.parametrize(
    ("kind", "numbers"), [("mask", (0, 1, 3, 7)), ("mask", (1, 2, 3, 4)), ("frames", (0, 1, 3, 7))]
)
def test_files_for_each_frame_must_have_the_frames_numbers(tmp_path, kind, numbers):
    files = {f"f/bear/{n}.jpg": PICTURE for n in range(4)} | {f"m/bear/{n}.png": MASK for n in numbers}
    files |= {"f/bus/0.jpg": PICTURE, "m/bus/0.png": MASK}
    with pytest.raises(packfmt.BadFilesError, match=r"bear: .*'other' are numbered"):
        packfmt.build(
            write_files(tmp_path / "s", files), tmp_path / "p", fields=["v=f/{}:frames", f"other=m/{{}}:{kind}"]
        )


@pytest.mark.parametrize("odd", [0, 7])
def test_a_doubled_or_lacking_image_among_side_files_is_the_only_bad_file(source, tmp_path, odd):
    files = {f"{n}.{suffix}": data for n in range(9) for suffix, data in [("jpg", PICTURE), ("mask.png", MASK)]}
    del files["3.jpg"]
    src = source(files | {f"{odd}.png": MASK})
    summary = packfmt.build(src, tmp_path / "p", side_files=True, skip_bad=True)
    reasons = {entry["name"]: entry["reason"] for entry in summary.report["skipped"]}
    assert (summary.records, sorted(reasons)) == (7, sorted([f"{odd}.jpg", "3.mask.png"]))
    assert (list(packfmt.open(summary).schema), "no image" in reasons["3.mask.png"]) == (
        ["image", "mask.png", "key"],
        True,
    )


def test_cities_that_differ_between_splits_are_no_classes_beside_masks(tmp_path):
    keys = ["train/aachen/a", "train/bochum/b", "val/lindau/c"]
    write_files(tmp_path, {f"i/{key}.jpg": PICTURE for key in keys} | {f"m/{key}.png": MASK for key in keys})
    packs = map(pasted, offered(tmp_path / "i", tmp_path / "p", "--masks", tmp_path / "m").values())
    assert [(len(pack), list(pack.schema)) for pack in packs] == [(n, ["image", "mask", "key"]) for n in (2, 1, 3)]


@pytest.mark.parametrize("name", ["metadata.csv", "list.csv"])
def test_one_list_for_several_splits_joins_them_only_if_asked(tmp_path, name):
    keys = ["train/a.jpg", "train/b.jpg", "test/a.jpg"]
    src = write_files(
        write_files(tmp_path / "s", keys), {name: "file_name,label\n" + "".join(f"{k},1\n" for k in keys)}
    )
    commands = offered(src, tmp_path / "p", *(["--labels", src / name] if name == "list.csv" else []))
    assert [sorted(by_key(pasted(one))) for one in commands.values()] == [keys[2:], keys[:2], sorted(keys)]


@pytest.mark.parametrize(
    ("files", "sizes"),
    [
        (
            {f"D_{split}_{path}": PICTURE for split in ("train", "valid") for path in ("HR/{}.png", "LR/X2/{}x2.png")},
            [3, 6],
        ),
        ({"images/{}.jpg": PICTURE, "images/{}.mat": b"x", "masks/{}.png": MASK}, [3, 6]),
        ({"{}.jpg": PICTURE, "{}.mask.png": MASK, "{}.cls": b"1"}, [3, 3, 6]),
    ],
)
def test_further_files_spoil_no_printed_command(tmp_path, files, sizes):
    src = write_files(tmp_path / "s", {name.format(n): files[name] for name in files for n in "abc"})
    assert [len(pasted(one)) for one in offered(src, tmp_path / "p").values()] == sizes


@pytest.mark.parametrize(
    ("images", "masks", "lacking"),
    [
        (["good/0"], ["crack/0"], "No mask in"),
        (["a/rgb/0", "b/rgb/1"], ["a/seg/0", "a/seg/1"], "b/rgb/1.jpg: it has no mask"),
    ],
)
def test_folders_must_share_a_word_for_their_files_to_pair(tmp_path, images, masks, lacking):
    write_files(tmp_path, {f"i/{key}.jpg": PICTURE for key in images} | {f"m/{key}.png": MASK for key in masks})
    with pytest.raises(packfmt.PackError, match=lacking):
        packfmt.build(tmp_path / "i", tmp_path / "p", masks=tmp_path / "m")


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["train/0", "val/0"], ["training/0", "validation/0"]),
        (["train/0", "val/0"], ["train_labels/0", "val_labels/0"]),
        (["a/rgb/0", "b/rgb/0"], ["a/seg/0", "b/seg/0"]),
        (["cat/0", "dog/0"], ["cat_gt/0", "dog_gt/0"]),
        (["0", "1", "2"], ["0_mask", "1_mask", "2_mask", "2_mask_1"]),
    ],
)
def test_masks_pair_across_folders_that_share_a_word(tmp_path, images, masks):
    files = {f"m/{key}.png": encoded(IDS + n, "PNG") for n, key in enumerate(masks)}
    write_files(tmp_path, files | {f"i/{key}.jpg": PICTURE for key in images})
    pack = built(tmp_path / "i", tmp_path / "p", masks=tmp_path / "m", split="all", shuffle=False)
    assert [record["mask"].min() for record in pack] == list(range(len(images)))


@pytest.mark.parametrize(("suffix", "sound", "odd"), [("npy", npy(np.ones(2)), b""), ("seg.png", MASK, PICTURE)])
def test_a_bad_first_file_does_not_choose_its_fields_type(source, tmp_path, suffix, sound, odd):
    files = {f"{n}.jpg": PICTURE for n in range(9)} | {f"{n}.{suffix}": sound if n else odd for n in range(9)}
    summary = packfmt.build(source(files), tmp_path / "p", side_files=True, skip_bad=True)
    assert [entry["name"] for entry in summary.report["skipped"]] == ["0.jpg"]


@pytest.mark.parametrize("name", ["list.csv", "metadata.csv"])
def test_each_split_of_a_label_list_numbers_the_classes_of_all(tmp_path, name):
    rows = {"train": ["0.jpg,a", "1.jpg,b"], "val": ["2.jpg,b", "3.jpg,c"]}
    src = write_files(tmp_path / "s", [f"{split}/{row[:5]}" for split in rows for row in rows[split]])
    if name == "list.csv":
        write_files(src, {name: "\n".join(f"{split}/{row}" for split in rows for row in rows[split])})
    else:
        write_files(src, {f"{split}/{name}": "\n".join(["file_name,label", *rows[split]]) for split in rows})
    options = {"labels": src / name} if name == "list.csv" else {}
    packs = [built(src, tmp_path / split, split=split, shuffle=False, **options) for split in rows]
    assert [(pack.classes, pack.column("label").tolist()) for pack in packs] == [
        (list("abc"), [0, 1]),
        (list("abc"), [1, 2]),
    ]


def test_a_name_that_two_splits_have_labels_neither(tmp_path):
    src = write_files(write_files(tmp_path / "s", ["train/0.jpg", "val/0.jpg"]), {"l.csv": "path,label\n0.jpg,a"})
    with pytest.raises(packfmt.PackError, match=r"line 2: '0.jpg' could be .*train/0.jpg"):
        packfmt.build(src, tmp_path / "p", labels=src / "l.csv", split="val")


def test_one_list_of_labels_among_single_ones_makes_lists_of_all(tmp_path):
    rows = json.dumps([{"path": "0.jpg", "label": "b"}, {"path": "1.jpg", "label": ["a", "b"]}])
    src = write_files(write_files(tmp_path / "s", ["0.jpg", "1.jpg"]), {"l.json": rows})
    pack = built(src, tmp_path / "p", labels=src / "l.json", shuffle=False)
    assert [record["label"].tolist() for record in pack] == [[1], [0, 1]]
