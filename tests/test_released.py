"""What version 1.0 gave and stored is still given and opened. The golden files are never written again."""

import ast
import json
import pickle
import shutil
from itertools import islice

import golden_data
import numpy as np
import pytest
from helpers import distance, jpeg, write_files
from released import GOLDEN, interface, orders

import packfmt
from packfmt.order.plan import Order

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
    monkeypatch.setattr(Order, "version", property(lambda _: 1, lambda *_: None), raising=False)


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


def test_pictures_are_within_a_grey_level(old_order):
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


def test_pickled_packs_open(monkeypatch):
    pytest.importorskip("numpy._core", reason="NumPy 2 wrote them, and NumPy reads that from 1.26.1 on")
    monkeypatch.chdir(GOLDEN)
    packs = pickle.loads((GOLDEN / "packs.pickle").read_bytes())
    records = [packs["whole"][n] for n in np.argsort(packs["whole"].column("position"))]
    np.testing.assert_equal(records, [golden_data.record(n) for n in range(golden_data.COUNT)])
    assert [packs["subset"].raw(n) for n in range(3)] == [orders.stored("photos").raw(n) for n in (5, 1, 1)]
    loader = packfmt.Loader(packs["joined"], 16, fields=["label"], window="100KiB")
    loader.load_state_dict(ORDERS["joined, 100KiB"]["state"])
    assert orders.delivered([loader]) == ORDERS["joined, 100KiB"]["resumed"][0]


def test_pickled_datasets_open(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(GOLDEN)
    datasets = pickle.loads((GOLDEN / "datasets.pickle").read_bytes())
    assert np.array_equal(datasets["Dataset"][3]["video"], orders.stored("videos")[3]["video"][:2])
    assert np.array_equal(datasets["ImageFolder"][2][0], orders.stored("photos")[2]["image"])
    assert datasets["TensorDataset"][:][0].tolist() == orders.stored("mixed").column("label").tolist()


def parsed(arguments):
    """Positional names in order, and each argument's default as text."""
    tree = ast.parse(f"lambda {arguments}: 0", mode="eval").body.args
    positional = [argument.arg for argument in tree.args]
    defaults = dict(zip(reversed(positional), reversed(tree.defaults), strict=False))
    defaults |= dict(zip((argument.arg for argument in tree.kwonlyargs), tree.kw_defaults, strict=True))
    names = [*positional, *(argument.arg for argument in tree.kwonlyargs)]
    return positional, {name: defaults.get(name) and ast.unparse(defaults[name]) for name in names}, bool(tree.kwarg)


@pytest.mark.parametrize(
    ("module", "needs"),
    [("packfmt", "numpy"), ("packfmt.doctor", "numpy"), ("packfmt.torch", "torch"), ("packfmt.dali", "nvidia.dali")],
)
def test_every_call_that_worked_still_works(module, needs):
    pytest.importorskip(needs)
    released = {key.partition(":")[2]: value for key, value in golden("names").items() if key.startswith(module + ":")}
    today = interface.names_of(module)
    assert released
    assert released.keys() <= today.keys()
    for name in (name for name, arguments in released.items() if arguments is not None):
        (positional, defaults, takes_any), now = parsed(released[name]), parsed(today[name])
        assert (now[0][: len(positional)], now[2] >= takes_any) == (positional, True), name
        assert {argument: now[1].get(argument, "gone") for argument in defaults} == defaults, name
        assert all(default for argument, default in now[1].items() if argument not in defaults), name


def test_flags_and_the_members_of_results_stay(tmp_path):
    for name, today in (("flags", interface.flags()), ("members", interface.members(tmp_path))):
        assert {key: today.get(key, "gone") for key in golden(name)} == golden(name)


def test_build_takes_every_flag_as_a_keyword(tmp_path):
    flags = {key.split()[1] for key in golden("flags") if key.startswith("build --")} - {"--no-shuffle"}
    options = dict.fromkeys(flag[2:].replace("-", "_") for flag in flags) | {"seed": 0, "memory": "2GiB"}
    assert packfmt.build(write_files(tmp_path / "src", ["a.jpg"]), tmp_path / "p", **options).records == 1
