import gc
import pickle
import shutil
import time
from functools import partial
from pathlib import Path

import golden_data
import numpy as np
import pytest
from helpers import REPOSITORY, damage_record, encoded, indices_of, jpeg, number_pack, synthetic_image

import packfmt
from packfmt.codecs.image.codec import ImageCodec
from packfmt.codecs.image.encode import EncodedImage
from packfmt.loading.batch.adapter import Recycler
from packfmt.loading.batch.collate import BatchBuilder
from packfmt.loading.buffer import budget, samples
from packfmt.loading.buffer import shuffle_buffer as held

CROP = packfmt.RandomResizedCrop(24, flip=True)


def test_batches_hold_the_records_that_they_name(photo_pack):
    batches = list(packfmt.Loader(photo_pack, 16))
    assert [len(batch["index"]) for batch in batches] == [16, 16, 16, 12]
    for batch in batches:
        assert (batch["index"].dtype, batch["label"].dtype, set(batch)) == (
            np.int64,
            np.int64,
            {"image", "label", "key", "index"},
        )
        for at, index in enumerate(batch["index"]):
            np.testing.assert_equal({name: batch[name][at] for name in photo_pack.schema}, photo_pack[index])
    for batch in packfmt.Loader(photo_pack, 16, decode=False, fields=["image"]):
        assert (set(batch), batch["image"]) == (
            {"image", "index"},
            [photo_pack.raw(i)["image"] for i in batch["index"]],
        )


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize(
    "options", [{}, {"transform": lambda sample, rng: sample}, {"fields": list(golden_data.SCHEMA)[4:]}]
)
def test_every_field_type_arrives(batch_size, options):
    pack = packfmt.open(REPOSITORY / "tests/golden/v1.pack")
    for batch in packfmt.Loader(pack, batch_size, **options):
        for at, index in enumerate(batch["index"]):
            for name in options.get("fields", pack.schema):
                value = batch[name][at]
                np.testing.assert_equal(None if np.ma.is_masked(value) else value, pack[index][name])


def test_batches_do_not_depend_on_threads_and_crops_not_on_batching(photo_pack):
    def noisy(sample, rng):
        sample["image"][0, 0] = rng.integers(256)
        return {"view": sample["image"][::-1], "noise": rng.random(), "same": sample["index"]}

    def epoch(batch_size, **options):
        batches = list(packfmt.Loader(photo_pack, batch_size, crop=CROP, transform=noisy, **options))
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    first, other = epoch(8, threads=1), epoch(5, shuffle=False)
    np.testing.assert_equal(first, epoch(8, threads=7, cache=0))
    np.testing.assert_equal(first, {name: values[first["index"]] for name, values in other.items()})
    assert (len(set(first["noise"])), first["view"].shape) == (60, (60, 24, 24, 3))
    assert np.array_equal(first["same"], first["index"])


def test_damage_is_raised_at_its_batch_or_skipped(photo_pack, tmp_path):
    path = shutil.copytree(photo_pack.path, tmp_path / "p")
    damage_record(path, 33)
    delivered = []
    with pytest.raises(packfmt.CorruptError, match=rf"shard-.*record 33 \('{photo_pack[33]['key']}'\).*packfmt repair"):
        for batch in packfmt.Loader(path, 8, shuffle=False, decode=False):
            delivered += batch["index"].tolist()
    assert delivered == list(range(32))
    loader = packfmt.Loader(path, 8, on_error="skip", decode=False)
    with pytest.warns(packfmt.PackWarning, match="record 33"):
        batches = list(loader)
    assert (len(indices_of(batches)), set(indices_of(batches)), loader.stats().skipped) == (
        60,
        set(range(60)) - {33},
        1,
    )
    assert all(batch["image"] == [photo_pack.raw(i)["image"] for i in batch["index"]] for batch in batches)


def test_a_stand_in_is_not_valid(photo_pack, tmp_path):
    damage_record(shutil.copytree(photo_pack.path, tmp_path / "p"), 33)
    with pytest.warns(packfmt.PackWarning, match="record 33"):
        batches = list(packfmt.Loader(tmp_path / "p", 8, on_error="skip", pad_last=True, crop=CROP))
    assert sorted(n for batch in batches for n in batch["index"][batch["valid"]]) == [n for n in range(60) if n != 33]


def test_a_field_called_valid_is_in_the_way_of_pad_last_only(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"n": int, "valid": str}) as writer:
        writer.write({"n": 4, "valid": "yes"})
    assert next(iter(packfmt.Loader(tmp_path / "p", 2)))["valid"] == ["yes"]
    assert next(iter(packfmt.Loader(tmp_path / "p", 2, fields=["n"], pad_last=True)))["valid"].tolist() == [True, False]
    with pytest.raises(packfmt.UsageError, match="Leave it out of `fields`"):
        packfmt.Loader(tmp_path / "p", 2, pad_last=True)


@pytest.mark.parametrize("options", [{}, {"decode": False}, {"transform": lambda sample, rng: sample}])
def test_a_missing_array_of_pixels_stays_missing_under_a_crop(tmp_path, options):
    with packfmt.Writer(tmp_path / "p", {"x": packfmt.Array("uint8", (8, 8, 3))}) as writer:
        writer.write_batch({"x": [np.full((8, 8, 3), 9, np.uint8), None]})
    (batch,) = packfmt.Loader(tmp_path / "p", 2, shuffle=False, crop=packfmt.Resize((4, 4)), **options)
    assert ((batch["x"][0] == 9).all(), batch["x"][1] is None or batch["x"].mask[1].all()) == (True, True)


def test_a_clip_gives_its_order_also_without_the_video(video_pack):
    options = {"clip": packfmt.Clip(2, per_video=2), "decode": False}
    with_video, without = (packfmt.Loader(video_pack, 5, fields=fields, **options) for fields in (None, ["label"]))
    assert [batch["index"].tolist() for batch in without] == [batch["index"].tolist() for batch in with_video]


def test_a_lost_shard_can_be_skipped_but_not_all(photo_pack, tmp_path):
    first, *others = sorted(Path(shutil.copytree(photo_pack.path, tmp_path / "p")).glob("shard-*"))
    loader = packfmt.Loader(tmp_path / "p", 8, on_error="skip")
    first.unlink()
    with pytest.warns(packfmt.PackWarning, match="missing"):
        assert len(indices_of(loader)) == 60
    loader.close()
    for shard in others:
        shard.write_bytes(b"")
    with pytest.raises(packfmt.CorruptError):
        list(loader)


@pytest.mark.posix
def test_a_pack_that_has_gone_is_an_error_after_few_tries(tmp_path, monkeypatch):
    loader, tries = packfmt.Loader(number_pack(tmp_path / "p", 50_000, shard_size="64KiB"), 8, on_error="skip"), []
    shutil.rmtree(tmp_path / "p")
    monkeypatch.setattr(time, "sleep", tries.append)
    with pytest.raises(packfmt.CorruptError, match="missing"):
        next(iter(loader))
    assert len(tries) < 1000


@pytest.mark.posix
def test_no_other_pack_stands_in_for_one_that_has_gone(tmp_path):
    both = packfmt.concat([number_pack(tmp_path / name, 100) for name in "ab"])
    shutil.rmtree(tmp_path / "b")
    with pytest.raises(packfmt.CorruptError, match="missing"):
        list(packfmt.Loader(both, 8, on_error="skip"))


@pytest.mark.parametrize("field", [bytes, packfmt.Image()])
def test_a_repeated_record_takes_room_once_and_until_its_last_sample(tmp_path, monkeypatch, field):
    with packfmt.Writer(tmp_path / "p", {"x": field}, compress="none") as writer:
        writer.write_batch({"x": [encoded(synthetic_image(n, 200, 200), "BMP") for n in range(4)]})
    charges, due = [], held.BufferedChunk.next_due
    monkeypatch.setattr(
        held.BufferedChunk, "next_due", lambda unit, n: charges.append(unit.samples.sizes) or due(unit, n)
    )
    order = indices_of(packfmt.Loader(packfmt.open(tmp_path / "p").subset([2] * 9), 1, decode=False, shuffle=False))
    assert (order, (charges[0] // 100_000).tolist()) == (list(range(9)), [0] * 8 + [1])


@pytest.mark.parametrize("module", ["packfmt", "packfmt.dali"])
def test_a_image_that_does_not_decode_is_raised_or_skipped(tmp_path, monkeypatch, module):
    if module == "packfmt.dali":
        pytest.importorskip("nvidia.dali")
    monkeypatch.setattr(ImageCodec, "encode", lambda self, data, _: EncodedImage(data, (40, 56), (40, 56)))
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image(), "n": int}) as writer:
        writer.write_batch({"image": [jpeg(n)[: 30 if n == 5 else None] for n in range(12)], "n": range(12)})
    make = partial(packfmt.dali.Loader, device="cpu") if module == "packfmt.dali" else packfmt.Loader
    with pytest.raises(packfmt.CorruptError, match=r"record 5.*Build the pack again"):
        list(make(tmp_path / "p", 4, crop=CROP))
    loader = make(tmp_path / "p", 4, crop=CROP, shuffle=False, on_error="skip", pad_last=True)
    with pytest.warns(packfmt.PackWarning, match="record 5"):
        _, batch, _ = loader
    assert (batch["n"].tolist(), batch["valid"].tolist()) == ([4, 6, 6, 7], [True, False, True, True])
    assert ((batch["image"][1] == batch["image"][2]).all(), loader.stats().skipped) == (True, 1)


@pytest.mark.parametrize("batch_size", [1, 7])
@pytest.mark.parametrize("field", [bytes, packfmt.Image()])
def test_what_does_not_fit_the_window_is_read_when_it_is_due(tmp_path, monkeypatch, field, batch_size):
    """A subset's records have the cost of their neighbours, and these are far larger."""
    large = [encoded(synthetic_image(n, 200, 200), "BMP") for n in range(40)]
    with packfmt.Writer(tmp_path / "p", {"x": field}, compress="none") as writer:
        writer.write_batch({"x": [large[n // 50] if n % 50 == 0 else jpeg(0, 1, 1) for n in range(2000)]})
    pack = packfmt.open(tmp_path / "p").subset(range(0, 2000, 50))
    expected = list(packfmt.Loader(pack, batch_size, window="1MiB", decode=False))
    monkeypatch.setattr(held, "_BYTES_BEYOND_THE_WINDOW", 0)
    monkeypatch.setattr(samples, "_PIECE_BYTES", 1 << 18)
    with pytest.warns(packfmt.PackWarning, match="do not all fit the window"):
        batches = list(packfmt.Loader(pack, batch_size, window="1MiB", decode=False))
    np.testing.assert_equal(batches, expected)
    assert [x for batch in batches for x in batch["x"]] == [large[n] for n in indices_of(batches)]


def test_the_memory_check_knows_of_one_long_video(tmp_path, monkeypatch):
    with packfmt.Writer(tmp_path / "p", {"video": packfmt.Video()}) as writer:
        writer.write_batch({"video": [[jpeg(0, 200, 200)] * length for length in [1] * 300 + [300]]})
    monkeypatch.setattr(budget, "usable_memory", lambda: 30 << 20)
    with pytest.raises(packfmt.UsageError, match="for long videos a clip"):
        packfmt.Loader(tmp_path / "p", 1)
    assert len(packfmt.Loader(tmp_path / "p", 1, clip=packfmt.Clip(4))) == 301


def test_a_record_may_be_larger_than_the_window(tmp_path):
    pack = number_pack(tmp_path / "p", 5, padding=3 << 20)
    assert sorted(len(b["padding"][0]) for b in packfmt.Loader(pack, 1, window="1MiB")) == [
        (3 << 20) + n for n in range(5)
    ]


def test_a_loader_that_cannot_fit_says_so_when_it_is_made(photo_pack):
    with pytest.raises(packfmt.PackError, match=r"needs .* of memory.*smaller window, batch_size"):
        packfmt.Loader(photo_pack, 60, crop=packfmt.Resize((10**5, 10**5)))


@pytest.mark.parametrize(
    "options",
    [
        {"window": "big"},
        {"fields": ["x"]},
        {"crop": 224},
        {"clip": packfmt.Clip(2)},
        {"weights": [1]},
        {"rank": 2, "world_size": 2},
        {"on_error": "no"},
        {"threads": 0},
        {"cache": -1},
        {"seed": 0.5},
        {"pad_last": True, "drop_last": True},
    ],
)
def test_wrong_arguments_are_refused_at_once(photo_pack, options):
    with pytest.raises(packfmt.UsageError):
        packfmt.Loader(photo_pack, 4, **options)


def test_a_loader_pickles_with_its_place(photo_pack):
    loader = packfmt.Loader(photo_pack, 16, crop=CROP)
    list(loader)
    assert indices_of(pickle.loads(pickle.dumps(loader))) == indices_of(loader)


@pytest.mark.parametrize("slow", ["step", "transform"])
def test_stats_name_what_is_slow(photo_pack, slow):
    def transform(sample, rng):
        time.sleep(0.02 * (slow == "transform"))
        return sample

    loader = packfmt.Loader(photo_pack, 8, transform=transform, threads=2)
    for _ in loader:
        time.sleep(0.1 * (slow == "step"))
    stats = loader.stats(reset=True)
    assert (stats["bottleneck"], stats.samples, stats.batches) == (slow, 60, 8)
    assert f"{slow} sets the pace" in str(stats)
    assert loader.stats().samples == 0


def test_stats_do_not_blame_the_disk_for_batching(photo_pack, monkeypatch):
    build = BatchBuilder.__init__
    monkeypatch.setattr(BatchBuilder, "__init__", lambda *arguments: time.sleep(0.1) or build(*arguments))
    loader = packfmt.Loader(photo_pack, 8)
    list(loader)
    assert loader.stats().bottleneck == "decode"


@pytest.mark.parametrize("crop", [packfmt.Resize((400, 500)), packfmt.Mosaic((400, 500))])
def test_a_batchs_memory_is_used_again_as_soon_as_nothing_refers_to_it(photo_pack, crop, request):
    def loader():
        return packfmt.Loader(photo_pack, 2, crop=crop, prefetch=1)

    gc.disable()  # it runs too seldom to be relied on
    request.addfinalizer(gc.enable)
    expected, kept, blocks = [batch["image"].copy() for batch in loader()], {}, []
    for number, batch in enumerate(loader()):
        assert np.array_equal(batch["image"], expected[number])
        blocks.append(batch["image"].base.base.obj)  # held, or malloc might give the same address again
        if number % 10 == 0:
            kept[number] = batch["image"][1, ::2].T
    assert all(np.array_equal(view, expected[number][1, ::2].T) for number, view in kept.items())
    assert len(set(map(id, blocks))) < len(blocks) / 2


def test_memory_is_used_again_for_batches_that_differ_in_size():
    recycler, blocks = Recycler(), []
    for count in [9, 3, 7, 4, 9, 2, 8, 3, 6]:  # as instance masks do
        masks = recycler.empty((count, 1024, 1024), np.uint8)
        assert masks.shape == (count, 1024, 1024)
        blocks.append(masks.base.base.obj)
        assert len(blocks[-1]) <= min(4 * count, 9) << 20
        del masks
    assert len(set(map(id, blocks))) == 3


@pytest.mark.parametrize("keywords", [{"dtype": {"image": "float16"}}, {"mean": float("nan")}, {"std": float("inf")}])
def test_normalising_that_has_no_meaning_is_refused(photo_pack, keywords):
    with pytest.raises(packfmt.UsageError, match="must be"):
        packfmt.Loader(photo_pack, 4, **keywords)
