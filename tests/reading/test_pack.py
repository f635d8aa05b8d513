import multiprocessing
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import built, class_folders, indices_of, number_pack, pillow_rgb

import packfmt


def test_records_equal_torchvisions(photos, photo_pack):
    reference = pytest.importorskip("torchvision").datasets.ImageFolder(photos)
    assert photo_pack.classes == reference.classes
    for number, position in enumerate(photo_pack.column("position")):
        (image, label), record = reference[position], photo_pack[number]
        assert (str(photos / record["key"]), record["label"]) == (reference.samples[position][0], label)
        assert np.array_equal(record["image"], image)
        assert photo_pack.raw(number)["image"] == (photos / record["key"]).read_bytes()
        assert (photo_pack.column("width")[number], photo_pack.column("original_height")[number]) == image.size
        assert photo_pack.find(record["key"]) == number


def test_asking_for_what_is_not_there(photo_pack):
    assert photo_pack[-1]["key"] == photo_pack[59]["key"]
    for error, call in [
        (IndexError, lambda: photo_pack[60]),
        (IndexError, lambda: photo_pack.subset([0, -61])),
        (KeyError, lambda: photo_pack.find("cow/1.jpg")),
        (KeyError, lambda: photo_pack.column("colour")),
        (ValueError, lambda: photo_pack.column("image")),
        (ValueError, lambda: photo_pack.mmap("image")),
        (ValueError, lambda: photo_pack.subset([0.5])),
    ]:
        with pytest.raises(error) as caught:
            call()
        assert isinstance(caught.value, packfmt.PackError)


def test_subsets_and_concatenations_count_in_themselves(tmp_path):
    first, second = number_pack(tmp_path / "a", 30, shuffle=False), number_pack(tmp_path / "b", 9, shuffle=False)
    pack = packfmt.concat([first.subset([7, 3, 3, 29]), second, first[:2]]).subset([14, 0, 2, 1, 5, 12, 0])
    assert pack.column("n").tolist() == [record["n"] for record in pack] == [1, 7, 3, 3, 1, 8, 7]
    assert indices_of(packfmt.Loader(pack, 3, shuffle=False)) == list(range(7))
    for batch in packfmt.Loader(pack, 3):
        assert batch["n"].tolist() == [pack[index]["n"] for index in batch["index"]]
    assert len(first.subset([])) == len(first.subset([]).column("n")) == 0
    assert first.subset(first.column("n") > 27).column("n").tolist() == [28, 29]


def test_concat_refuses_other_classes_and_fields(tmp_path, photo_pack):
    other = built(class_folders(tmp_path / "src", 4, ("dog", "eel")), tmp_path / "p")
    with pytest.raises(packfmt.PackError, match=r"0 is 'cat'.*'dog'.*--classes"):
        packfmt.concat([photo_pack, other])
    with pytest.raises(packfmt.PackError, match="has the fields"):
        packfmt.concat([photo_pack, number_pack(tmp_path / "n", 2)])


def test_split_is_stratified_seeded_and_complete(photo_pack):
    train, val = photo_pack.split(0.9)
    assert np.bincount(val.column("label")).tolist() == [2, 2, 2]
    assert sorted([*train.column("key"), *val.column("key")]) == sorted(photo_pack.column("key"))
    keys = [photo_pack.split(0.9, seed=seed)[1].column("key").tolist() for seed in (0, 1)]
    assert keys[0] == val.column("key").tolist() != keys[1]
    assert list(map(len, photo_pack.split([0.5, 0.3, 0.2], stratify=None))) == [30, 18, 12]


def test_split_keeps_groups_whole(photo_pack):
    groups = photo_pack.column("position") // 4
    first, second = (set(part.column("position") // 4) for part in photo_pack.split(0.8, group=groups))
    assert (len(first), len(second), first & second) == (12, 3, set())


@pytest.mark.parametrize("method", [pytest.param("fork", marks=pytest.mark.posix), "spawn"])
def test_a_pack_crosses_processes_and_threads(photo_pack, method):
    pack = photo_pack.subset([5, 1, 9])
    expected = [pillow_rgb(pack.raw(n)["image"]) for n in range(3)]
    assert len(pickle.dumps(pack)) < 3000
    with multiprocessing.get_context(method).Pool(1) as pool, ThreadPoolExecutor(3) as threads:
        for records in (
            pool.starmap(operator.getitem, [(pack, n) for n in range(3)]),
            threads.map(pack.read, range(3)),
        ):
            np.testing.assert_equal([record["image"] for record in records], expected)


def test_closing_a_pack_leaves_its_subsets_open(photo_pack):
    with packfmt.open(photo_pack.path) as pack:
        subset = pack[:2]
    assert subset[1]["key"] == photo_pack[1]["key"]
    with pytest.raises(packfmt.PackError, match="closed"):
        pack[0]


@pytest.mark.parametrize("options", [{}, {"shard_size": 999}, {"compress": "zstd"}])
def test_mmap_indexes_like_an_array(tmp_path, options):
    x = np.arange(1200, dtype=np.int32).reshape(100, 3, 4) // 50
    schema = {"flag": packfmt.Array("uint8", (3,)), "x": packfmt.Array("int32", (3, 4)), "label": int}
    with packfmt.Writer(tmp_path / "p", schema, **options) as writer:
        writer.write_batch({"flag": x[:, :, 0], "x": x, "label": np.arange(100)})
    pack = packfmt.open(tmp_path / "p")
    assert isinstance(pack.mmap("x"), np.ndarray) == (not options)
    for mapped, plain in ((pack.mmap("x"), x), (pack[::-1].mmap("x"), x[::-1])):
        assert (mapped.shape, mapped.dtype, len(mapped)) == (x.shape, x.dtype, 100)
        for index in (
            3,
            -1,
            np.s_[90:5:-7],
            [4, 4, 1],
            np.s_[:9, 1],
            np.s_[[1, 2], [0, 2]],
            np.s_[..., 0],
            x[:, 0, 0] > 9,
        ):
            assert np.array_equal(mapped[index], plain[index])
        with pytest.raises((ValueError, TypeError)):
            mapped[0] = 1
    assert np.array_equal(pack.mmap("label"), np.arange(100))


@pytest.mark.posix
def test_a_pack_prints_usefully(tmp_path):
    pack = built(class_folders(tmp_path / "src", 4, ("<b>cat", "dog")), tmp_path / "p")
    assert "4 records, 2 classes" in repr(pack)
    assert "&lt;b&gt;cat: 2" in pack._repr_html_()
    assert "<b>" not in pack._repr_html_()
