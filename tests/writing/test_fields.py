"""Adding, replacing and dropping fields, and how all else reads and carries the result."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import spec_reader
from helpers import (
    built,
    class_folders,
    command,
    files_in,
    flip_bit,
    grey_frame,
    indices_of,
    jpeg,
    levels,
    number_pack,
    pack_of,
    synthetic_image,
    write_files,
)

import packfmt
from packfmt import Array, Boxes, Image, Mask, PackError, UsageError, Video
from packfmt.format.manifest import Manifest
from packfmt.order import costs

GOLDEN = Path(__file__).parents[1] / "golden/column-groups.pack"
CROP = packfmt.RandomResizedCrop(16, flip=True)


@pytest.fixture
def path(photo_pack, tmp_path):
    return shutil.copytree(photo_pack.path, tmp_path / "p")


@pytest.fixture
def changed(path):
    """Four column groups, of which the first has an old label."""
    numbers = np.arange(60)
    packfmt.add_fields(path, {"score": numbers / 2, "caption": [None if n == 7 else f"no. {n}" for n in numbers]})
    packfmt.add_fields(path, {"latent": np.float32(numbers[:, None] + np.zeros(300))})
    packfmt.add_fields(
        path, {"label": numbers % 2, "small": [jpeg(n, 8, 8) for n in numbers]}, schema={"small": Image()}, replace=True
    )
    return path


def assert_added(records, numbers):
    """Of `changed`."""
    assert len(records) == len(numbers) > 0
    for at, n in enumerate(numbers):
        record = records.raw(at)
        assert (record["score"], record["label"], record["small"]) == (n / 2, n % 2, jpeg(n, 8, 8))
        assert (record["caption"], set(record["latent"])) == (None if n == 7 else f"no. {n}", {n})


def shards_in(path):
    return {name: data for name, data in files_in(path).items() if name.startswith("shard")}


def shard_of(path, field):
    (shard,) = packfmt.open(path).selection.packs[0].group_of[field].contents.shards
    return path / shard.name


def test_only_the_new_bytes_are_written(photo_pack, changed):
    pack = packfmt.open(changed)
    assert list(pack.schema) == ["image", "label", "key", "score", "caption", "latent", "small"]
    assert shards_in(photo_pack.path).items() <= shards_in(changed).items()
    assert_added(pack, range(60))
    assert [pack.raw(n)["image"] for n in range(60)] == [photo_pack.raw(n)["image"] for n in range(60)]
    assert (pack.classes, pack.find(photo_pack[5]["key"])) == (photo_pack.classes, 5)
    assert np.array_equal(pack.column("position"), photo_pack.column("position"))
    assert packfmt.verify(changed).ok
    for n, record in enumerate(spec_reader.read_pack(changed)):
        assert (list(record), record["label"], record["score"]) == (list(pack.schema), n % 2, n / 2)


def test_a_column_of_floats_takes_its_own_size(tmp_path):
    number_pack(tmp_path / "p", 50_000, padding=0)
    before = files_in(tmp_path / "p")
    packfmt.add_fields(tmp_path / "p", {"score": np.random.default_rng(0).random(50_000)})
    new = {name: data for name, data in files_in(tmp_path / "p").items() if before.get(name) != data}
    assert 400_000 < sum(map(len, new.values())) < 410_000


@pytest.mark.parametrize(
    ("values", "declared"),
    [
        ([1, None, 3], int),
        ([1, 2.5, 3], float),
        (np.float32([1, 2, 3]), float),
        (np.array([True, False, True]), bool),
        (np.array(["a", "b", "c"]), str),
        ([b"a", b"", None], bytes),
        ([{"a": 1}, [2], "x"], packfmt.Json()),
        (np.ones((3, 2, 4), np.uint8), Array("uint8", (2, 4))),
        ([np.ones((n, 2), np.int16) for n in range(3)], Array("int16", (None, 2))),
        ([[1], [2, 3], []], Array("int64", (None,))),
        (np.ma.masked_equal([1, 2, 3], 2), int),
        ([PIL.Image.fromarray(synthetic_image(n)) for n in range(3)], Image()),
    ],
)
def test_a_type_follows_from_the_values(tmp_path, values, declared):
    number_pack(tmp_path / "p", 3)
    packfmt.add_fields(tmp_path / "p", {"new": values})
    pack = packfmt.open(tmp_path / "p")
    assert pack.schema["new"] == declared
    for record, value in zip(pack, values, strict=True):
        assert record["new"] is None if value is np.ma.masked else np.array_equal(record["new"], value)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ({"x": [1] * 59}, {}, "59 values, and the pack has 60"),
        ({"x": 3}, {}, "no list of values"),
        ({"label": [1] * 60}, {}, "replace=True"),
        ({"label": [3] * 60}, {"replace": True}, "3 classes do not include"),
        ({"label": ["cow"] * 60}, {"replace": True}, "'cow'"),
        ({"x": [None] * 60}, {}, "do not show its type"),
        ({"x": [1] * 59 + ["a"]}, {"schema": {"x": int}}, "Record 59, field 'x'"),
        ({"x": [1] * 60}, {"schema": {"y": int}}, "no values"),
        ({"index": [1] * 60}, {}, "reserved"),
        ({"x": [1] * 60}, {"quality": 90}, "quality"),
    ],
)
def test_a_refusal_leaves_the_pack_as_it_was(path, values, options, message):
    before = files_in(path)
    with pytest.raises(UsageError, match=message):
        packfmt.add_fields(path, values, **options)
    assert (files_in(path), (path / ".partial").exists()) == (before, False)


def test_values_follow_the_order_of_a_subset(path):
    order = np.random.default_rng(0).permutation(60)
    packfmt.add_fields(packfmt.open(path).subset(order), {"n": order})
    assert packfmt.open(path).column("n").tolist() == list(range(60))
    with pytest.raises(UsageError, match="leaves out 50 records"):
        packfmt.add_fields(packfmt.open(path)[:10], {"m": range(10)})


def test_labels_may_be_names_and_classes_may_change(path):
    packfmt.add_fields(path, {"label": np.array(["eel", "cat"] * 30)}, replace=True)
    assert packfmt.open(path).column("label").tolist() == [2, 0] * 30
    packfmt.add_fields(path, {"label": ["wet", "dry"] * 30}, replace=True, classes=["dry", "wet"])
    assert packfmt.open(path).info()["class_counts"] == {"dry": 30, "wet": 30}
    assert len(shards_in(path)) == len(packfmt.open(path).selection.packs[0].contents.all_shards)
    packfmt.drop_fields(path, "label")
    assert packfmt.open(path).classes is None


def test_dropping_what_was_added_gives_the_pack_back(photo_pack, path):
    packfmt.add_fields(path, {"a": range(60), "b": range(60)})
    packfmt.drop_fields(path, ["a"])
    assert list(packfmt.open(path)[3]) == ["image", "label", "key", "b"]
    packfmt.drop_fields(path, ["b"])
    assert files_in(path) == files_in(photo_pack.path)
    for names, message in ((["x"], "no field 'x'"), (["image", "label", "key"], "needs a field")):
        with pytest.raises(UsageError, match=message):
            packfmt.drop_fields(path, names)


def test_a_running_reader_keeps_what_it_opened(changed):
    pack = packfmt.open(changed)
    pickled, batches = pickle.dumps(pack), iter(packfmt.Loader(pack, 4, fields=["latent"], prefetch=0))
    first = next(batches)
    packfmt.drop_fields(changed, ["latent", "small", "label"])
    packfmt.add_fields(changed, {"score": [0] * 60}, replace=True)
    assert all((batch["latent"] == batch["index"][:, None]).all() for batch in (first, *batches))
    assert_added(pickle.loads(pickled), range(60))
    assert "latent" not in packfmt.open(changed).schema


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"repeats": 2}, {"weights": [99] + [1] * 59}])
def test_a_loader_joins_the_groups_and_keeps_its_order(photo_pack, changed, each_path, options):
    options = {"crop": CROP, "window": "1MiB", **options}
    for old, new in zip(
        packfmt.Loader(photo_pack, 8, **options), list(packfmt.Loader(changed, 8, **options)), strict=True
    ):
        numbers = old["index"]
        assert all(np.array_equal(old[name], new[name]) for name in ("index", "image", "key"))
        assert (new["score"].tolist(), new["label"].tolist()) == ((numbers / 2).tolist(), (numbers % 2).tolist())
        assert (new["latent"] == numbers[:, None]).all()
        assert (new["small"].shape[0], new["caption"][0]) == (
            len(numbers),
            packfmt.open(changed)[numbers[0]]["caption"],
        )


def test_a_loader_of_an_added_field_reads_nothing_else(changed):
    for shard in packfmt.open(changed).selection.packs[0].first.contents.shards:
        (changed / shard.name).unlink()
    loader = packfmt.Loader(changed, 8, fields=["latent"])
    assert sorted(value for batch in loader for value in batch["latent"][:, 0]) == list(range(60))


@pytest.mark.parametrize("fields", [None, ["n"], ["n", "heavy"], ["heavy"]])
@pytest.mark.filterwarnings("ignore:The window of")
def test_a_state_from_before_a_change_resumes(tmp_path, monkeypatch, fields):
    monkeypatch.setattr(costs, "_TOLERATED_COST", 1000)
    old = packfmt.Loader(number_pack(tmp_path / "p", 500), 10, window="32KiB")
    epochs = [indices_of(old) for _ in range(2)]
    old.set_epoch(0)
    next(iter(old))
    packfmt.add_fields(tmp_path / "p", {"heavy": np.zeros((500, 4000), np.uint8)})
    new = packfmt.Loader(tmp_path / "p", 10, window="32KiB", fields=fields)
    new.load_state_dict(json.loads(json.dumps(old.state_dict())))
    assert indices_of(new) == epochs[0][10:]
    following = indices_of(new)
    assert (sorted(following), following == epochs[1]) == (list(range(500)), fields == ["n"])


@pytest.mark.parametrize(("padding", "width", "fields"), [(0, 4000, None), (4000, 100, ["new"])])
@pytest.mark.filterwarnings("ignore:The window of")
def test_the_window_follows_the_size_of_what_is_read(tmp_path, monkeypatch, padding, width, fields):
    monkeypatch.setattr(costs, "_TOLERATED_COST", 1000)
    number_pack(tmp_path / "p", 2000, padding=padding)
    packfmt.add_fields(tmp_path / "p", {"new": np.zeros((2000, width), np.uint8)})
    first, second = (packfmt.Loader(tmp_path / "p", 10, window="128KiB", fields=fields) for _ in range(2))
    assert width <= first._order.total_cost / 2000 <= 1.5 * width
    batches = iter(first)
    next(batches)
    state, rest = first.state_dict(), indices_of(batches)
    packfmt.add_fields(tmp_path / "p", {"more": np.zeros((2000, 9000), np.uint8)})
    for loader in (second, packfmt.Loader(tmp_path / "p", 10, window="128KiB")):
        loader.load_state_dict(state)
        assert indices_of(loader) == rest


def square(top, left):
    mask = np.zeros((40, 56), np.uint8)
    mask[top : top + 20, left : left + 20] = 1
    return mask


def test_added_annotations_follow_the_crop_as_written_ones_do(tmp_path):
    images = [jpeg(n) for n in range(4)]
    schema = {
        "mask": Mask(codec="tiles"),
        "boxes": Boxes(companions=["kind", "objects"]),
        "kind": Array("int64", (None,)),
        "objects": packfmt.InstanceMasks(),
    }
    values = {
        "mask": [square(n, 9) for n in range(4)],
        "boxes": [[[9, n, 29, n + 20]] for n in range(4)],
        "kind": [[n] for n in range(4)],
        "objects": [[[[9, n, 29, n, 29, n + 20]]] for n in range(4)],
    }
    with packfmt.Writer(tmp_path / "whole", {"image": Image(), **schema}) as writer:
        writer.write_batch({"image": images, **values})
    pack_of(tmp_path / "p", {"image": Image()}, *({"image": image} for image in images))
    packfmt.add_fields(tmp_path / "p", values, schema=schema)
    (expected,), (batch,) = (packfmt.Loader(tmp_path / name, 4, crop=CROP, shuffle=False) for name in ("whole", "p"))
    np.testing.assert_equal(batch, expected)
    with pytest.raises(UsageError, match="must have a row for each"):
        packfmt.add_fields(tmp_path / "p", {"kind": [[1, 2]] * 4}, replace=True)
    with pytest.raises(UsageError, match="would differ in its height"):
        packfmt.add_fields(tmp_path / "p", {"image": [jpeg(0, 20, 56)] * 4}, replace=True)
    with pytest.raises(UsageError, match="must lie on 'image'"):
        packfmt.drop_fields(tmp_path / "p", ["image"])
    packfmt.add_fields(tmp_path / "p", {"kind": [[5]] * 4}, replace=True)
    packfmt.drop_fields(tmp_path / "p", ["objects"])
    pack = packfmt.open(tmp_path / "p")
    assert (pack.schema["boxes"], pack[1]["kind"].tolist()) == (Boxes(companions=["kind"]), [5])


def test_coordinates_on_resized_images_must_say_which_size_they_are_for(tmp_path):
    packfmt.build(write_files(tmp_path / "src", ["a.jpg"]), path := tmp_path / "p", max_side=28)
    values, schema = {"boxes": [[[0, 0, 20, 10]]]}, {"boxes": Boxes()}
    with pytest.raises(UsageError, match="nothing tells which size"):
        packfmt.add_fields(path, values, schema=schema)
    for coordinates, expected in (("pack", [0, 0, 20, 10]), ("source", [0, 0, 10, 5])):
        packfmt.add_fields(path, values, schema=schema, coordinates=coordinates, replace=True)
        assert packfmt.open(path)[0]["boxes"].tolist() == [expected]


@pytest.mark.parametrize("clip", [packfmt.Clip(2), packfmt.Clip(2, start="all")])
def test_added_values_for_each_frame_follow_the_clip(tmp_path, clip):
    counts, path = (3, 5, 8), tmp_path / "p"
    pack_of(path, {"video": Video()}, *({"video": [grey_frame(10 * t) for t in range(n)]} for n in counts), fps=5)
    schema = {"mask": Mask(per_frame=True), "t": Array("int64", per_frame=True), "side": Video(codec="h264")}
    values = {
        "mask": [np.arange(n)[:, None, None] + np.zeros((32, 48), int) for n in counts],
        "t": [np.arange(n) for n in counts],
        "side": [[grey_frame(10 * t) for t in range(n)] for n in counts],
    }
    packfmt.add_fields(path, values, schema=schema, fps=5)
    packfmt.add_fields(path, {"n": counts})
    for batch in packfmt.Loader(path, 1, clip=clip):
        frames = batch["frame_index"][0].tolist()
        assert levels(batch["video"][0]) == levels(batch["side"][0]) == batch["t"][0].tolist() == frames
        assert (batch["mask"][0, :, 0, 0].tolist(), batch["n"][0]) == (frames, counts[batch["index"][0]])
    with pytest.raises(UsageError, match="it has 2 frames, and the video has 3"):
        packfmt.add_fields(path, {"t": [[1, 2]] * 3}, replace=True)
    with pytest.raises(UsageError, match="would differ in its frames"):
        packfmt.add_fields(path, {"video": [[grey_frame(0)] * 3] * 3}, replace=True)


def test_added_fields_are_mapped(changed):
    pack = packfmt.open(changed)
    latents = pack.mmap("latent")
    assert (type(latents), latents[:, 9].tolist(), pack.mmap("label")[3]) == (np.ndarray, list(range(60)), 1)


@pytest.mark.parametrize("spread", [False, pytest.param(True, marks=pytest.mark.posix)])
def test_a_copy_has_all_the_files(changed, tmp_path, spread):
    packfmt.copy(changed, tmp_path / "copy", spread=[tmp_path / "far"] * spread)
    assert files_in(tmp_path / "copy") == files_in(changed)


def test_a_store_serves_the_groups(changed, store, tmp_path):
    packfmt.copy(changed, url := store.s3("changed.pack"))
    assert_added(packfmt.open(url)[:9], range(9))
    assert packfmt.verify(url).ok
    assert all((batch["score"] == batch["index"] / 2).all() for batch in packfmt.Loader(url, 16, crop=CROP))
    with pytest.raises(UsageError, match="Change a local copy"):
        packfmt.drop_fields(url, ["score"])


def test_a_cache_dir_outlasts_a_change(path, tmp_path):
    list(packfmt.Loader(path, 8, decode=False, cache_dir=tmp_path / "cache"))
    packfmt.add_fields(path, {"x": np.zeros((60, 100), np.uint8)})
    for from_the_pack in (True, False):
        loader = packfmt.Loader(path, 8, decode=False, cache_dir=tmp_path / "cache")
        assert len(indices_of(loader)) == 60
        stats = loader.stats()
        assert 0 <= stats.bytes_read - stats.bytes_from_cache_dir <= 8000 * from_the_pack


def test_merge_folds_the_groups_and_leaves_out_what_was_dropped(changed, tmp_path):
    packfmt.drop_fields(changed, ["key"])
    folded = packfmt.open(packfmt.merge(changed, tmp_path / "one", shuffle=False))
    assert_added(folded, range(60))
    assert folded.selection.packs[0].contents.required_features == ()
    assert [b"cat/" in b"".join(files_in(one).values()) for one in (changed, tmp_path / "one")] == [True, False]


@pytest.mark.parametrize("shuffle", [False, None])
def test_merge_saves_subsets_and_concatenations(changed, tmp_path, shuffle):
    pack, other = packfmt.open(changed), packfmt.open(packfmt.merge(changed, tmp_path / "other", shuffle=False))
    parts = [pack.subset([9, 7, 7, 50]), packfmt.concat([other[:3], pack[58:]]), pack.subset([])]
    saved = packfmt.open(packfmt.merge(parts, tmp_path / "saved", shuffle=shuffle, memory="64KiB"))
    numbers, expected = (2 * saved.column("score")).astype(int).tolist(), [9, 7, 7, 50, 0, 1, 2, 58, 59]
    assert (sorted(numbers), numbers == expected) == (sorted(expected), shuffle is False)
    assert_added(saved, numbers)
    assert [saved.raw(at)["image"] for at in range(9)] == [pack.raw(n)["image"] for n in numbers]
    assert (saved.classes, sorted(saved.column("position"))) == (pack.classes, list(range(9)))


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_append_reaches_every_group(changed, shuffle):
    pack = packfmt.open(changed)
    with packfmt.Writer(changed, pack.schema, append=True, shuffle=shuffle) as writer:
        for n in range(9):
            writer.write(pack.raw(n))
    longer = packfmt.open(changed)
    assert_added(longer, [*range(60), *(longer.column("position")[60:] - 60)])
    assert (packfmt.verify(changed).ok, len(longer), longer.info()["mixed"]) == (True, 69, shuffle)
    assert "label" not in longer.selection.nullable


@pytest.mark.filterwarnings("ignore:All records lie")
def test_an_append_says_what_it_lacks(path, tmp_path):
    more = write_files(tmp_path / "more", ["cat/new.jpg"])
    packfmt.add_fields(path, {"label": [1] * 60}, replace=True)
    assert built(more, path, append=True).column("label").tolist() == [1] * 60 + [0]
    packfmt.add_fields(path, {"x": range(61)})
    more = write_files(tmp_path / "further", ["cat/newer.jpg"])
    assert "lacks 'x'" in command("build", more, path, "--append", status=1)
    packfmt.drop_fields(path, ["x", "image"])
    with pytest.raises(PackError, match="still holds the old values of 'image'"):
        packfmt.Writer(path, {"label": int, "key": str}, append=True)


def test_extract_and_info_show_the_present_fields(changed, tmp_path):
    packfmt.extract(changed, tmp_path / "out")
    rows = list(map(json.loads, (tmp_path / "out/records.jsonl").read_text().splitlines()))
    assert [row["score"] for row in rows] == [n / 2 for n in range(60)]
    assert (tmp_path / "out" / rows[4]["small"]).read_bytes() == jpeg(4, 8, 8)
    assert np.load(tmp_path / "out/latent.npy")[:, 0].tolist() == list(range(60))
    assert "holds the old label until a merge" in command("info", changed)
    assert packfmt.open(changed).info()["bytes"] == sum(map(len, shards_in(changed).values()))


def test_damage_in_any_group_costs_its_records_alone(photo_pack, changed, tmp_path):
    for field, data in (("small", jpeg(20, 8, 8)), ("latent", np.full(300, 59, np.float32).tobytes())):
        shard = shard_of(changed, field)
        flip_bit(shard, shard.read_bytes().index(data) + len(data) - 9)
    with pytest.raises(
        packfmt.CorruptError, match=f"{shard_of(changed, 'small').name}.*record 20 .*{photo_pack[20]['key']}"
    ):
        packfmt.open(changed)[20]
    lost = [20, *range(55, 60)]  # the latents' last group of rows
    for findings in (packfmt.verify(changed), packfmt.repair(changed, tmp_path / "mended")):
        found = [(loss["record"], loss["key"], loss["position"]) for loss in findings.damaged_records]
        assert found == [(n, photo_pack[n]["key"], photo_pack.column("position")[n]) for n in lost]
    assert_added(packfmt.open(tmp_path / "mended"), sorted(set(range(60)) - set(lost)))


def test_damage_in_a_dropped_field_costs_no_record(changed, tmp_path):
    packfmt.drop_fields(changed, ["small"])
    flip_bit(shard_of(changed, "label"), 200)
    findings = packfmt.repair(changed, tmp_path / "mended")
    assert (findings.damaged_records, len(findings.damaged_files), len(packfmt.open(tmp_path / "mended"))) == (
        [],
        1,
        60,
    )


@pytest.mark.parametrize("lost", range(6))
def test_any_one_index_or_the_manifest_may_be_lost(changed, tmp_path, lost):
    [changed / "manifest.json", *sorted(changed.glob("index-*"))][lost].unlink()
    findings = packfmt.repair(changed, tmp_path / "mended")
    assert (len(findings.damaged_files), findings.damaged_records) == (1, [])
    assert_added(packfmt.open(tmp_path / "mended"), range(60))


def test_old_values_never_come_back_in_silence(changed):
    (changed / packfmt.open(changed).selection.packs[0].manifest.index_name).unlink()
    (changed / "manifest.json").unlink()
    with pytest.raises(packfmt.CorruptError, match="more than one build or change"):
        packfmt.verify(changed)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda document: document["column_groups"][1]["used"].append("label"),
        lambda document: document["column_groups"].pop(),
        lambda document: document["column_groups"][1]["shards"].clear(),
        lambda document: document["fields"][3].update(type="int"),
        lambda document: document.update(nullable=[]),
    ],
)
def test_groups_that_contradict_their_manifest_are_damage(changed, monkeypatch, spoil):
    manifest = packfmt.open(changed).selection.packs[0].manifest
    document = manifest.contents.to_json()
    spoil(document)
    with monkeypatch.context() as patch:
        patch.setattr(type(manifest.contents), "to_json", lambda self: document)
        (changed / "manifest.json").write_bytes(Manifest.to_bytes(manifest))
    with pytest.raises(packfmt.CorruptError):
        packfmt.open(changed)


@pytest.mark.posix
def test_new_files_are_as_private_as_the_pack(path):
    for file in path.iterdir():
        file.chmod(0o600)
    packfmt.add_fields(path, {"x": range(60)})
    assert {file.stat().st_mode & 0o077 for file in path.iterdir()} == {0}


def test_the_command_matches_rows_by_key(photo_pack, path, tmp_path):
    keys = photo_pack.column("key").tolist()
    rows = [f"{key};{n},5;{'' if n == 3 else 'eel'}\n" for n, key in enumerate(keys)][::-1]
    table = tmp_path / "t.csv"

    def add(lines, *flags, status=0):
        table.write_text("file;score;label\n" + "".join(lines))
        return command("fields", "add", path, table, *flags, status=status)

    assert "--replace" in add(rows, status=2)
    assert f"no row for 1 record: '{keys[-1]}'" in add(rows[1:], "--replace", status=1)
    assert "line 62: no record has the key 'x.jpg'" in add([*rows, "x.jpg;1,5;cat\n"], "--replace", status=1)
    assert "has had a row already" in add([*rows, rows[0]], "--replace", status=1)
    assert files_in(path) == files_in(photo_pack.path)
    add(rows, "--replace")
    pack = packfmt.open(path)
    assert pack.column("score").tolist() == [n + 0.5 for n in range(60)]
    assert (pack.column("label")[2:5].tolist(), pack.classes) == ([2, None, 2], photo_pack.classes)
    assert "still hold the bytes of 'key'" in command("fields", "drop", path, "key", "score")
    assert list(packfmt.open(path).schema) == ["image", "label"]


@pytest.mark.parametrize("table", ["t.csv", "t.jsonl"])
def test_keys_that_look_like_numbers_stay_texts(tmp_path, table):
    pack_of(tmp_path / "p", {"key": str}, {"key": "007"}, {"key": "12"}, {"key": "007"})
    lines = '{"key": "12", "tags": ["a"]}\n{"key": "007", "tags": null}\n'
    write_files(tmp_path, {"t.csv": "key,tags\n12,a\n007,\n", "t.jsonl": lines})
    command("fields", "add", tmp_path / "p", tmp_path / table)
    assert packfmt.open(tmp_path / "p").column("tags").tolist() == (
        ["", "a", ""] if table == "t.csv" else [None, ["a"], None]
    )


def write_golden(path):
    packfmt.build(class_folders(path.with_name("src"), 4), path)
    latents = np.arange(8).reshape(4, 2) / 4
    values = {"label": [2, 2, 1, 1], "latent": latents, "gone": range(4)}
    packfmt.add_fields(path, values, schema={"latent": Array("bfloat16", (2,))}, replace=True)
    packfmt.drop_fields(path, ["gone"])


def test_the_golden_pack_opens_and_needs_its_features():
    golden = packfmt.open(GOLDEN)
    assert golden.selection.packs[0].contents.required_features == ("bfloat16", "column_groups")
    assert (list(golden.schema), golden.column("label").tolist()) == (["image", "label", "key", "latent"], [2, 2, 1, 1])
    assert (golden[3]["latent"].tolist(), packfmt.verify(GOLDEN).ok) == ([1.5, 1.75], True)


def test_classes_are_renamed_only_on_purpose(path):
    for classes, options in ((["a", "b", "c"], {}), (["a"], {"replace": True})):
        with pytest.raises(UsageError, match="would rename the 3 classes"):
            packfmt.add_fields(path, {"animal": ["a"] * 60}, classes=classes, **options)


def test_whole_floats_are_labels(path):
    with pytest.raises(UsageError, match="classes do not include"):
        packfmt.add_fields(path, {"label": np.full(60, 99.0)}, replace=True)
    packfmt.add_fields(path, {"label": np.full(60, 2.0)}, replace=True)
    assert (packfmt.open(path).schema["label"], packfmt.open(path)[0]["label"]) == (int, 2)


def test_the_command_takes_new_classes_and_no_row_numbers(path, tmp_path):
    rows = [f"{row},{key},fox" for row, key in enumerate(packfmt.open(path).column("key"))]
    write_files(tmp_path, {"t.csv": "\n".join([",path,label", *rows]), "c.txt": "cat\nfox\n"})
    command("fields", "add", path, tmp_path / "t.csv", "--replace", "--classes", tmp_path / "c.txt")
    pack = packfmt.open(path)
    assert (set(pack.schema), pack.classes, pack[0]["label"]) == ({"image", "label", "key"}, ["cat", "fox"], 1)


def test_the_loss_of_an_added_field_is_mended_by_dropping_it(path, tmp_path):
    before = set(path.glob("shard-*"))
    packfmt.add_fields(path, {"score": np.arange(60.0)})
    (set(path.glob("shard-*")) - before).pop().unlink()
    advice = f"`packfmt fields drop {path} score`"
    assert advice in command("verify", path, status=1)
    assert advice in command("repair", path, tmp_path / "r", status=1)
    command("fields", "drop", path, "score")
    assert packfmt.verify(path).ok
