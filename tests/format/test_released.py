"""What version 1.0 gave and stored is still given and opened. The golden files are never written again."""

import json
import shutil
from itertools import islice

import numpy as np
import pytest
from helpers import distance, jpeg, write_files
from released import GOLDEN, orders

import packfmt
from packfmt.order.plan import Order
from packfmt.order.stages import Variant

pytestmark = pytest.mark.filterwarnings("ignore::packfmt.PackWarning")


def golden(name):
    return json.loads((GOLDEN / f"{name}.json").read_text())


ORDERS, CASES = golden("orders"), orders.LOADER_CASES | orders.SAMPLER_CASES
CORRECTED = [name for name, case in CASES.items() if case.is_corrected]


def case_of(name):
    if CASES[name].sampler:
        pytest.importorskip("torch")
    return CASES[name]


@pytest.fixture
def old_order(monkeypatch):
    """Every epoch has version 1, so that the crops and pixels which 1.0 gave can be compared whole."""
    monkeypatch.setattr(Order, "variant", property(lambda _: Variant(), lambda *_: None), raising=False)


@pytest.mark.parametrize("name", [name for name in CORRECTED if name.startswith("boxes")])
def test_boxes_are_those_of_version_1(name, old_order):
    assert CASES[name].epochs() == ORDERS[name]["epochs"]


@pytest.mark.parametrize("name", CASES)
def test_orders_boxes_clips_and_saved_states(name, short_videos_start_at_0):
    case = case_of(name)
    expected = json.loads((GOLDEN.parent / "orders-2.json").read_text())[name] if case.is_corrected else ORDERS[name]
    assert case.epochs() == expected["epochs"]
    assert case.resumed(expected["state"]) == expected["resumed"]
    assert json.loads(json.dumps(case.state())) == expected["state"]


@pytest.mark.parametrize("name", CORRECTED)
def test_a_state_of_version_1_finishes_its_epoch_in_the_old_order(name):
    assert case_of(name).resumed(ORDERS[name]["state"]) == ORDERS[name]["resumed"]


@pytest.mark.parametrize("name", ["joined, 100KiB", "appended, 800KiB", "WindowSampler, weights"])
def test_that_epoch_can_be_saved_again_and_the_next_has_the_new_order(name):
    first, whole, again, fresh = (case_of(name).readers() for _ in range(4))
    for reader in (first[0], whole[0]):
        reader.load_state_dict(ORDERS[name]["state"])
    head = [orders.plain(batch) for batch in islice(first[0], 3)]
    again[0].load_state_dict(first[0].state_dict())
    assert first[0].state_dict()["packfmt_state"] == 1
    assert head + list(map(orders.plain, again[0])) == list(map(orders.plain, whole[0]))
    fresh[0].set_epoch(4)
    assert again[0].state_dict() == fresh[0].state_dict()
    assert orders.delivered(again) == orders.delivered(fresh)


def test_splits():
    assert orders.splits() == ORDERS["splits"]


def test_the_order_of_a_bare_file(tmp_path):
    pytest.importorskip("torch")
    assert orders.bare_file_orders(tmp_path) == ORDERS["bare files"]


def test_mixing_puts_records_where_it_did(tmp_path):
    positions = orders.stored("mixed").column("position")
    with packfmt.Writer(tmp_path / "p", {"n": int}, shuffle=True) as writer:
        writer.write_batch({"n": range(len(positions))})
    assert packfmt.open(tmp_path / "p").column("n").tolist() == positions.tolist()


def test_images_are_within_a_grey_level(old_order):
    found = orders.pixels()
    with np.load(GOLDEN / "pixels.npz") as expected:
        assert sorted(found) == sorted(expected)
        for name, pixels in found.items():
            assert distance(pixels, expected[name]) < 1, name


@pytest.mark.parametrize("name", ["mixed", "sorted", "appended", "photos", "videos"])
def test_stored_packs_are_sound_and_open_whole(name):
    pack = orders.stored(name)
    assert (packfmt.verify(pack.path).ok, len(list(pack))) == (True, len(pack))


def test_a_stored_pack_can_be_appended_to(tmp_path):
    path, old = shutil.copytree(GOLDEN / "photos.pack", tmp_path / "p"), orders.stored("photos")
    pack = packfmt.open(packfmt.build(write_files(tmp_path / "more", ["a/x.jpg", "b/y.jpg"]), path, append=True))
    assert [pack.raw(n) for n in range(len(old))] == [old.raw(n) for n in range(len(old))]
    assert (pack.raw(pack.find("b/y.jpg"))["image"], packfmt.verify(path).ok) == (jpeg(1), True)
