"""Shapes are drawn, and must be found with their masks, boxes and keypoints after any chain of transforms."""

import numpy as np
import PIL.Image
import pytest
from helpers import (
    before_reads,
    distance,
    encoded,
    moving_frames,
    needs_core,
    on_both_paths,
    pack_of,
    synthetic_image,
    turned,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import packfmt
from packfmt import Array, Boxes, Image, InstanceMasks, Keypoints, Mask, UsageError
from packfmt import augment as A

COUNT, PADDING = 8, 255
SCHEMA = {
    "image": Image(),
    "mask": Mask(),
    "depth": Image(channels=1, dtype="float32", codec="tiles"),
    "boxes": Boxes(companions=["channel", "points", "shapes", "record"]),
    "channel": Array("int64", (None,)),
    "record": Array("int64", (None,)),
    "points": Keypoints([(0, 1)]),
    "shapes": InstanceMasks(),
}


def scene(seed):
    """Up to three rectangles, each bright in a channel of its own. The mask has a bit for each."""
    rng = np.random.default_rng(seed)
    size, channels = [(60, 90), (84, 56), (70, 70)][seed % 3], rng.permutation(3)[: seed % 4]
    corners = rng.integers(0, 28, (len(channels), 2))
    boxes = np.hstack([corners, corners + rng.integers(18, 28, corners.shape)])
    image, shapes = np.zeros((*size, 3), np.uint8), np.zeros((len(channels), *size), bool)
    for (left, top, right, bottom), channel, shape in zip(boxes, channels, shapes, strict=True):
        image[top:bottom, left:right, channel], shape[top:bottom, left:right] = 255, True
    mask = (image // 255) @ np.uint8([1, 2, 4])
    points = [[(left + 6, top + 6, 2), (right - 6, top + 6, 1)] for left, top, right, _ in boxes]
    record = {"image": image, "mask": mask, "depth": np.float32(mask), "boxes": boxes, "channel": channels}
    return record | {"record": [seed] * len(boxes), "points": points, "shapes": shapes}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return pack_of(tmp_path_factory.mktemp("scenes") / "p", SCHEMA, *map(scene, range(COUNT)))


@st.composite
def crops(draw):
    size = draw(st.sampled_from([(48, 48), (100, 100), (50, 110)]))
    options = {"flip": draw(st.sampled_from([False, True, "vertical", "both"])), "fill": 0, "mask_fill": PADDING}
    options["interpolation"] = draw(st.sampled_from(["bilinear", "bicubic", "lanczos", "nearest"]))
    sized = options | {"turn": size[0] == size[1] and draw(st.booleans())}
    choices = [
        packfmt.RandomResizedCrop(size, (0.3, 1), **sized),
        packfmt.RandomCrop(size, 4, resize=70, zoom=(0.6, 1.8), pad_if_needed=True, **sized),
        packfmt.CenterCrop(size, 80, **sized),
        packfmt.Letterbox(size, **sized),
        packfmt.Resize(size, **sized),
        packfmt.Resize(short_side=64, max_side=90, multiple=16, **options),
        packfmt.Buckets(size, 8, **options),
        packfmt.Mosaic(size, (0.7, 1.5), p=0.8, **sized),
    ]
    return draw(st.sampled_from(choices))


class Moves(A.RandAugment):
    """Only those of its operations that leave the colours alone."""

    def draw(self, sizes, keys):
        ops = super().draw(sizes, keys)
        ops[ops[..., 0] != packfmt.transforms.ops.Op.AFFINE] = 0
        return ops


MOVES = [
    A.RandomAffine(40, (0.1, 0.2), (0.7, 1.4), (-10, 10, -5, 5), p=0.8),
    A.RandomAffine(0, (0.2, 0.2), (0.7, 1.4)),
    A.RandomAffine((90, 90)),
    Moves(2, 12),
]
chains = st.tuples(crops(), st.lists(st.sampled_from(MOVES), max_size=2), st.integers(0, 99))


def inner(mask, steps=2):
    """Without the pixels near its edge, which blending and rounding may go either way on."""
    for _ in range(steps):
        wide = np.pad(mask, 1)
        mask = np.all([np.roll(wide, step, (0, 1)) for step in np.ndindex(3, 3)], axis=0)[2:, 2:]
    return mask


def assert_in_line(sample, steps=2):
    image, mask = sample["image"], sample["mask"]
    assert np.array_equal(sample["depth"][..., 0], np.where(mask == PADDING, 0, mask))
    assert not image[inner(mask == PADDING, 1)].any()
    for channel in range(3):
        is_shown = (mask != PADDING) & (mask >> channel & 1 == 1)
        assert (image[inner(is_shown, steps), channel] > 127).all()
        assert (image[inner(~is_shown, steps), channel] < 128).all()
        drawn = sample["shapes"][sample["channel"] == channel].any(axis=0)
        assert np.array_equal(drawn, is_shown)
    for box, shape, points in zip(sample["boxes"], sample["shapes"], sample["points"], strict=True):
        rows, columns = np.nonzero(shape)
        if len(rows):
            assert (box[:2] - steps <= (columns.min(), rows.min())).all()
            assert (box[2:] + steps >= (columns.max() + 1, rows.max() + 1)).all()
        for x, y, _ in points[points[:, 2] > 0]:
            assert shape[max(int(y) - 2, 0) : int(y) + 3, max(int(x) - 2, 0) : int(x) + 3].any()


def samples_of(batch):
    return [{name: values[at] for name, values in batch.items()} for at in range(len(batch["index"]))]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(chains)
def test_all_annotations_stay_on_their_shapes(scenes, each_path, chain):
    crop, augment, seed = chain
    (batch,) = loader = packfmt.Loader(scenes, COUNT, crop=crop, augment=augment, seed=seed)
    assert (loader.stats().path, loader.stats().plain_pictures > 0) == (each_path, each_path == "plain")
    for sample in samples_of(batch):
        assert_in_line(sample, 2 + len(augment))


@given(chains)
def test_to_source_leads_back_to_the_written_keypoints(scenes, chain):
    crop, augment, seed = chain
    (batch,) = packfmt.Loader(
        scenes, COUNT, crop=crop, augment=augment, seed=seed, fields=["image", "points", "record", "channel"]
    )
    assert (batch["to_source"].dtype, batch["to_source"].shape) == (np.float64, (COUNT, 2, 3))
    for sample in samples_of(batch):
        matrix, written = sample["to_source"], scene(sample["index"])
        is_own = sample["record"] == sample["index"]
        for channel, points in zip(sample["channel"][is_own], sample["points"][is_own], strict=True):
            expected = np.array(written["points"][list(written["channel"]).index(channel)])[:, :2]
            order = -1 if np.linalg.det(matrix[:, :2]) < 0 else 1  # left and right change places in a mirror
            np.testing.assert_allclose(points[::order, :2] @ matrix[:, :2].T + matrix[:, 2], expected, atol=1e-3)


@given(crops(), st.integers(0, 99))
def test_a_box_is_tight_unless_it_is_rotated(scenes, crop, seed):
    (batch,) = packfmt.Loader(scenes, COUNT, crop=crop, augment=MOVES[1:2], seed=seed, min_box=2)
    for box, shape in zip(np.vstack(batch["boxes"]), np.vstack(batch["shapes"]), strict=True):
        rows, columns = np.nonzero(shape)
        assert abs(box - (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)).max() <= 1
        assert (box[2:] - box[:2]).min() >= 2 - 1e-4


@settings(max_examples=20)
@given(chains)
def test_each_view_has_its_own_annotations(scenes, chain):
    crop, augment, seed = chain
    (batch,) = packfmt.Loader(scenes, COUNT, views={"a": packfmt.View(crop, augment, 2)}, seed=seed)
    for at, view in np.ndindex(COUNT, 2):
        keys = {"image": "a"} | {name: f"a_{name}" for name in list(SCHEMA)[1:]}
        assert_in_line({name: batch[key][at][view] for name, key in keys.items()}, 2 + len(augment))


@settings(max_examples=20)
@given(chains)
def test_all_frames_of_a_clip_move_as_an_image_does(tmp_path_factory, chain):
    (crop, augment, seed), folder = chain, tmp_path_factory.mktemp("clips")
    images = [scene(number)["image"] for number in range(4)]
    stills = pack_of(folder / "a", {"image": Image()}, *({"image": image} for image in images))
    videos = pack_of(folder / "b", {"video": packfmt.Video(codec="tiles")}, *({"video": [one] * 3} for one in images))
    (still,), (moving,) = (
        packfmt.Loader(one, 4, crop=crop, augment=augment, seed=seed, shuffle=False) for one in (stills, videos)
    )
    assert np.array_equal(moving["video"], still["image"][:, None].repeat(3, axis=1))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """JPEGs in each orientation, and a PNG."""
    pixels = [synthetic_image(number, 70 + 9 * number, 120) for number in range(9)]
    stored = [encoded(one, quality=95, exif=turned(at)) if at else encoded(one, "PNG") for at, one in enumerate(pixels)]
    return pack_of(tmp_path_factory.mktemp("files") / "p", {"image": Image()}, *({"image": one} for one in stored))


@needs_core
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(chains, st.booleans())
def test_the_core_gives_what_the_reference_path_does(files, monkeypatch, chain, has_colour):
    crop, augment, seed = chain
    augment = augment + [A.ColorJitter(0.2)] * has_colour
    fast, plain = on_both_paths(monkeypatch, files, 9, crop=crop, augment=augment, seed=seed)
    assert max(map(distance, fast["image"], plain["image"])) < 0.6


def test_a_turn_is_exact_and_all_eight_are_drawn(tmp_path, each_path):
    image = synthetic_image(0, 24, 24)
    pack = pack_of(tmp_path / "p", {"image": Image()}, {"image": image})
    eight = [np.rot90(side, turns).tobytes() for side in (image, image[:, ::-1]) for turns in range(4)]
    for options, expected in (
        ({"flip": True}, {0, 4}),
        ({"flip": "vertical"}, {0, 6}),
        ({"flip": "both"}, {0, 2, 4, 6}),
        ({"turn": True}, {0, 1, 2, 3}),
        ({"turn": True, "flip": True}, set(range(8))),
    ):
        (batch,) = packfmt.Loader(pack, 400, repeats=400, crop=packfmt.RandomCrop(24, **options))
        found, counts = np.unique([eight.index(one.tobytes()) for one in batch["image"]], return_counts=True)
        assert (set(found), counts.min() > 240 / len(expected)) == (expected, True)


def test_a_mosaic_shows_four_records_of_its_batch_and_reads_each_once(tmp_path, monkeypatch, each_path):
    records = ({"image": np.full((30 + n, 50 - n, 3), 10 * n, np.uint8)} for n in range(1, 11))
    pack = pack_of(tmp_path / "p", {"image": Image()}, *records)
    loader, plain = (packfmt.Loader(pack, 5, crop=crop) for crop in (packfmt.Mosaic(64, fill=0), packfmt.Letterbox(64)))
    for batch, other in zip(loader, plain, strict=True):
        assert np.array_equal(batch["mosaic_index"][:, 0], other["index"])
        for image, indices in zip(batch["image"], batch["mosaic_index"], strict=True):
            assert (len(set(indices)), set(indices) <= set(batch["index"])) == (4, True)
            assert set(np.unique(image)) - {0} == set(10 * (indices + 1))
    reads = []
    before_reads(monkeypatch, lambda fd, offset, size: reads.append(size))
    costs = [(reads.clear(), list(packfmt.Loader(pack, 5, crop=one.crop)), sum(reads))[2] for one in (loader, plain)]
    assert costs[0] == costs[1] > 0
    (batch,) = packfmt.Loader(pack, 10, crop=packfmt.Mosaic(64, (1, 1), p=0))
    (boxed,) = packfmt.Loader(pack, 10, crop=packfmt.Letterbox(64))
    assert np.array_equal(batch["image"], boxed["image"])
    assert (batch["mosaic_index"] == batch["index"][:, None]).all()


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("low_is_first", [False, True])
def test_a_pair_keeps_its_scale_and_its_grid(tmp_path, each_path, scale, low_is_first):
    """The large image has a few pixels more than the small one covers, as in Set5 and BSD100."""
    lows = [synthetic_image(n, 20 + n, 31) for n in range(6)]
    pairs = [
        {"high": np.pad(low.repeat(scale, 0).repeat(scale, 1), [(0, n % scale), (0, 1), (0, 0)]), "low": low}
        for n, low in enumerate(lows)
    ]
    pack = pack_of(
        tmp_path / "p", dict.fromkeys(["high", "low"][:: -1 if low_is_first else 1], Image(codec="tiles")), *pairs
    )
    size = 12 if low_is_first else 12 * scale
    for crop in (
        packfmt.RandomCrop(size, flip="both", turn=True, keep_scale=True),
        packfmt.CenterCrop(size, keep_scale=True),
    ):
        (batch,) = packfmt.Loader(pack, 24, repeats=4, crop=crop)
        assert batch["low"].shape == (24, 12, 12, 3)
        assert np.array_equal(batch["low"].repeat(scale, 1).repeat(scale, 2), batch["high"])
    odd = pack_of(tmp_path / "q", pack.schema, *pairs, {"high": lows[0], "low": lows[0]})
    for source, options, message in (
        (pack, {"crop": packfmt.RandomCrop(12)}, "keep_scale=True"),
        (pack, {"crop": packfmt.CenterCrop(12)}, "keep_scale=True"),
        (pack, {"crop": crop, "augment": {"low": MOVES[:1]}}, "apart"),
        (odd, {"crop": crop}, "in record 6 it has"),
    ):
        with pytest.raises(UsageError, match=message):
            packfmt.Loader(source, 6, **options)
    (batch,) = packfmt.Loader(pack, 6, crop=packfmt.RandomCrop(12, keep_scale=False))
    assert batch["low"].shape == batch["high"].shape


def test_each_field_may_have_its_own_crop_augmentation_and_filter(tmp_path, each_path):
    image = synthetic_image(0, 40, 40)
    schema = {"left": Image(), "right": Image(), "other": Image(), "boxes": Boxes()}
    pack = pack_of(tmp_path / "p", schema, {"left": image, "right": image, "other": image, "boxes": [(4, 4, 8, 8)]})
    crop = {"left": packfmt.Resize((20, 20)), "right": packfmt.CenterCrop(10)}
    (batch,) = packfmt.Loader(pack, 1, crop=crop, augment={"right": [A.RandomSolarize(0, p=1)]})
    assert distance(batch["left"][0], PIL.Image.fromarray(image).resize((20, 20), PIL.Image.BILINEAR)) < 0.3
    np.testing.assert_equal((batch["right"][0], batch["other"][0]), (255 - image[15:25, 15:25], image))
    np.testing.assert_equal((batch["boxes"], batch["right_crop_box"]), ([[(2, 2, 4, 4)]], [(15, 15, 10, 10, 0)]))
    (batch,) = packfmt.Loader(pack, 1, crop=packfmt.Resize((80, 80), interpolation={"right": "nearest"}))
    assert np.array_equal(batch["right"][0], image.repeat(2, 0).repeat(2, 1))
    assert not np.array_equal(batch["left"], batch["right"])


def test_relative_boxes_are_shares_of_the_padded_batch(tmp_path):
    records = ({"image": synthetic_image(0, *size), "boxes": [(0, 0, 1, 1)]} for size in ((20, 40), (30, 20)))
    pack = pack_of(tmp_path / "p", {"image": Image(), "boxes": Boxes(relative=True)}, *records)
    (batch,) = packfmt.Loader(pack, 2, shuffle=False, crop=packfmt.Resize(short_side=20, multiple=16))
    assert (batch["image"].shape, batch["image_size"].tolist()) == ((2, 32, 48, 3), [[20, 40], [30, 20]])
    np.testing.assert_allclose(np.vstack(batch["boxes"]), [(0, 0, 40 / 48, 20 / 32), (0, 0, 20 / 48, 30 / 32)])


def test_h264_clips_are_turned_and_rotated_as_their_frames_are(tmp_path, each_path):
    video = pack_of(tmp_path / "a", {"video": packfmt.Video(codec="h264")}, {"video": moving_frames(0, 4, 46, 64)})
    frames = pack_of(tmp_path / "b", {"video": packfmt.Video(codec="tiles")}, video[0])
    for crop in (
        packfmt.RandomCrop(40, flip="both", turn=True),
        packfmt.Mosaic(48),
        packfmt.Resize(short_side=30, multiple=16),
    ):
        options = {"crop": crop, "augment": [A.RandomAffine(30, p=0.5)], "repeats": 8}
        (found,), (expected,) = (packfmt.Loader(pack, 8, **options) for pack in (video, frames))
        assert distance(found["video"], expected["video"]) < 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"crop": packfmt.RandomCrop((8, 9), turn=True)}, "square"),
        (lambda: {"crop": packfmt.Letterbox(8, flip="horizontally")}, "flip"),
        (lambda: {"crop": packfmt.Letterbox(8, flip=0.1)}, "True or False"),
        (lambda: {"crop": packfmt.RandomCrop(8, keep_scale=4)}, "True or False"),
        (lambda: {"crop": packfmt.RandomCrop(64, resize=64, zoom=(0.9, 2))}, "pad_if_needed"),
        (lambda: {"crop": packfmt.Resize(short_side=1333, max_side=800)}, "change places"),
        (lambda: {"crop": packfmt.Resize(800)}, "short_side=800"),
        (lambda: {"crop": packfmt.Resize((8, 8), short_side=8)}, "either"),
        (lambda: {"crop": packfmt.Buckets(512)}, "512 \\* 512"),
        (lambda: {"crop": packfmt.Mosaic(64)}, "mask_fill"),
        (lambda: {"crop": packfmt.Mosaic(64, mask_fill=9), "decode": False}, "decoded"),
        (lambda: {"crop": packfmt.Resize(short_side=8)}, "mask_fill"),
        (lambda: {"crop": packfmt.RandomCrop(8), "augment": [A.RandomAffine(9)]}, "mask_fill"),
        (lambda: {"crop": {"mask": packfmt.RandomCrop(8)}}, "follow the first image"),
        (lambda: {"augment": [A.RandomAffine(-3)]}, "degrees"),
        (lambda: {"min_box": 2, "fields": ["image"]}, "needs Boxes"),
    ],
)
def test_what_cannot_work_is_refused_at_once(scenes, make, message):
    with pytest.raises(UsageError, match=message):
        packfmt.Loader(scenes, 2, **make())
