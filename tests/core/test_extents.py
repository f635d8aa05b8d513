"""The core's checksums, copies, reads and gathering against their twins on the reference path."""

import errno
import os
import sys

import numpy as np
import pytest
from helpers import needs_core
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

import packfmt
from packfmt import core
from packfmt.core.extents import cut, failing, views
from packfmt.core.gathering import Gathering
from packfmt.storage.files import read_pieces

pytestmark = needs_core
DATA = np.random.default_rng(0).bytes(40_000)


def test_checksums_are_xxhashs_for_every_length(kernels):
    extents = [DATA[size % 7 :][:size] for size in [*range(2200), 4096, 39_000]]
    seeds = np.random.default_rng(1).integers(0, 1 << 62, len(extents)) * (np.arange(len(extents)) % 5 > 0)
    checksums = np.array(list(map(xxh3_64_intdigest, extents, seeds.tolist())), np.uint64)
    assert failing(extents, seeds, checksums) == []
    checksums[[0, 17, 2201]] ^= np.uint64(1)
    assert failing(extents, seeds, checksums) == [0, 17, 2201]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("extents") / "data").write_bytes(DATA)
    return str(path)


@given(st.lists(st.tuples(st.integers(-3000, 6000), st.integers(0, 3000)), max_size=20))
def test_pieces_may_touch_overlap_lie_apart_or_pass_the_end(file, steps):
    gaps, sizes = np.array(steps, np.int64).reshape(-1, 2).T.copy()
    offsets = (np.cumsum(gaps + sizes) - sizes).clip(0)
    expected = [DATA[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)]
    for kernels in (core.kernels, None):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(core, "kernels", kernels)
            assert cut(memoryview(DATA), offsets, sizes) == read_pieces(file, offsets, sizes) == expected


def test_more_pieces_than_one_system_call_takes(file):
    offsets = np.arange(0, 39_000, 13)
    assert read_pieces(file, offsets, np.full(len(offsets), 5)) == [DATA[at : at + 5] for at in offsets]


@pytest.mark.posix
def test_a_failed_read_raises_its_error(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    with pytest.raises(OSError, match=os.strerror(errno.EISDIR)):
        core.native.read(folder, np.array([0]), np.array([4]), None)
    os.close(folder)


@pytest.mark.parametrize(
    ("offsets", "sizes"), [([-1], [1]), ([0], [-1]), ([0, 1], [1]), (np.int32([0]), [1]), ([0], np.int32([1]))]
)
def test_pieces_that_make_no_sense_are_refused(offsets, sizes):
    with pytest.raises(ValueError, match=r"negative|wrong size"):
        cut(memoryview(DATA), np.asarray(offsets), np.asarray(sizes))


@pytest.fixture(params=["core", "plain"])
def either_path(request, monkeypatch):
    if request.param == "plain":
        monkeypatch.setattr(core, "kernels", None)


@pytest.mark.parametrize("from_the_file", [False, True])
def test_extents_go_to_their_destinations_unless_they_have_none_or_are_cut_short(either_path, file, from_the_file):
    out = np.zeros(12, np.uint8)
    first, empty, short = views(out, np.array([5, 12, 8]), np.array([2, 0, 4]))
    arguments = np.array([10, 20, 30, len(DATA) - 1]), np.array([2, 0, 3, 4]), [first, empty, None, short]
    found = read_pieces(file, *arguments) if from_the_file else cut(memoryview(DATA), *arguments)
    assert list(map(bytes, found)) == [DATA[10:12], b"", DATA[30:33], DATA[-1:]]
    assert out[:8].tobytes() == bytes(5) + DATA[10:12] + bytes(1)


@pytest.mark.parametrize(("offset", "size"), [(-1, 2), (7, 2), (1 << 62, 2), (1, -1), (1 << 62, 1 << 62)])
def test_no_view_lies_outside_its_array(offset, size):
    with pytest.raises(ValueError, match="outside"):
        views(np.zeros(8, np.uint8), np.array([offset]), np.array([size]))


def test_only_views_of_the_right_size_are_filled_and_only_by_the_core():
    (view,) = views(np.zeros(8, np.uint8), np.array([0]), np.array([3]))
    assert memoryview(view).readonly
    for into in ([view], [b"ab"], []):
        with pytest.raises(ValueError, match="wrong"):
            cut(memoryview(DATA), np.array([0]), np.array([2]), into)


@given(st.sampled_from(["u1", "f2", "i4", "f8", "c16", "O"]), st.sampled_from([(), (0,), (3,), (900,)]), st.randoms())
def test_gathering_rows_of_any_type(dtype, shape, random):
    rng = np.random.default_rng(random.getrandbits(32))
    counts = rng.integers(1, 60, rng.integers(1, 12))
    arrays = [rng.integers(1, 99, (count, *shape)).astype(dtype) for count in counts]
    rows = [(owner, place) for owner, count in enumerate(counts) for place in range(0, count, rng.integers(1, 4))]
    owners, places = rng.permutation(rows).T.copy()
    expected = np.concatenate(arrays)[(np.cumsum(counts) - counts)[owners] + places]
    for kernels in (core.kernels, None):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(core, "kernels", kernels)
            found = Gathering(owners, places).join([array.copy() for array in arrays])
        assert (found.dtype, found.shape, found.tolist()) == (expected.dtype, expected.shape, expected.tolist())


def test_gathered_objects_are_moved_and_a_part_without_the_array_gives_blanks(either_path):
    item = object()
    before = sys.getrefcount(item)
    arrays = [np.array([item, "stays"]), np.array(["other"], object)]
    gathering = Gathering(np.array([1, 0]), np.array([0, 0]))
    gathered = gathering.join(arrays)
    assert (gathered.tolist(), [array.tolist() for array in arrays]) == (["other", item], [[None, "stays"], [None]])
    assert sys.getrefcount(item) == before + 1
    assert (gathering.join([np.array([5]), None]).tolist(), gathering.join_if_any([None, None])) == ([0, 5], None)


@pytest.mark.parametrize(
    ("source", "owner", "place"),
    [(np.zeros(2), 1, 0), (np.zeros(2), -1, 0), (np.zeros(2), 0, 2), (np.zeros(2), 0, -1), (np.zeros(2, object), 0, 0)],
)
def test_no_row_is_gathered_that_does_not_exist(source, owner, place):
    with pytest.raises(ValueError, match=r"outside|wrong size or type"):
        core.native.gather((source,), np.array([owner]), np.array([place]), np.zeros(1))


def test_a_loader_has_the_core_read_and_gather_its_rows(tmp_path, monkeypatch):
    x, copied = np.random.default_rng(0).random((30_000, 3)), {"views": 0, "gather": 0, "split": 0}
    with packfmt.Writer(tmp_path / "p", {"x": packfmt.Array("float64", (3,))}, compress="none") as writer:
        writer.write_batch({"x": x})
    views, gather, split = core.native.views, core.native.gather, core.native.split

    def counted(name, size, call, *arguments):
        copied[name] += size
        return call(*arguments)

    monkeypatch.setattr(core.native, "views", lambda *a: counted("views", a[2].sum(), views, *a))
    monkeypatch.setattr(core.native, "gather", lambda *a: counted("gather", a[3].nbytes * (a[3].ndim == 2), gather, *a))
    monkeypatch.setattr(core.native, "split", lambda *a: counted("split", a[0].nbytes, split, *a))
    for batch in packfmt.Loader(tmp_path / "p", 700):
        assert np.array_equal(batch["x"], x[batch["index"]])
    assert min(copied.values()) >= x.nbytes


def test_splitting_rows_into_columns(tmp_path, either_path):
    rng = np.random.default_rng(0)
    kinds = {
        "a": ("uint8", (3,)),
        "b": ("float64", ()),
        "c": ("float32", ()),
        "d": ("int16", (2, 5)),
        "e": ("bool", ()),
    }
    columns = {name: rng.integers(0, 99, (1000, *shape)).astype(dtype) for name, (dtype, shape) in kinds.items()}
    with packfmt.Writer(tmp_path / "p", {name: packfmt.Array(*kind) for name, kind in kinds.items()}) as writer:
        writer.write_batch(columns)
    split = packfmt.open(tmp_path / "p").selection.read(np.arange(1000), list(kinds)).split_rows()
    np.testing.assert_equal(split, columns)


@pytest.mark.parametrize(("offset", "size"), [(-1, 2), (8, 2), (0, 4), (1 << 62, 2)])
def test_no_slot_is_split_from_outside_its_row(offset, size):
    with pytest.raises(ValueError, match="outside"):
        core.native.split(np.zeros((2, 15), np.uint8), np.array([offset]), (np.zeros(size),))
