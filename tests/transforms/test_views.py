"""Views, repeats, metadata among the fields, and setting a loader's attributes."""

import pickle
from collections import Counter

import numpy as np
import PIL.Image
import pytest
from helpers import damage_record, distance, encoded, indices_of, needs_core, synthetic_image

import packfmt
from packfmt import View
from packfmt import augment as A
from packfmt.codecs.image import codec as images

CROP = packfmt.RandomResizedCrop(24, flip=True)
VIEWS = {"large": View(packfmt.RandomCrop(36, flip=True), count=2), "small": View(CROP, count=3)}


def cut(pixels, box, size, resampling=PIL.Image.Resampling.BILINEAR):
    top, left, height, width, is_flipped = box
    part = np.asarray(
        PIL.Image.fromarray(pixels[top : top + height, left : left + width]).resize(size[::-1], resampling)
    )
    return part[:, ::-1] if is_flipped else part


def assert_views_are_their_boxes(batch, whole_of, views=VIEWS):
    """`whole_of(n, clip)` gives the frames that sample n has in a clip."""
    for name, view in views.items():
        boxes = batch[f"{name}_crop_box"]
        for n, *clip, v in np.ndindex(boxes.shape[:-1]):
            expected = [cut(frame, boxes[(n, *clip, v)], view.crop.size) for frame in whole_of(n, tuple(clip))]
            assert distance(batch[name][n][(*clip, v)].reshape(np.shape(expected)), expected) < 0.3


def test_each_view_of_an_image_has_its_own_box(photo_pack, each_path):
    loader = packfmt.Loader(photo_pack, 16, views=VIEWS)
    for batch in loader:
        count = len(batch["index"])
        described = [f"{view}_{key}" for view in VIEWS for key in ("crop_box", "to_source")]
        assert list(batch) == ["large", "small", "label", "key", "index", *described]
        assert (batch["large"].shape, batch["small_crop_box"].shape) == ((count, 2, 36, 36, 3), (count, 3, 5))
        assert len(np.unique(batch["small_crop_box"].reshape(-1, 5), axis=0)) > 2.9 * count
        assert_views_are_their_boxes(batch, lambda n, _, batch=batch: [photo_pack[batch["index"][n]]["image"]])
    assert loader.stats()[f"{each_path}_pictures"] == 60


@pytest.mark.parametrize(
    ("clip", "shape"),
    [(packfmt.Clip(5, 2), (3, 5)), (lambda count, rng: rng.integers(count, size=(4, 2)), (4, 3, 2)), (None, None)],
)
def test_each_view_of_each_clip_has_its_own_box(video_pack, each_path, clip, shape):
    for batch in packfmt.Loader(video_pack, 4, views=VIEWS, clip=clip):

        def frames(n, clip, batch=batch):
            return video_pack.frames(batch["index"][n], batch["frame_index"][n][clip])

        assert batch["small"].shape == (4, *shape, 24, 24, 3) if shape else isinstance(batch["small"], list)
        assert len(np.unique(batch["small_crop_box"].reshape(-1, 5), axis=0)) > 0.9 * batch["small_crop_box"].size / 5
        assert_views_are_their_boxes(batch, frames)


def test_other_images_and_masks_follow_each_view_of_each_clip(tmp_path, each_path):
    schema = {"video": packfmt.Video(), "still": packfmt.Image(), "mask": packfmt.Mask()}
    with packfmt.Writer(tmp_path / "p", schema) as writer:
        for n in range(3):
            writer.write(
                {"video": [synthetic_image(n)] * 4, "still": synthetic_image(n), "mask": synthetic_image(n)[..., 0]}
            )
    (batch,) = packfmt.Loader(tmp_path / "p", 3, views=VIEWS, clip=lambda count, rng: [[0, 1], [1, 3]])
    assert np.array_equal(batch["small_still"], batch["small"][:, :, :, 1])
    assert np.array_equal(batch["large_mask"], batch["large_still"][..., 0])


def test_clips_that_differ_in_number_are_refused(video_pack):
    with pytest.raises(packfmt.UsageError, match="same number of clips"):
        list(packfmt.Loader(video_pack, 12, views=VIEWS, clip=lambda count, rng: np.zeros((count, 2), int)))


@pytest.mark.parametrize("field", [packfmt.Image(), packfmt.Image(raw=(40, 56)), packfmt.Array("uint8", (40, 56, 3))])
def test_a_image_is_read_and_decoded_once(tmp_path, monkeypatch, field):
    with packfmt.Writer(tmp_path / "p", {"image": field}) as writer:
        images_given = [synthetic_image(n) for n in range(20)]
        writer.write_batch(
            {"image": [encoded(one, "BMP") if field == packfmt.Image() else one for one in images_given]}
        )
    decoded, opened = [], images.opened
    monkeypatch.setattr(images, "opened", lambda *arguments: decoded.append(1) or opened(*arguments))
    loader, plain = packfmt.Loader(tmp_path / "p", 3, views=VIEWS), packfmt.Loader(tmp_path / "p", 3, decode=False)
    for batch in loader:
        assert_views_are_their_boxes(batch, lambda n, _, batch=batch: [synthetic_image(batch["index"][n])])
    assert len(decoded) == (20 if field == packfmt.Image() else 0)
    assert len(list(plain)) == 7
    assert loader.stats().bytes_read < 2.1 * plain.stats().bytes_read  # either may have begun on the next epoch


@needs_core
def test_views_of_a_large_jpeg_share_the_finest_scale(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image()}) as writer:
        writer.write({"image": encoded(synthetic_image(0, 1300, 1500), quality=90)})
    pack, coarse = packfmt.open(tmp_path / "p"), View(packfmt.RandomResizedCrop(64, (0.8, 1)), count=2)
    for views in ({"coarse": coarse}, {"coarse": coarse, "fine": VIEWS["large"]}):
        (batch,) = packfmt.Loader(pack, 1, views=views)
        found, expected = batch["coarse"][0, 1], cut(pack[0]["image"], batch["coarse_crop_box"][0, 1], (64, 64))
        assert distance(found, expected) < 0.1 if "fine" in views else 0.1 < distance(found, expected) < 1


def test_a_views_draws_do_not_depend_on_the_other_views(photo_pack):
    view = View(CROP, [A.ColorJitter(0.5)], 2)
    (alone,), (both,) = (packfmt.Loader(photo_pack, 60, views=v) for v in ({"a": view}, {"b": view, "a": view}))
    assert (np.array_equal(alone["a"], both["a"]), np.array_equal(both["b"], both["a"])) == (True, False)


@pytest.mark.parametrize("size", [(30, 70), (70, 30)])
def test_three_crop_gives_both_ends_and_the_middle(tmp_path, size):
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image()}) as writer:
        writer.write_batch({"image": [pixels := synthetic_image(0, *size), np.repeat(pixels, 2, 0).repeat(2, 1)]})
    (batch,) = packfmt.Loader(tmp_path / "p", 2, shuffle=False, views={"v": View(packfmt.ThreeCrop(30, resize=30))})
    expected = [pixels.take(range(start, start + 30), np.argmax(size)) for start in (0, 20, 40)]
    assert np.array_equal(batch["v"][0], expected)
    assert distance(batch["v"][1], expected) < 1.5


def test_views_pass_through_a_transform_padding_and_stand_ins(photos, tmp_path):
    packfmt.build(photos, tmp_path / "p")
    sound = packfmt.open(packfmt.build(photos, tmp_path / "sound"))
    damage_record(tmp_path / "p", 3)
    options = {"views": VIEWS, "pad_last": True, "on_error": "skip", "transform": lambda sample, rng: sample}
    with pytest.warns(packfmt.PackWarning, match="Skipped"):
        batches = list(packfmt.Loader(tmp_path / "p", 16, **options))
    assert sum(batch["valid"].sum() for batch in batches) == 59
    for batch in batches:
        assert_views_are_their_boxes(batch, lambda n, _, batch=batch: [sound[batch["index"][n]]["image"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": VIEWS, "crop": CROP}, "takes the place"),
        ({"views": VIEWS, "decode": False}, "decoded"),
        ({"views": {"label": View(CROP)}}, "the key 'label'"),
        ({"views": {"index": View(CROP)}}, "the key 'index'"),
        ({"views": {"a": View(CROP), "a_mask": View(CROP)}}, "the key 'a_mask'"),
        ({"views": [View(CROP)]}, "a dict"),
        ({"views": {"a": CROP}}, "a dict"),
        ({"views": VIEWS, "fields": ["label"]}, "views need an image"),
        ({"crop": packfmt.ThreeCrop(8)}, "View"),
        ({"repeats": 0}, "repeats"),
    ],
)
def test_what_cannot_work_is_refused_at_once(mask_pack, options, message):
    with pytest.raises(packfmt.UsageError, match=message):
        packfmt.Loader(mask_pack, 4, **options)


def samples_of(batches):
    return {
        (int(index), int(draw)): pixels.tobytes()
        for batch in batches
        for index, draw, pixels in zip(batch["index"], batch["draw"], batch["v"], strict=True)
    }


@pytest.mark.parametrize("kind", ["images", "clips"])
def test_repeats_and_views_are_the_same_on_any_ranks_and_across_a_resume(photo_pack, video_pack, kind):
    pack, draws = (photo_pack, 3) if kind == "images" else (video_pack, 6)
    options = {"views": {"v": View(CROP, [A.RandAugment()], 2)}, "repeats": 3}
    options |= {"clip": packfmt.Clip(2, per_video=2)} if kind == "clips" else {}
    whole = samples_of(packfmt.Loader(pack, 7, **options))
    assert sorted(whole) == [(index, draw) for index in range(len(pack)) for draw in range(draws)]
    assert len(set(whole.values())) == len(whole)
    batches = []
    for rank in range(2):
        with packfmt.Loader(pack, 5, rank=rank, world_size=2, **options) as loader:
            batches += [batch for _, batch in zip(range(3), loader, strict=False)]
    for rank in range(3):
        later = packfmt.Loader(pack, 4, rank=rank, world_size=3, **options)
        later.load_state_dict(loader.state_dict())
        batches += later
    assert (samples_of(batches), len(indices_of(batches))) == (whole, len(whole))


def test_repeats_are_read_once_and_belong_to_the_state(photo_pack):
    loader, plain = packfmt.Loader(photo_pack, 8, decode=False, repeats=5), packfmt.Loader(photo_pack, 8, decode=False)
    assert (Counter(indices_of(loader)), len(indices_of(plain))) == (dict.fromkeys(range(60), 5), 60)
    assert loader.stats().bytes_read < 2.1 * plain.stats().bytes_read
    for first, second in ((loader, plain), (plain, loader)):
        with pytest.raises(packfmt.UsageError, match=r"differs in repeats \(saved \d, now \d\)\. "):
            first.load_state_dict(second.state_dict())


def test_fields_may_name_facts(photos, video_pack, tmp_path):
    pack = packfmt.open(packfmt.build(photos, tmp_path / "p", max_side=40))[::-2]
    for source, names in (
        (pack, ["position", "original_width", "image.height"]),
        (video_pack, ["frames", ".position"]),
    ):
        for batch in packfmt.Loader(source, 7, fields=["label", *names]):
            assert list(batch) == ["label", "index", *names]
            assert all(np.array_equal(batch[name], source.column(name)[batch["index"]]) for name in names)
    with pytest.raises(KeyError, match="no field 'frames'"):
        packfmt.Loader(pack, 7, fields=["frames"])


def test_crop_augment_and_views_take_effect_at_the_next_loop(photo_pack):
    def expected(epoch, **options):
        fresh = packfmt.Loader(photo_pack, 30, **options)
        fresh.set_epoch(epoch)
        return list(fresh)

    loader, larger, grey = packfmt.Loader(photo_pack, 30, crop=CROP), packfmt.CenterCrop(32), A.RandomGrayscale(1)
    for batch in loader:
        loader.crop = larger
        assert batch["image"].shape[1] == 24
    np.testing.assert_equal(list(loader), expected(1, crop=larger))
    loader.augment = []
    loader.augment.append(grey)
    np.testing.assert_equal(list(loader), expected(2, crop=larger, augment=[grey]))
    loader.views = VIEWS
    with pytest.raises(packfmt.UsageError, match="set them to None"):
        list(loader)
    loader.crop = loader.augment = None
    np.testing.assert_equal(list(pickle.loads(pickle.dumps(loader))), expected(3, views=VIEWS))
    with pytest.raises(packfmt.UsageError, match="crop must be"):
        loader.crop = 224
    assert loader.crop is None


@pytest.mark.parametrize("module", ["packfmt", "packfmt.torch"])
def test_setting_any_other_argument_takes_effect_or_is_refused(photo_pack, module):
    adapter = pytest.importorskip(module, exc_type=ImportError)
    kinds = [kind for kind in adapter.Loader.__mro__ if kind.__name__ == "Loader"]
    names = {name for kind in kinds for name in kind.__init__.__annotations__} - {"keywords", "return"}
    loader = kinds[0](photo_pack, 30, seed=3)
    for name in names - {"crop", "augment", "views", "threads", "device"}:
        with pytest.raises(packfmt.UsageError, match="cannot be set"):
            setattr(loader, name, 7)
    loader.threads = 5
    assert ([len(batch["index"]) for batch in loader], loader.batch_size, loader.stats().threads) == ([30, 30], 30, 5)
