"""Batches of images with like proportions."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from helpers import REPOSITORY, before_reads, built, damage_record, indices_of, pack_of
from hypothesis import given, settings
from hypothesis import strategies as st

import packfmt

COUNT, BUCKETS = 700, packfmt.Buckets(32 * 32, 4, flip=True)
PHOTOS = REPOSITORY.parent / "shared/data/photos"


def write_images(path, count=COUNT):
    rng = np.random.default_rng(0)
    sizes = np.array([(24, 32), (32, 24), (20, 30), (25, 25), (18, 32), (30, 20)])[rng.integers(6, size=count)]
    records = ({"image": rng.integers(0, 256, (*size, 3), np.uint8)} for size in sizes)
    return pack_of(path, {"image": packfmt.Image()}, *records, shuffle=True)


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("buckets") / "p")


def ranks(pack, world_size, batch_size, state=None, crop=BUCKETS, **options):
    loaders = [
        packfmt.Loader(pack, batch_size, crop=crop, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def cut_share(pack, batches):
    areas = pack.column("height") * pack.column("width")
    shown = [abs(np.linalg.det(batch["to_source"][:, :, :2])) * batch["image"][0, ..., 0].size for batch in batches]
    return 1 - (np.concatenate(shown) / areas[indices_of(batches)]).mean()


def test_each_batch_has_a_shape_near_its_images(pack):
    loader = packfmt.Loader(pack, 4, crop=BUCKETS)
    batches, second = list(loader), list(loader)
    shapes = np.array([batch["image"].shape[1:3] for batch in batches])
    assert (sorted(indices_of(batches)), len(batches)) == (list(range(COUNT)), len(loader))
    assert (shapes.prod(axis=1).max(), (shapes % 4).max(), len(np.unique(shapes, axis=0))) == (1024, 0, 6)
    assert 0 < cut_share(pack, batches) < 0.04
    ratios = np.log(shapes[:, 1] / shapes[:, 0])
    assert abs(np.corrcoef(ratios[1:], ratios[:-1])[0, 1]) < 0.2  # the shapes come in no order
    assert len({*map(frozenset, (b["index"] for b in batches))} & {*map(frozenset, (b["index"] for b in second))}) < 2


@pytest.mark.skipif(not PHOTOS.exists(), reason="the real photos are not here")
def test_little_of_real_photos_is_cut_away(tmp_path):
    pack = built(PHOTOS, tmp_path / "p", kind="images")
    assert cut_share(pack, list(packfmt.Loader(pack, 8, crop=packfmt.Buckets(512 * 512)))) < 0.08


stages = st.tuples(st.integers(1, 4), st.integers(2, 5), st.integers(0, 75), st.sampled_from([BUCKETS, BUCKETS, None]))


@settings(max_examples=15)
@given(st.lists(stages, max_size=2), st.integers(1, 5), st.booleans())
def test_each_record_comes_once_over_resumes_on_other_sizes(pack, stages, world_size, shuffle):
    state, seen, options = None, [], {"shuffle": shuffle, "seed": len(stages), "pad_last": True}
    for size, batch_size, steps, crop in [*stages, (world_size, 3, None, BUCKETS)]:
        loaders = ranks(pack, size, batch_size, state, crop, **options)
        runs = [list(islice(loader, steps)) for loader in loaders]
        assert len(set(map(len, runs))) == 1
        seen += [index for run in runs for batch in run for index in batch["index"][batch["valid"]]]
        state = loaders[0].state_dict()
        if state["epoch"]:
            break
    assert sorted(seen) == list(range(COUNT))


@pytest.mark.parametrize("steps", [1, 63, 64, 70, 116])
def test_a_resume_gives_the_very_same_batches(pack, steps):
    _, loader = ranks(pack, 2, 3)
    batches = iter(loader)
    list(islice(batches, steps))
    _, resumed = ranks(pack, 2, 3, loader.state_dict(), threads=1)
    np.testing.assert_equal(list(resumed), list(batches))


def test_batches_of_one_keep_the_order(pack):
    assert indices_of(packfmt.Loader(pack[:40], 1, crop=BUCKETS, shuffle=False)) == list(range(40))


def test_a_rank_that_is_a_record_short_marks_its_repeat(pack):
    runs = [list(loader) for loader in ranks(pack[:7], 3, 1, pad_last=True)]
    valid = Counter(int(batch["index"][0]) for run in runs for batch in run if batch["valid"][0])
    assert (list(map(len, runs)), valid) == ([3, 3, 3], Counter(range(7)))


def test_the_disk_is_read_as_it_is_without_buckets(pack, monkeypatch):
    reads, runs = [], []
    before_reads(monkeypatch, lambda fd, offset, size: reads.append((offset, size)))
    for crop in (BUCKETS, packfmt.RandomResizedCrop(8)):
        list(packfmt.Loader(pack, 4, crop=crop, seed=3))
        runs.append(set(reads))
        reads.clear()
    assert runs[0] == runs[1] != set()


def test_weights_repeats_and_damage_work_with_them(tmp_path):
    pack = write_images(tmp_path / "p", 60)
    for options in ({"weights": np.arange(60) % 3}, {"repeats": 2}):
        found, expected = (indices_of(packfmt.Loader(pack, 4, crop=crop, **options)) for crop in (BUCKETS, None))
        assert (Counter(found), found == expected) == (Counter(expected), False)
    damage_record(tmp_path / "p", 5)
    with pytest.warns(packfmt.PackWarning):
        found = indices_of(packfmt.Loader(tmp_path / "p", 4, crop=BUCKETS, on_error="skip"))
    assert (len(found), set(found)) == (60, set(range(60)) - {5})
