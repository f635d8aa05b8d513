"""A Pack pickles as its address, its digest and its indices."""

import pickle
import re
import shutil

import pytest
from helpers import number_pack

import packfmt


def test_a_pickle_names_one_function_and_holds_no_manifest(tmp_path, photo_pack):
    pack = number_pack(tmp_path / "p", 400, padding=1000, shard_size="10KB")
    other = number_pack(tmp_path / "q", 3, padding=1000)
    remote = packfmt.open(packfmt.copy(other, "memory://pickled", overwrite=True), storage_options={"name": "value"})
    for one in (pack, pack[::-50], packfmt.concat([other, pack]), packfmt.concat([pack[:2], other, pack[5:7]]), remote):
        data = pickle.dumps(one)
        assert (len(re.findall(rb"packfmt\.\w+", data)), len(data) < 800) == (1, True)
        assert list(pickle.loads(data)) == list(one)
    assert pickle.loads(pickle.dumps(photo_pack[::2])).classes == photo_pack.classes


@pytest.mark.parametrize("how", ["append", "overwrite"])
def test_a_pack_that_has_changed_gives_its_old_records_or_an_error(tmp_path, how):
    pack = number_pack(tmp_path / "p", 5)
    data, records = pickle.dumps(pack), list(pack)
    number_pack(tmp_path / "p", 7, **{how: True})
    assert list(pickle.loads(data)) == records
    pack.close()
    number_pack(tmp_path / "p", 9, **{how: True})
    with pytest.raises(packfmt.PackError, match="has changed since it was opened"):
        pickle.loads(data)
    shutil.rmtree(tmp_path / "p")
    with pytest.raises(packfmt.PackError, match="does not exist"):
        pickle.loads(data)


def test_parts_of_one_pack_share_its_index_again(tmp_path):
    first, second = pickle.loads(pickle.dumps(number_pack(tmp_path / "p", 10).split(0.5)))
    assert first.selection.packs[0] is second.selection.packs[0]
