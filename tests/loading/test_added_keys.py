"""A key that a transform adds has one form in every batch."""

import numpy as np
import pytest
from helpers import jpeg, pack_of

import packfmt

COUNTS = [2, 2, 1, 4, 3, 3]


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    records = ({"image": jpeg(0), "boxes": [(1, 1, 9, 9)] * count, "count": count} for count in COUNTS)
    schema = {"image": packfmt.Image(), "boxes": packfmt.Boxes(), "count": int}
    return pack_of(tmp_path_factory.mktemp("added") / "p", schema, *records)


def added(pack, make, loader=packfmt.Loader, key="new", **options):
    batches = loader(
        pack, 2, shuffle=False, transform=lambda sample, _: sample | {key: make(sample["count"])}, **options
    )
    return [batch[key] for batch in batches]


def test_rows_for_each_box_are_a_list_even_where_they_could_be_stacked(pack):
    assert [type(value) for value in added(pack, np.ones)] == [list] * 3


def test_a_list_stays_a_list_and_a_stack_stays_a_stack(pack):
    assert [type(value) for value in added(pack[2:], lambda count: np.ones((5, count)))] == [list] * 2
    assert [type(value) for value in added(pack, lambda count: np.ones(count // 3))] == [list] * 3
    assert [value.shape for value in added(pack, lambda count: np.ones(5))] == [(2, 5)] * 3
    with pytest.raises(packfmt.UsageError, match="'new' was stacked in the first batch"):
        added(pack, lambda count: np.ones((5, count)))
    assert [type(value) for value in added(pack, lambda count: [np.ones((5, count))])] == [list] * 3


def test_what_has_three_channels_by_luck_is_no_image(pack):
    pytest.importorskip("torch")
    from packfmt.torch import Loader

    def masks(count):
        return np.ones((8, 9, count), np.uint8)

    for part, key in ((pack[2:], "new"), (pack[4:], "masks")):
        last = added(part, masks, Loader, key, mean=0.5)[-1][0]
        assert (last.shape, last.max()) == ((8, 9, 3), 1)
    with pytest.raises(packfmt.UsageError, match="'new' was an image"):
        added(pack[::-1], masks, Loader)
