"""Every function that takes a Pack, on subsets and on concatenations of packs that are laid out differently."""

import json

import numpy as np
import pytest
from helpers import built, jpeg, write_files

import packfmt

TABLE = {"n": int, "x": packfmt.Array("int16", (3,)), "label": int, "key": str, "note": str}


def record(n, schema):
    values = {"image": jpeg(n), "n": n, "x": [n, 1, -n], "label": n % 2, "key": f"{n}.jpg"}
    return {name: values.get(name, None if n == 13 else f"note {n}") for name in schema}


@pytest.fixture(scope="module", params=[TABLE, {"image": packfmt.Image(), **TABLE}], ids=["table", "images"])
def packs(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("selections")
    for compress, first in (("zstd", 0), ("none", 10)):
        with packfmt.Writer(root / compress, request.param, compress=compress, shard_size=300) as writer:
            for n in range(first, first + 10):
                writer.write(record(n, request.param))
    return packfmt.open(root / "zstd"), packfmt.open(root / "none")


@pytest.fixture(params=["subset", "joined", "joined the other way", "subset of joined", "empty"])
def case(request, packs):
    """A Pack, and the numbers that its records hold."""
    first, second = packs
    return {
        "subset": (second.subset([8, 3, 3]), [18, 13, 13]),
        "joined": (packfmt.concat(packs), list(range(20))),
        "joined the other way": (packfmt.concat([second, first[2:]]), [*range(10, 20), *range(2, 10)]),
        "subset of joined": (packfmt.concat(packs).subset([13, 0, 19, 5]), [13, 0, 19, 5]),
        "empty": (packfmt.concat(packs)[:0], []),
    }[request.param]


def test_reading(case):
    pack, numbers = case
    for name in TABLE:
        expected = [record(n, TABLE)[name] for n in numbers]
        np.testing.assert_equal(pack.column(name).tolist(), expected)
        np.testing.assert_equal([one[name] for one in pack], expected)
        batches = packfmt.Loader(pack, 7, fields=[name])
        found = {index: value for batch in batches for index, value in zip(batch["index"], batch[name], strict=True)}
        np.testing.assert_equal(found, dict(enumerate(expected)))
    assert (pack.mmap("n")[:].tolist(), pack.mmap("x")[:, 0].tolist()) == (numbers, numbers)
    assert [pack.find(f"{n}.jpg") for n in numbers] == list(map(numbers.index, numbers))
    assert pack.info()["records"] == sum(map(len, pack.split(0.5))) == len(numbers)


def test_torch_datasets(case):
    torch, (pack, numbers) = pytest.importorskip("torch"), case
    assert packfmt.torch.TensorDataset(pack, ["n"])[:][0].tolist() == numbers
    dataset = packfmt.torch.Dataset(pack, fields=["n"])
    batches = torch.utils.data.DataLoader(dataset, 7, sampler=packfmt.torch.WindowSampler(dataset))
    assert sorted(n for batch in batches for n in batch["n"].tolist()) == sorted(numbers)


def test_extract(case, tmp_path):
    pack, numbers = case
    packfmt.extract(pack, tmp_path)
    rows = [json.loads(line) for line in (tmp_path / "records.jsonl").read_text().splitlines()]
    assert [row["n"] for row in rows] == np.load(tmp_path / "x.npy")[:, 0].tolist() == numbers
    if "image" in pack.schema:
        assert [(tmp_path / row["image"]).read_bytes() for row in rows] == list(map(jpeg, numbers))
        assert len(list(tmp_path.glob("*.jpg"))) == len(numbers)


def test_merge_joins_packs_of_either_compression(packs, tmp_path):
    merged = packfmt.open(packfmt.merge([pack.path for pack in packs], tmp_path / "p"))
    records = sorted(map(merged.raw, range(20)), key=lambda one: one["n"])
    np.testing.assert_equal(records, [record(n, merged.schema) for n in range(20)])


def test_what_takes_a_whole_pack_refuses_a_subset(packs, tmp_path):
    subset = packs[0][:2]
    for use in (packfmt.verify, lambda pack: packfmt.copy(pack, tmp_path / "p")):
        with pytest.raises(packfmt.UsageError, match="takes a whole pack"):
            use(subset)


def test_the_classes_of_a_concatenation_are_its_longest_list(tmp_path):
    few, more = (write_files(tmp_path / name, [f"{c}/1.jpg" for c in name]) for name in ("a", "abc"))
    joined = packfmt.concat([built(few, tmp_path / "few", classes=["a"]), built(more, tmp_path / "more")])
    assert built(few, tmp_path / "p", classes=joined).classes == ["a", "b", "c"]


def test_a_pack_that_is_joined_to_itself_is_not_called_a_subset(packs):
    first, _ = packs
    assert "a subset" in repr(first[:5])
    assert "20 records, with repeats" in repr(packfmt.concat([first, first]))
