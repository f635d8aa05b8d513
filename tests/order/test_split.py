"""`split` keeps together what is the same, and changes nothing where all is different."""

import pytest

import packfmt


def keyed_pack(path, keys, first=0):
    with packfmt.Writer(path, {"key": str, "label": int, "n": int}) as writer:
        for n, key in enumerate(keys, first):
            writer.write({"key": key, "label": n % 3, "n": n})
    return packfmt.open(path)


def values(parts, name):
    return [part.column(name).tolist() for part in parts]


@pytest.mark.parametrize(
    "keys",
    [[f"{-n % 7}/{n}" for n in range(30)], [None] * 30, [[None, "", f"{n}"][n % 3] for n in range(30)]],
    ids=["unique", "null", "some missing"],
)
def test_records_that_share_no_key_are_divided_as_version_1_did(tmp_path, keys):
    pack = keyed_pack(tmp_path / "p", keys)
    assert values(pack.split(0.8), "n")[1] == [5, 6, 13, 16, 18, 20]
    assert values(pack[::-1].split([0.6, 0.2, 0.2], seed=3, stratify=None), "n")[1:] == [
        [24, 19, 16, 6, 5, 3],
        [25, 18, 17, 14, 8, 1],
    ]


def test_records_with_one_key_stay_together(tmp_path):
    pack = keyed_pack(tmp_path / "p", [f"{n % 50}.jpg" for n in range(250)])
    other = keyed_pack(tmp_path / "other", [f"{n}.jpg" for n in range(50)], first=250)
    for whole in (pack, packfmt.concat([pack[:50], other])):
        parts = whole.split([0.6, 0.2, 0.2])
        assert [len(set(keys)) for keys in values(parts, "key")] == [30, 10, 10]
        assert sorted(n for part in values(parts, "n") for n in part) == whole.column("n").tolist()


def test_the_repeats_of_a_record_stay_together_without_a_key(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"n": int}) as writer:
        writer.write_batch({"n": range(40)})
    for pack in (packfmt.open(tmp_path / "p"), keyed_pack(tmp_path / "nulls", [None] * 40)):
        for whole in (pack.subset([*range(40), *range(39, 9, -1)]), packfmt.concat([pack, pack])):
            assert [len(set(part)) for part in values(whole.split(0.75), "n")] == [30, 10]


def test_group_decides_in_place_of_the_key(tmp_path):
    pack = keyed_pack(tmp_path / "p", ["same"] * 30)
    with pytest.raises(packfmt.UsageError, match=r"only 1 key.*`group`"):
        pack.split(0.8)
    assert values(pack.split(0.8, group=range(30)), "n")[1] == [5, 6, 13, 16, 18, 20]
