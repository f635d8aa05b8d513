"""Hugging Face's layouts, written by the real `datasets` package, and datasets in Python."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import (
    built,
    by_key,
    command,
    encoded,
    files_in,
    grey_frame,
    jpeg,
    levels,
    synthetic_image,
    turned,
    video_file,
    write_files,
)

import packfmt

NAMES = ["zebra", "ant", "eel", "crane"]
SCHEMA = {"image": packfmt.Image(), "label": int}


@pytest.fixture(scope="module")
def datasets():
    return pytest.importorskip("datasets")


@pytest.fixture
def hub(datasets):
    features = {"label": datasets.ClassLabel(names=NAMES), "img": datasets.Image(), "text": datasets.Value("string")}
    files = [{"bytes": jpeg(n), "path": f"{n}.jpg"} for n in range(12)]
    columns = {"label": [n % 5 - 1 for n in range(12)], "img": files, "text": [f"t{n}" for n in range(12)]}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def write_shards(dataset, folder, split="train", count=3):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        dataset.shard(count, number).to_parquet(folder / f"{split}-{number:05}-of-{count:05}.parquet", batch_size=2)
    return folder


@pytest.mark.parametrize("source", ["", "train-*.parquet", "train-{00000..00002}-of-00003.parquet"])
def test_parquet_shards_keep_their_bytes_and_class_names(hub, tmp_path, source):
    pack = built(write_shards(hub, tmp_path / "data") / source, tmp_path / "p", shuffle=False)
    assert (pack.classes, list(pack.schema)) == (NAMES, ["image", "label", "key", "text"])
    assert [pack.raw(n) for n in range(12)] == [
        {"image": jpeg(n), "label": n % 5 - 1 if n % 5 else None, "key": f"{n}.jpg", "text": f"t{n}"} for n in range(12)
    ]


def test_parquet_takes_a_builds_options_and_builds_in_parts(hub, tmp_path):
    data, options = write_shards(hub, tmp_path / "data"), {"max_side": 20, "seed": 3}
    assert built(data, tmp_path / "one", workers=1, **options)[0]["image"].shape == (14, 20, 3)
    packfmt.merge([packfmt.build(data, tmp_path / f"{n}", part=(n, 5), **options) for n in range(5)], tmp_path / "m")
    assert files_in(tmp_path / "one") == files_in(tmp_path / "m")
    write_shards(hub, data, "test", 1)
    assert "holds the splits 'test', 'train'" in command("build", data, tmp_path / "q", status=1)
    assert len(built(data, tmp_path / "q", pattern="test-*")) == 12
    assert built(data / "test-*", tmp_path / "t", kind="table")[3]["img.bytes"] == jpeg(3)


def test_parquet_with_masks_several_labels_and_a_bad_image(datasets, tmp_path):
    ids = np.full((40, 56), 3, np.uint8)
    tags, image = datasets.Sequence(datasets.ClassLabel(names=["a", "b", "c"])), datasets.Image()
    columns = {"annotation": [encoded(ids, "PNG")] * 3, "photo": [jpeg(0), b"cut", jpeg(2)], "tags": [[2, 0], [], []]}
    dataset = datasets.Dataset.from_dict(
        columns, datasets.Features({"annotation": image, "photo": image, "tags": tags})
    )
    data = write_shards(dataset, tmp_path / "data", count=1)
    assert "00001.parquet, row 2: 'image': it is not an image" in command("build", data, tmp_path / "q", status=1)
    pack = built(data, tmp_path / "p", skip_bad=True, shuffle=False, classes=["c", "b", "a"], max_side=28)
    assert ([record["label"].tolist() for record in pack], pack.schema["annotation"]) == ([[0, 2], []], packfmt.Mask())
    assert np.array_equal(pack[1]["annotation"], ids[::2, ::2])


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.CSV": "File Name,text\ncat/0.jpg,one\ndog/1.jpg,two\n"},
        {
            f"{f}/metadata.jsonl": json.dumps({"file_name": n, "text": t})
            for f, n, t in (("cat", "0.jpg", "one"), ("dog", "1.jpg", "two"))
        },
    ],
)
def test_metadata_files_are_found(tmp_path, files):
    src = write_files(write_files(tmp_path / "src", ["cat/0.jpg", "dog/0.jpg", "dog/1.jpg"]), files)
    pack = built(src, tmp_path / "p")
    assert {key: (r["label"], r["text"]) for key, r in by_key(pack).items()} == {
        "cat/0.jpg": (0, "one"),
        "dog/1.jpg": (1, "two"),
    }
    assert pack.info()["ignored"] == {"not named by the label list": 1}
    assert len(built(src, tmp_path / "q", pattern="*.jpg")) == 3


def test_a_hugging_face_dataset_in_memory(datasets, hub, tmp_path):
    undecoded = hub.cast_column("img", datasets.Image(decode=False))
    options = {
        "schema": SCHEMA,
        "convert": lambda item: {"image": item["img"], "label": item["label"]},
        "shuffle": False,
    }
    unnamed = packfmt.build(undecoded, tmp_path / "unnamed", **options)
    assert (unnamed.classes, "give them with `classes`" in unnamed.understood["labels"]) == (None, True)
    pack = built(undecoded, tmp_path / "p", classes=NAMES, **options)
    assert (pack.classes, pack.raw(4), pack[0]["label"]) == (NAMES, {"image": jpeg(4), "label": 3}, None)
    assert np.array_equal(built(hub, tmp_path / "q", **options)[4]["image"], pack[4]["image"])


def test_a_torchvision_dataset(photos, tmp_path):
    folder = pytest.importorskip("torchvision").datasets.ImageFolder(photos)
    pack = built(folder, tmp_path / "p", schema=SCHEMA, raw="8x8", channels=1, shuffle=False)
    assert (pack.classes, pack.column("label").tolist(), pack.mmap("image").shape) == (
        folder.classes,
        folder.targets,
        (60, 8, 8, 1),
    )


def test_given_classes_renumber_a_datasets_own(tmp_path):
    torch, vision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    folder = vision.datasets.ImageFolder(write_files(tmp_path / "src", ["ant/0.jpg", "bee/0.jpg"]), loader=str)

    def names(dataset=folder, **options):
        pack = built(dataset, tmp_path / "p", schema=SCHEMA, shuffle=False, overwrite=True, **options)
        return [pack.classes[label] for label in pack.column("label")]

    assert names(classes=["cow", "bee", "ant"]) == names(torch.utils.data.Subset(folder, [0, 1])) == ["ant", "bee"]
    assert names(classes=["Ameise", "Biene"]) == ["Ameise", "Biene"]
    assert names(classes=["bee", "ant"], convert=lambda item: (item[0], folder.classes[item[1]])) == ["ant", "bee"]
    with pytest.raises(packfmt.PackError, match="do not include 'bee'"):
        names(classes=["cow", "ant"])
    with pytest.raises(packfmt.UsageError, match="let `convert` give names"):
        names(classes=["bee", "ant"], convert=tuple)


class Items:
    """Notes who takes which item, and fails at each number in `errors`."""

    def __init__(self, count=40, errors=None):
        self.count, self.errors, self.taken, self.threads = count, errors or {}, [], set()

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        self.taken.append(number)
        self.threads.add(threading.get_ident())
        if number in self.errors:
            raise self.errors[number]
        return synthetic_image(number), number


def test_items_are_taken_by_one_thread_and_converted_by_others(tmp_path):
    items, converters = Items(), set()
    options = {"schema": SCHEMA, "convert": lambda item: converters.add(threading.get_ident()) or item, "quality": 80}
    pack = built(items, tmp_path / "a", workers=3, **options)
    assert (items.threads, len(converters - items.threads) > 0) == ({threading.get_ident()}, True)
    assert (pack.column("label").tolist(), pack.raw(0)["image"][:2]) == (pack.column("position").tolist(), b"\xff\xd8")
    with ThreadPoolExecutor(2) as executor:
        packfmt.build(Items(), tmp_path / "b", executor=executor, **options)
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")


def test_a_dataset_resumes_and_names_its_bad_items(tmp_path):
    options = {"schema": SCHEMA, "memory": "64KiB", "workers": 1}
    with pytest.raises(packfmt.PackError, match="lost"):
        packfmt.build(Items(errors={33: ConnectionError("lost")}), tmp_path / "p", **options)
    with pytest.raises(packfmt.BadFilesError, match="item 35: the dataset raised KeyError: 'x'"):
        packfmt.build(Items(errors={35: KeyError("x")}), tmp_path / "p", **options)
    assert packfmt.build(items := Items(), tmp_path / "p", **options).resumed
    assert items.taken == [0, 9, 19, 29, 39, 35]
    packfmt.build(Items(), tmp_path / "direct", **options)
    assert files_in(tmp_path / "p") == files_in(tmp_path / "direct")


def test_another_dataset_does_not_resume_this_ones_work(tmp_path):
    with pytest.raises(packfmt.BadFilesError):
        packfmt.build(Items(errors={35: KeyError()}), tmp_path / "p", schema=SCHEMA)
    with pytest.warns(packfmt.PackWarning, match="starts afresh"):
        pack = built(Items(), tmp_path / "p", schema=SCHEMA, convert=lambda item: (item[0], -item[1]))
    assert sorted(-pack.column("label")) == list(range(40))


def test_videos_masks_and_boxes_follow_the_options(tmp_path):
    schema = {"video": packfmt.Video(), "label": int}
    items = [(video_file([grey_frame(10 * n) for n in range(6)]), "jump")]
    pack = built(items, tmp_path / "v", schema=schema, codec="h264", fps=5, short_side=16, classes=["run", "jump"])
    assert (levels(pack[0]["video"]), pack[0]["video"].shape[1], pack[0]["label"]) == ([0, 2, 4], 16, 1)
    schema = {"image": packfmt.Image(), "mask": packfmt.Mask(), "boxes": packfmt.Boxes()}
    items = [{"image": synthetic_image(0), "mask": np.ones((40, 56), int), "boxes": [[2, 4, 6, 8]]}]
    (record,) = built(items, tmp_path / "p", schema=schema, max_side=28)
    assert (record["image"].shape, record["mask"].shape, record["boxes"].tolist()) == (
        (20, 28, 3),
        (20, 28),
        [[1, 2, 3, 4]],
    )


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (iter([]), {"schema": SCHEMA}, "packfmt.Writer"),
        (Items(), {}, "needs its fields"),
        (Items(), {"schema": {"image": packfmt.Image()}}, "2 values for the fields 'image'"),
        ([{"a": 1, "b": 2}], {"schema": {"a": int}}, "it has 'a', 'b', and the schema has 'a'"),
        ([{"a": 1.5}], {"schema": {"a": int}}, "'a' is int, and int64 cannot hold 1.5"),
        ([1], {"schema": {"a": int}, "max_side": 9}, "--max-side does not apply"),
        (Items(), {"schema": SCHEMA, "codec": "h264"}, "--codec does not apply"),
        (Items(), {"schema": SCHEMA, "pattern": "*"}, "--pattern does not apply to a Python dataset"),
    ],
)
def test_a_dataset_that_cannot_work_is_refused_at_once(tmp_path, dataset, options, message):
    with pytest.raises(packfmt.UsageError, match=message):
        packfmt.build(dataset, tmp_path / "p", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("convert", [None, lambda record: {**record, "label": 0}])
def test_a_pack_as_the_source_keeps_its_bytes(photo_pack, h264_pack, tmp_path, convert):
    for number, pack in enumerate((photo_pack.subset([5, 2, 2]), h264_pack)):
        again = built(pack, tmp_path / str(number), schema=pack.schema, convert=convert, shuffle=False)
        name = next(iter(pack.schema))
        for at in range(len(pack)):
            stored = (one.selection.read(np.array([at]), [name]).media[name].images[0] for one in (again, pack))
            assert list(next(stored)) == list(next(stored))
    assert np.array_equal(again.column("fps"), h264_pack.column("fps"))


def test_a_pack_keeps_its_turns_and_its_original_sizes(tmp_path):
    schema = {"image": packfmt.Image(), "boxes": packfmt.Boxes()}
    items = [(encoded(synthetic_image(0, 40, side), exif=turned(6)), [[0, 0, 10, 20]]) for side in (20, 80)]
    first = built(items, tmp_path / "first", schema=schema, max_side=40, annotations="upright", shuffle=False)
    again = built(first, tmp_path / "again", shuffle=False)
    np.testing.assert_equal([list(again), again.column("original_height")], [list(first), [20, 80]])
    small = built(first, tmp_path / "small", max_side=20, shuffle=False)
    assert [small.raw(n)["image"][:2] for n in range(2)] == [b"\xff\xd8"] * 2
    assert (small[0]["image"].shape, small[0]["boxes"].tolist()) == ((10, 20, 3), [[0, 0, 5, 10]])


def test_an_image_that_convert_changes_in_place_is_stored_as_changed(photo_pack, tmp_path):
    def darkened(record):
        record["image"][:5] = 0
        return record

    assert not built(photo_pack[:2], tmp_path / "p", schema=photo_pack.schema, convert=darkened)[0]["image"][:5].any()
