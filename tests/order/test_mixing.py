"""Batches are a fair sample: of joined packs, under weights, and with a small window or else a warning."""

import json
import re
import warnings
from itertools import islice

import numpy as np
import pytest
from helpers import indices_of, jpeg, number_pack

import packfmt
from packfmt.doctor import diagnose
from packfmt.doctor.report import report_text

BATCH = 200
ignoring_advice = pytest.mark.filterwarnings("ignore::packfmt.PackWarning")


def write_rows(path, labels, size=100, **options):
    schema = {"x": packfmt.Array("uint8", (size,)), "label": int}
    with packfmt.Writer(path, schema, **{"shuffle": True, "compress": "none", **options}) as writer:
        writer.write_batch({"x": np.zeros((len(labels), size), np.uint8), "label": labels})
    return packfmt.open(path)


def labels_of(pack, **options):
    """[batch, sample]"""
    return np.array([batch["label"] for batch in packfmt.Loader(pack, BATCH, drop_last=True, **options)])


def assert_spread_is_a_full_shuffles(is_hit, share):
    shares = is_hit.mean(axis=1)
    assert abs(shares.mean() - share) < 0.02 * share + 1e-3
    assert shares.std() < 1.25 * np.sqrt(share * (1 - share) / BATCH)


def advice_of(make):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        make()
    return " ".join(str(one.message) for one in said)


def mates_again(loader):
    """The share of batch-mates that share a batch again in the next epoch."""
    where = np.zeros((2, len(loader.pack)), np.int64)
    for epoch in range(2):
        for number, batch in enumerate(loader):
            where[epoch, batch["index"]] = number
    counts = np.unique(where[0] * 10**6 + where[1], return_counts=True)[1]
    return (counts * (counts - 1)).sum() / (len(loader.pack) * (loader.batch_size - 1))


def balancing(pack):
    labels = pack.column("label")
    return 1 / np.bincount(labels)[labels]


@ignoring_advice
@pytest.mark.parametrize(
    ("counts", "sizes", "shuffled"),
    [
        ([30_000, 3000], [100, 100], [True, True]),
        ([30_000, 3000], [10, 3000], [True, True]),
        ([3000, 30_000, 300], [1000, 8, 50], [True, True, True]),
        ([30_000, 3000], [100, 100], [True, False]),
        ([2000] * 15, [100] * 15, [True] * 15),
    ],
)
def test_batches_and_ranks_hold_joined_packs_in_proportion(tmp_path, counts, sizes, shuffled):
    packs = []
    for number, (count, size, shuffle) in enumerate(zip(counts, sizes, shuffled, strict=True)):
        with packfmt.Writer(tmp_path / str(number), {"x": bytes, "label": int}, shuffle=shuffle) as writer:
            writer.write_batch({"x": [bytes(size)] * count, "label": [number] * count})
        packs.append(tmp_path / str(number))
    joined, shares = packfmt.concat(packs), np.array(counts) / sum(counts)
    labels = labels_of(joined, window="1MiB", fields=["label"])
    for number, share in enumerate(shares):
        assert_spread_is_a_full_shuffles(labels == number, share)
    for rank in (0, 17, 99):
        own = indices_of(packfmt.Loader(joined, BATCH, rank=rank, world_size=100, fields=["label"]))
        assert np.abs(np.bincount(joined.column("label")[own], minlength=len(counts)) - shares * len(own)).max() < 3


@pytest.fixture(scope="module")
def appended(tmp_path_factory):
    path = tmp_path_factory.mktemp("appended") / "p"
    for label, count in enumerate((20_000, 2000, 8000)):
        pack = write_rows(path, [label] * count, append=label > 0, shard_size="500KiB")
    return pack


@ignoring_advice
def test_appended_parts_are_in_proportion_also_in_a_subset_and_after_a_resume(appended):
    assert_spread_is_a_full_shuffles(labels_of(appended, window="512KiB") == 1, 2 / 30)
    assert_spread_is_a_full_shuffles(labels_of(appended[::-2], window="512KiB") == 1, 2 / 30)
    first = packfmt.Loader(appended, BATCH, window="512KiB")
    list(islice(first, 20))
    for rank in range(4):
        resumed = packfmt.Loader(appended, BATCH, window="256KiB", rank=rank, world_size=4)
        resumed.load_state_dict(first.state_dict())
        shares = [(batch["label"] == 1).mean() for batch in islice(resumed, 32)]
        assert (abs(np.mean(shares) - 2 / 30) < 0.005, np.std(shares) < 0.026) == (True, True)


@ignoring_advice
def test_a_repaired_pack_still_knows_its_appended_parts(tmp_path):
    for label in range(3):
        write_rows(tmp_path / "p", [label] * 4000, append=label > 0, shard_size="200KiB")
    for name in ("manifest*", "index*"):
        for path in (tmp_path / "p").glob(name):
            path.unlink()
    packfmt.repair(tmp_path / "p", tmp_path / "mended")
    assert_spread_is_a_full_shuffles(labels_of(tmp_path / "mended", window="256KiB") == 1, 1 / 3)


@ignoring_advice
def test_ranks_with_different_windows_still_share_every_record(appended):
    windows = ["10KiB", "300KiB", "1GiB"]
    loaders = [packfmt.Loader(appended, BATCH, window=size, rank=n, world_size=3) for n, size in enumerate(windows)]
    assert sorted(index for loader in loaders for index in indices_of(loader)) == list(range(len(appended)))


def test_each_stripe_takes_one_stretch_of_each_part(appended):
    """So it costs one seek for each."""
    loader = packfmt.Loader(appended, BATCH)
    units = list(loader._order.plan(loader._cursor.peek()).window.rest(0)[0])
    stretches = sum(1 + np.count_nonzero(np.diff(unit.samples) > 1) for unit in units)
    assert (len(units) <= 34, stretches <= 3 * len(units) + 3) == (True, True)


def test_a_state_names_the_corrected_order_and_refuses_a_later_one(appended):
    loader = packfmt.Loader(appended, BATCH)
    state = loader.state_dict()
    assert (state["packfmt_state"], state["order_version"]) == (2, 2)
    with pytest.raises(packfmt.PackError, match="version 3 of the order"):
        loader.load_state_dict(state | {"order_version": 3})


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    """One record in 500 is of class 1."""
    return write_rows(tmp_path_factory.mktemp("rare") / "p", (np.arange(50_000) % 500 == 0).astype(int))


@pytest.mark.parametrize(("rank", "world_size"), [(0, 1), (5, 8)])
def test_balanced_batches_are_as_varied_as_independent_draws(rare, rank, world_size):
    options = {"weights": balancing(rare), "window": "1MiB", "rank": rank, "world_size": world_size}
    loader = packfmt.Loader(rare, BATCH, drop_last=True, **options)
    batches = list(loader)
    assert_spread_is_a_full_shuffles(np.array([batch["label"] for batch in batches]) == 1, 0.5)
    distinct = [len(set(batch["index"][batch["label"] == 1])) for batch in batches]
    assert (np.mean(distinct) > 61, min(distinct) > 45) == (True, True)  # 100 draws from 100 give 63
    measured = np.mean([len(set(batch["index"])) for batch in batches]) / BATCH
    assert loader.stats().distinct_records == pytest.approx(measured, abs=0.02)


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Every kind of field, in two packs."""
    schema = {
        "image": packfmt.Image(),
        "raw": packfmt.Image(raw=(8, 8)),
        "video": packfmt.Video(),
        "ragged": packfmt.Array("int32", (None,)),
        "json": packfmt.Json(),
        "maybe": float,
        "key": str,
    }
    folder = tmp_path_factory.mktemp("varied")
    for part in range(2):
        with packfmt.Writer(folder / str(part), schema, shuffle=True) as writer:
            for n in range(100 * part, 100 * part + 100):
                video = [jpeg(n + frame, 16, 16) for frame in range(3 + n % 4)]
                values = (jpeg(n, 24, 24), np.full((8, 8, 3), n, np.uint8), video, [n] * (1 + n % 3), {"n": n})
                writer.write(dict(zip(schema, (*values, n if n % 2 else None, str(n)), strict=True)))
    return packfmt.concat([folder / "1", folder / "0"])[::-1]


HEAVY = np.where(np.arange(200) % 40 == 3, 100.0, 1)


def samples_by_draw(loader):
    found = {}
    for batch in loader:
        for row, pair in enumerate(zip(batch["index"].tolist(), batch["draw"].tolist(), strict=True)):
            found[pair] = {key: values[row] for key, values in batch.items()}
    return found


@ignoring_advice
@pytest.mark.parametrize(
    "options", [{"decode": False}, {"crop": packfmt.Resize((8, 8))}, {"decode": False, "repeats": 2}]
)
def test_kept_records_give_what_reading_them_gives(varied, options):
    keeping, reading = (
        packfmt.Loader(varied, 16, weights=HEAVY, clip=packfmt.Clip(2), window=size, **options) for size in ("1GiB", 1)
    )
    for _ in range(2):
        ours, plain = samples_by_draw(keeping), samples_by_draw(reading)
        assert ours.keys() == plain.keys()
        assert all(repr(ours[pair]) == repr(plain[pair]) for pair in plain)
        for pair in islice(plain, 40):
            np.testing.assert_equal({**ours[pair], "maybe": 0}, {**plain[pair], "maybe": 0})
    assert (keeping._reader.cached.indices.tolist(), reading._reader.cached.size) == ([3, 43, 83, 123, 163], 0)


def test_kept_records_are_read_once_for_all_epochs(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image()}, shuffle=True) as writer:
        writer.write_batch({"image": [jpeg(n, 64, 64) for n in range(200)]})
    weights = np.arange(200) == 7
    loader = packfmt.Loader(tmp_path / "p", 16, weights=weights, decode=False)
    expected = packfmt.open(tmp_path / "p").raw(7)["image"]
    assert {data for _ in range(3) for batch in loader for data in batch["image"]} == {expected}
    assert len(expected) <= loader.stats().bytes_read < 2 * len(expected)


@pytest.mark.parametrize("options", [{"weights": HEAVY}, {"repeats": 3}, {"pad_last": True}])
def test_changing_a_sample_in_place_does_not_reach_its_repeats(varied, options):
    def spoil(sample, rng):
        sample["ragged"] += 1000
        return sample

    loader = packfmt.Loader(varied, 64, fields=["ragged", "key"], transform=spoil, **options)
    for batch in [*loader, *loader]:
        assert [values[0] for values in batch["ragged"]] == [int(key) + 1000 for key in batch["key"]]


def test_a_damaged_record_that_is_drawn_often_is_an_error_or_is_skipped(tmp_path):
    images = [jpeg(n, 32, 32) for n in range(200)]
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image()}) as writer:
        writer.write_batch({"image": images})
    (shard,) = (tmp_path / "p").glob("shard-*")
    shard.write_bytes(shard.read_bytes().replace(images[43], images[43][:-5] + bytes(5)))
    with pytest.raises(packfmt.CorruptError, match="ecord 43"):
        list(packfmt.Loader(tmp_path / "p", 16, weights=HEAVY))
    with pytest.warns(packfmt.PackWarning, match="Skipped"):
        batches = list(packfmt.Loader(tmp_path / "p", 16, weights=HEAVY, decode=False, on_error="skip"))
    assert (len(indices_of(batches)), 43 in indices_of(batches)) == (200, False)
    assert [data for batch in batches for data in batch["image"]] == [images[n] for n in indices_of(batches)]


def test_kept_records_that_are_larger_than_they_seem_stay_within_the_window(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"x": bytes, "n": int}, shuffle=True) as writer:
        writer.write_batch({"x": [bytes(3000 if n % 100 == 0 else 1) for n in range(5000)], "n": range(5000)})
    pack = packfmt.open(tmp_path / "p")
    with pytest.warns(packfmt.PackWarning, match="do not all fit the window"):
        loader = packfmt.Loader(pack, 8, weights=pack.column("n") % 100 == 0, window="100KiB")
        sizes = {len(value) for batch in loader for value in batch["x"]}
    assert (sizes, 50_000 < loader._reader.cached.size < 100 * 1024) == ({3000}, True)


def test_the_sampler_has_the_loaders_order_with_weights(rare):
    adapters = pytest.importorskip("packfmt.torch", exc_type=ImportError)
    options = {"weights": balancing(rare), "window": "1MiB"}
    assert list(adapters.WindowSampler(rare, **options)) == indices_of(packfmt.Loader(rare, BATCH, **options))


@pytest.mark.parametrize("window", ["64KiB", "256KiB"])
def test_a_small_window_gets_a_warning_with_a_size_that_will_do(rare, window):
    advice = advice_of(lambda: packfmt.Loader(rare, BATCH, window=window))
    assert "too small for blocks of" in advice
    enough = packfmt.Loader(rare, BATCH, window=re.search(r'window="(\w+)"', advice)[1])
    assert mates_again(enough) < 0.03


def test_so_does_one_that_cannot_keep_the_records_that_are_drawn_often(rare):
    def loader(window):
        return packfmt.Loader(rare, 32, weights=weights, window=window)

    weights = np.where(np.arange(len(rare)) % 25, 0, 1.0)
    advice = advice_of(lambda: loader("32KiB"))
    assert "too small to cache the records" in advice
    batches = loader(re.search(r'window="(\w+)"', advice)[1])
    assert np.mean([len(set(batch["index"])) / len(batch["index"]) for batch in batches]) > 0.88


@ignoring_advice
@pytest.mark.parametrize("window", ["64KiB", "256KiB", "1MiB", "1GiB"])
def test_stats_say_how_many_batch_mates_meet_again(rare, appended, window):
    for pack in (rare, appended):
        loader = packfmt.Loader(pack, BATCH, window=window)
        assert 0.5 < mates_again(loader) / loader.stats().batch_mates_again < 2
        assert loader.stats().batch_mates_again_at_best == (BATCH - 1) / (len(pack) - 1)
        assert f"about {loader.stats().batch_mates_again:.1%} of batch-mates" in repr(loader.stats())


def test_the_doctor_says_so_too(rare):
    report = json.loads(json.dumps(diagnose(rare.path)))
    assert report["mixing"]["batch_mates_again"] == packfmt.Loader(rare, 256).stats().batch_mates_again
    assert "batches of 256, about 0.5% of batch-mates meet again" in report_text(report)


def test_advice_names_the_packs_that_are_not_mixed(tmp_path):
    packs = [number_pack(tmp_path / name, 500, 200 + n, shuffle=n == 0) for n, name in enumerate(("mixed", "b", "c"))]
    advice = advice_of(lambda: packfmt.Loader(packfmt.concat(packs), 4, window="100KiB"))
    assert [f"merge {pack.path} {pack.path}.shuffled" in advice for pack in packs] == [False, True, True]
    advice = advice_of(lambda: packfmt.Loader(packfmt.concat(packs)[:1000], 4, window="100KiB"))
    assert [pack.path in advice for pack in packs] == [False, True, False]
    assert not advice_of(lambda: packfmt.Loader(packfmt.concat(packs)[:500], 4, window="100KiB"))


def test_many_large_parts_get_advice_to_merge_and_tiny_ones_do_not(tmp_path):
    for name, count in (("large", 1000), ("tiny", 2)):
        write_rows(tmp_path / name, [0] * 1000)
        for _ in range(9):
            write_rows(tmp_path / name, [0] * count, append=True)
    advice = advice_of(lambda: packfmt.Loader(tmp_path / "large", 4, window="100KiB"))
    assert ("10 packs or appended parts" in advice, f"packfmt merge {tmp_path / 'large'} " in advice) == (True, True)
    assert "has 10 appended parts" not in report_text(diagnose(tmp_path / "large"))
    assert not advice_of(lambda: packfmt.Loader(tmp_path / "tiny", 4, window="100KiB"))


@ignoring_advice
@pytest.mark.parametrize("shuffles", [(True, False), (False, True), (False, True, False)])
def test_parts_are_in_proportion_where_only_some_were_shuffled(tmp_path, shuffles):
    for label, shuffle in enumerate(shuffles):
        count = 2000 if label else 20_000
        pack = write_rows(tmp_path / "p", [label] * count, append=label > 0, shuffle=shuffle, shard_size="150KiB")
    for rank in (0, 9, 31):
        own = indices_of(packfmt.Loader(pack, BATCH, rank=rank, world_size=32))
        assert abs(np.count_nonzero(pack.column("label")[own] == 1) - 2000 / 32) < 3


@ignoring_advice
def test_shards_and_gaps_of_a_pack_in_its_sources_order_are_not_parts(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(40):
        (tmp_path / "photos" / f"{number:02}.jpg").write_bytes(b"damaged" if number == 3 else jpeg(number))
    packfmt.build(tmp_path / "photos", tmp_path / "p", shuffle=False, shard_size="4KiB", skip_bad=True)
    assert packfmt.Loader(tmp_path / "p", 4).state_dict()["packfmt_state"] == 1


@ignoring_advice
def test_the_scale_of_the_weights_does_not_decide_what_is_kept(tmp_path):
    pack, is_drawn = write_rows(tmp_path / "p", [0] * 40_000), np.arange(40_000) % 8 == 0
    for scale in (1, 0.1, 0.3):
        batch = next(iter(packfmt.Loader(pack, BATCH, weights=is_drawn * scale, rank=0, world_size=32)))
        assert len(set(batch["index"])) > 0.9 * BATCH


def test_repeats_that_crowd_a_small_share_get_a_warning(tmp_path):
    pack, weights = write_rows(tmp_path / "p", [0] * 40_000), np.arange(40_000) % 7 == 0
    assert not advice_of(lambda: packfmt.Loader(pack, BATCH, weights=weights))
    advice = advice_of(lambda: packfmt.Loader(pack, BATCH, weights=weights, rank=0, world_size=32))
    assert "Each of 32 ranks has only 1,250 samples" in advice


@ignoring_advice
def test_stats_hold_for_weights_in_order_and_for_a_part_that_is_not_mixed(tmp_path):
    mixed, unmixed = write_rows(tmp_path / "a", [0] * 40_000), write_rows(tmp_path / "b", [1] * 5000, shuffle=False)
    loader = packfmt.Loader(mixed, BATCH, weights=np.arange(40_000) % 3 == 0, shuffle=False)
    distinct = np.mean([len(set(batch["index"])) for batch in loader]) / BATCH
    assert abs(loader.stats().distinct_records - distinct) < 0.03
    loader = packfmt.Loader(packfmt.concat([mixed, unmixed]), BATCH, window="256KiB")
    assert 0.5 < mates_again(loader) / loader.stats().batch_mates_again < 2
