"""Parquet and folders as `datasets` writes and reads them."""

import itertools
import json

import numpy as np
import PIL.Image
import pytest
from helpers import built, encoded, jpeg, offered, pasted, synthetic_image, write_files

import packfmt

hub = pytest.importorskip("datasets")
IDS = np.arange(40 * 56).reshape(40, 56).astype(np.uint8) // 100


def picture(seed):
    return {"bytes": encoded(synthetic_image(seed), "PNG"), "path": f"{seed}.png"}


def saved(path, **columns):
    """Each column is a feature and its values."""
    features = hub.Features({name: feature for name, (feature, _) in columns.items()})
    dataset = hub.Dataset.from_dict({name: values for name, (_, values) in columns.items()}, features)
    dataset.to_parquet(path)
    return dataset


IMAGES = hub.Image(), [picture(0), picture(1)]


def test_every_kind_of_column_gives_what_datasets_reads(tmp_path):
    theirs = saved(
        tmp_path / "train.parquet",
        image=IMAGES,
        edited=(hub.Image(), [picture(2), picture(3)]),
        hint=(hub.Image(), [None, picture(4)]),
        pages=([hub.Image()], [[picture(5), picture(6)], []]),
        annotation=(hub.Image(), [PIL.Image.fromarray(IDS + n) for n in range(2)]),
        grid=(hub.Array2D((2, 3), "float32"), np.arange(12.0).reshape(2, 2, 3)),
        cube=(hub.Array5D((None, 1, 2, 1, 2), "int16"), [np.full((n, 1, 2, 1, 2), n) for n in (1, 3)]),
        meta=({"kind": hub.ClassLabel(names=["ant", "bee"])}, [{"kind": 1}, {"kind": 0}]),
    )
    pack = built(tmp_path / "train.parquet", tmp_path / "p", shuffle=False)
    assert (type(pack.schema["annotation"]), type(pack.schema["edited"])) == (packfmt.Mask, packfmt.Image)
    assert (pack.classes, pack.column("label").tolist()) == (["ant", "bee"], [1, 0])
    for record, row in zip(pack, theirs, strict=True):
        for name in ("image", "edited", "annotation", "grid", "cube"):
            assert np.array_equal(record[name], row[name])
        np.testing.assert_equal(record["hint"], row["hint"] and np.asarray(row["hint"]))
        np.testing.assert_equal(record["pages"], list(map(np.asarray, row["pages"])))


@pytest.mark.parametrize("as_list", [False, True])
def test_detection_columns_are_boxes(tmp_path, as_list):
    members = {"bbox": hub.Sequence(hub.Value("float32"), length=4), "category": hub.ClassLabel(names=["ant", "bee"])}
    rows = [[{"bbox": [30, 20, 10, 5], "category": 1}, {"bbox": [0, 0, 5, 5], "category": 0}], []]
    by_member = [{name: [one[name] for one in row] for name in members} for row in rows]
    objects = ([members], rows) if as_list else (hub.Sequence(members), by_member)
    saved(tmp_path / "t.parquet", image=IMAGES, objects=objects)
    pack = built(tmp_path / "t.parquet", tmp_path / "p", shuffle=False, max_side=28)
    assert pack.schema["objects.bbox"] == packfmt.Boxes("xywh", companions=["objects.category"])
    assert (pack[0]["objects.bbox"][0].tolist(), pack[0]["objects.category"].tolist()) == ([15, 10, 5, 2.5], [1, 0])
    assert (pack.classes, pack[1]["objects.bbox"].shape) == (["ant", "bee"], (0, 4))


def test_boxes_whose_format_does_not_show_need_it(tmp_path):
    saved(tmp_path / "t.parquet", image=IMAGES, bbox=([[hub.Value("float32")]], [[[2, 2, 9, 9]], []]))
    fields = {name: pasted(one).schema["bbox"] for name, one in offered(tmp_path / "t.parquet", tmp_path / "p").items()}
    assert fields == {"xywh": packfmt.Boxes("xywh"), "xyxy": packfmt.Boxes("xyxy"), "plain numbers": packfmt.Json()}


FORMS = ["{}-00000-of-00001.parquet", "{}/0000.parquet", "my_{}.parquet"]
NAMES = ["validation", "valid", "val", "dev", "testing", "eval"]


@pytest.mark.parametrize(("name", "form"), [*itertools.product(NAMES, FORMS), ("extra", FORMS[0])])
def test_no_split_joins_train(tmp_path, name, form):
    for split, seed in (("train", 0), (name, 1)):
        (tmp_path / "src" / form.format(split)).parent.mkdir(exist_ok=True, parents=True)
        saved(tmp_path / "src" / form.format(split), image=(hub.Image(), [picture(seed)]))
    assert list(pasted(offered(tmp_path / "src", tmp_path / "p")["train"]).column("key")) == ["0.png"]
    assert list(built(tmp_path / "src", tmp_path / "q", split=name).column("key")) == ["1.png"]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_metadata_may_name_several_images(tmp_path, suffix):
    rows = [
        {"input_file_name": "0.png", "output_file_name": "1.png", "more_file_names": ["2.png", "3.png"], "text": "a"},
        {"input_file_name": "4.png", "output_file_name": "5.png", "more_file_names": ["6.png"], "text": "b"},
    ]
    src = write_files(tmp_path / "src", {f"{n}.png": picture(n)["bytes"] for n in range(7)})
    getattr(hub.Dataset.from_list(rows), "to_json" if suffix == "jsonl" else "to_parquet")(src / f"metadata.{suffix}")
    records = built(src, tmp_path / "p", shuffle=False)
    for record, first, more in zip(records, (0, 4), ([2, 3], [6]), strict=True):
        np.testing.assert_equal([record["input"], record["output"]], [synthetic_image(first + n) for n in (0, 1)])
        np.testing.assert_equal(record["more"], list(map(synthetic_image, more)))


def test_small_boxes_round_their_centres_do_not_pass_for_xywh(tmp_path):
    row = {"file_name": "a.jpg", "objects": {"bbox": [[10 + n, 20, 4, 4] for n in range(30)]}}
    source = write_files(tmp_path / "src", {"a.jpg": jpeg(0), "metadata.jsonl": json.dumps(row)})
    assert pasted(offered(source, tmp_path / "p")["cxcywh"]).schema["objects.bbox"] == packfmt.Boxes("cxcywh")


def test_metadata_with_objects_gives_boxes(tmp_path):
    row = {"file_name": "a.jpg", "objects": {"bbox": [[30, 20, 10, 5]], "categories": [3]}}
    pack = built(write_files(tmp_path / "src", {"a.jpg": jpeg(0), "metadata.jsonl": json.dumps(row)}), tmp_path / "p")
    assert pack.schema["objects.bbox"] == packfmt.Boxes("xywh", companions=["objects.categories"])
    kept = built(tmp_path / "src", tmp_path / "q", keep_as_is=["objects"], max_side=28)
    assert kept[0]["objects"] == row["objects"]


@pytest.mark.parametrize("count", [5, 500])
@pytest.mark.parametrize("fault", [{"kind": [1, 2]}, {"bbox": [[1, 2, 3]]}, {"bbox": "none"}])
def test_a_row_with_wrong_objects_is_a_bad_file_and_changes_no_field(tmp_path, fault, count):
    objects = {"bbox": [[30, 20, 10, 5]], "kind": [1]}
    rows = [{"file_name": f"{n:03}.jpg", "objects": objects | (fault if n == 1 else {})} for n in range(count)]
    files = dict.fromkeys((row["file_name"] for row in rows), jpeg(0))
    src = write_files(tmp_path / "s", files | {"metadata.jsonl": "\n".join(map(json.dumps, rows))})
    summary = packfmt.build(src, tmp_path / "p", types="objects.bbox=boxes:xywh", skip_bad=True)
    assert [entry["name"] for entry in summary.report["skipped"]] == ["001.jpg"]
    assert packfmt.open(summary).schema["objects.bbox"] == packfmt.Boxes("xywh", companions=["objects.kind"])


def test_metadata_that_is_not_read_is_named(tmp_path):
    src = write_files(tmp_path / "s", {"a.jpg": jpeg(0), "metadata.jsonl": '{"filename": "a.jpg", "x": 1}'})
    with pytest.warns(packfmt.PackWarning, match="metadata.jsonl.*file_name.*--labels"):
        packfmt.build(src, tmp_path / "p")
    write_files(src, {"metadata.jsonl": '{"file_name": "a.jpg", "x": 1\n{"file_name": "a.jpg", "x": 1}'})
    with pytest.raises(packfmt.PackError, match="line 1: it is not valid JSON"):
        packfmt.build(src, tmp_path / "q")


@pytest.mark.parametrize("odd", [None, {"bytes": jpeg(0), "path": "x.jpg"}])
def test_one_odd_cell_leaves_a_column_of_masks_as_masks(tmp_path, odd):
    masks = [odd, *[{"bytes": encoded(IDS, "PNG"), "path": "m.png"}] * 4]
    saved(tmp_path / "t.parquet", image=(hub.Image(), list(map(picture, range(5)))), annotation=(hub.Image(), masks))
    pack = built(tmp_path / "t.parquet", tmp_path / "p", skip_bad=True)
    assert (len(pack), pack.schema["annotation"]) == (4, packfmt.Mask())


def test_each_split_of_parquet_numbers_the_names_of_all(tmp_path):
    for split, names in {"train": ["a", "b"], "test": ["c", "b"]}.items():
        saved(tmp_path / f"d/{split}-00000-of-00001.parquet", image=IMAGES, label=(hub.Value("string"), names))
    saved(tmp_path / "d/extra-00000-of-00001.parquet", image=IMAGES)
    pack = built(tmp_path / "d", tmp_path / "p", split="test", shuffle=False)
    assert (pack.classes, pack.column("label").tolist()) == (list("abc"), [2, 1])


def test_configurations_are_joined_only_if_asked_and_lacking_shards_are_named(tmp_path):
    for name in ("cropped", "whole"):
        saved(tmp_path / f"d/{name}/train-00000-of-00001.parquet", image=IMAGES)
    assert [len(pasted(one)) for one in offered(tmp_path / "d", tmp_path / "p").values()] == [2, 2, 4]
    saved(tmp_path / "e/train-00001-of-00003.parquet", image=IMAGES)
    with pytest.warns(packfmt.PackWarning, match="1 of 3 shards"):
        packfmt.build(tmp_path / "e", tmp_path / "q")
