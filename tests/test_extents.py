"""The core's checksums, copies and reads against their plain twins."""

import errno
import os

import numpy as np
import pytest
from helpers import needs_core
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

from packfmt import core
from packfmt.core.extents import cut, failing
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


def test_a_failed_read_raises_its_error(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    with pytest.raises(OSError, match=os.strerror(errno.EISDIR)):
        core.native.read(folder, np.array([0]), np.array([4]))
    os.close(folder)


@pytest.mark.parametrize(
    ("offsets", "sizes"), [([-1], [1]), ([0], [-1]), ([0, 1], [1]), (np.int32([0]), [1]), ([0], np.int32([1]))]
)
def test_pieces_that_make_no_sense_are_refused(offsets, sizes):
    with pytest.raises(ValueError, match=r"negative|wrong size"):
        cut(memoryview(DATA), np.asarray(offsets), np.asarray(sizes))
