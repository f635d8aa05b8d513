"""Masks, and images of any type, through the core: against the reference path, and against torch."""

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
from helpers import distance, encoded, needs_core, on_both_paths, pack_of, scan, synthetic_image, turned

import packfmt
from packfmt import Image, Mask, Video
from packfmt import augment as A
from packfmt.codecs.render.resizing import resized

pytestmark = needs_core

TYPES = [
    ("uint8", 1),
    ("uint8", 3),
    ("uint8", 4),
    ("uint16", 1),
    ("uint16", 13),
    ("int16", 2),
    ("float16", 3),
    ("float32", 1),
]
CROPS = [
    packfmt.RandomResizedCrop(33, flip=True),
    packfmt.RandomResizedCrop((20, 90), flip=True, interpolation="bicubic"),
    packfmt.RandomResizedCrop(50, flip=True, interpolation="nearest"),
    packfmt.RandomCrop(60, 9, flip=True, fill={"image": 7}, mask_fill=-100),
    packfmt.CenterCrop(30, 41, mask_fill=0),
    packfmt.Letterbox(100, flip=True, mask_fill=255),
]


def assert_equal_but_for_rounding(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    allowed = {"uint8": 3, "float16": 1, "float32": 0.05}.get(found.dtype.name, 1)
    np.testing.assert_allclose(found.astype(float), expected.astype(float), atol=allowed)
    assert distance(found, expected) < 0.1 * allowed


def ids(seed, step=1):
    return np.random.default_rng(seed).integers(0, 9, (70, 83)) * step


@pytest.mark.parametrize("stored", [{"codec": "tiles"}, {"raw": (70, 83)}], ids=["tiles", "raw"])
@pytest.mark.parametrize(("dtype", "channels"), TYPES)
def test_every_crop_of_every_type_is_the_reference_paths(tmp_path, monkeypatch, dtype, channels, stored):
    schema = {"image": Image(channels=channels, dtype=dtype, **stored), "mask": Mask(codec=stored.get("codec"))}
    records = [{"image": scan(n, dtype, channels, 70, 83), "mask": ids(n, 1 + 40 * (n == 0))} for n in range(5)]
    pack = pack_of(tmp_path / "p", schema, *records)
    for crop in CROPS:
        fast, plain = on_both_paths(monkeypatch, pack, 5, crop=crop)
        assert_equal_but_for_rounding(fast["image"], plain["image"])
        np.testing.assert_array_equal(fast["mask"], plain["mask"], strict=True)


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 3), ("uint8", 4), ("uint16", 1)])
def test_turned_pngs_are_the_reference_paths(tmp_path, monkeypatch, dtype, channels):
    files = [encoded(scan(n, dtype, channels, 70, 83).squeeze(), "PNG", exif=turned(n)) for n in range(1, 9)]
    pack = pack_of(tmp_path / "p", {"image": Image(channels=channels, dtype=dtype)}, *({"image": one} for one in files))
    for crop in CROPS:
        fast, plain = on_both_paths(monkeypatch, pack, 8, crop=crop)
        assert distance(fast["image"], plain["image"]) < 0.3


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(17, 31), (90, 100)])
def test_bands_are_resized_as_torch_does(each_path, interpolation, size):
    torch = pytest.importorskip("torch")
    bands = scan(0, "float32", 5)
    tensor = torch.from_numpy(bands).permute(2, 0, 1)[None]
    expected = torch.nn.functional.interpolate(tensor, size, mode=interpolation, antialias=True)[0].permute(1, 2, 0)
    np.testing.assert_allclose(resized(bands, size, interpolation), expected, atol=0.02)


def test_every_float16_survives_a_resize_that_changes_nothing():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(1, -1, 1)
    np.testing.assert_array_equal(resized(halves.repeat(2, axis=0), (1, 1 << 16)), halves)


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float16"])
def test_an_overshoot_stops_at_the_dtypes_limits(each_path, dtype):
    limits = np.finfo(dtype) if dtype == "float16" else np.iinfo(dtype)
    edge = np.array([limits.min, limits.max], dtype).repeat(4).reshape(1, 8, 1)
    found = resized(edge, (1, 40), "bicubic").ravel()
    assert (np.diff(found.astype(float))[12:28] >= 0).all()
    assert (found.min(), found.max()) == (limits.min, limits.max)


def test_a_hole_spreads_only_as_far_as_the_filter():
    depth = np.ones((40, 40, 1), np.float32)
    depth[20, 20] = np.nan
    assert np.isnan(resized(depth, (20, 20))).sum() == 4


@pytest.mark.parametrize("size", [(32, 128), (64, 128), (200, 40)])
def test_cubic_passes_go_in_the_order_of_pillow_13(each_path, size):
    page = PIL.Image.new("RGB", (100, 320), "white")
    PIL.ImageDraw.Draw(page).text((2, 0), "abcdefgh WXYZ ijklmnop\n" * 25, "black")
    between = (100, size[0]) if 320 - size[0] > 2 * (100 - size[1]) else (size[1], 320)
    expected = page.resize(between, PIL.Image.Resampling.BICUBIC).resize(size[::-1], PIL.Image.Resampling.BICUBIC)
    assert distance(resized(np.asarray(page), size, "bicubic"), expected) < 0.05


@pytest.mark.parametrize(("dtype", "channels"), TYPES)
def test_augmentations_are_the_reference_paths(tmp_path, monkeypatch, dtype, channels):
    schema = {"image": Image(channels=channels, dtype=dtype, codec="tiles")}
    pack = pack_of(tmp_path / "p", schema, *({"image": scan(n, dtype, channels)} for n in range(6)))
    augment = [A.GaussianBlur((9, 5), p=0.7), A.ColorJitter(0.3, 0.3, 0.5 * (channels in (1, 3)))]
    augment += [A.RandomGrayscale(0.3)] * (channels == 3)
    fast, plain = on_both_paths(monkeypatch, pack, 6, augment=augment)
    assert_equal_but_for_rounding(fast["image"], plain["image"])
    assert distance(fast["image"], next(iter(packfmt.Loader(pack, 6)))["image"]) > 3


def test_deep_augmentations_have_torchvisions_meanings(tmp_path, each_path):
    torch, functional = pytest.importorskip("torch"), pytest.importorskip("torchvision.transforms.v2.functional")
    pixels = np.float32(synthetic_image(0) / 1000 + 0.3)
    pack = pack_of(tmp_path / "p", {"image": Image(dtype="float32")}, {"image": pixels})
    for augmentation, reference in (
        (A.GaussianBlur(7, 1.5), lambda x: functional.gaussian_blur(x, 7, 1.5)),
        (A.ColorJitter(brightness=(1.2, 1.2)), lambda x: functional.adjust_brightness(x, 1.2)),
        (A.ColorJitter(contrast=(1.4, 1.4)), lambda x: functional.adjust_contrast(x, 1.4)),
        (A.ColorJitter(saturation=(0.3, 0.3)), lambda x: functional.adjust_saturation(x, 0.3)),
        (A.RandomGrayscale(1), lambda x: functional.rgb_to_grayscale(x, 3)),
    ):
        (batch,) = packfmt.Loader(pack, 1, augment=[augmentation])
        expected = reference(torch.from_numpy(pixels).permute(2, 0, 1)).permute(1, 2, 0)
        np.testing.assert_allclose(batch["image"][0], expected, atol=1e-4)


def test_a_grey_image_takes_every_augmentation(tmp_path):
    grey = synthetic_image(0)[..., 0]
    fields = {"grey": Image(channels=1), "rgb": Image()}
    packs = [pack_of(tmp_path / name, {"image": field}, *[{"image": grey}] * 30) for name, field in fields.items()]
    found, expected = (next(iter(packfmt.Loader(pack, 30, augment=[A.RandAugment(3, 20)]))) for pack in packs)
    assert np.array_equal(found["image"], expected["image"][..., :1])


def test_a_pair_is_augmented_alike_and_a_depth_map_is_not(tmp_path):
    deep, pixels = Image(channels=1, dtype="uint16"), scan(0, "uint16", 1)
    schema = {"noisy": deep, "clean": deep, "depth": Image(channels=1, dtype="float32")}
    (batch,) = packfmt.Loader(
        pack_of(tmp_path / "p", schema, dict.fromkeys(schema, pixels)), 1, augment=A.ColorJitter(0.5)
    )
    assert np.array_equal(batch["noisy"], batch["clean"])
    assert (np.array_equal(batch["depth"][0], pixels), np.array_equal(batch["noisy"][0], pixels)) == (True, False)


@pytest.mark.parametrize("codec", ["jpeg", "tiles"])
def test_a_clip_of_depth_keeps_its_values(tmp_path, monkeypatch, codec):
    frames = np.stack([scan(n, "uint16", 1) for n in range(6)])
    pack = pack_of(tmp_path / "p", {"video": Video(channels=1, dtype="uint16", codec=codec)}, {"video": frames})
    for batch in on_both_paths(monkeypatch, pack, 1, clip=packfmt.Clip(3, 2), crop=packfmt.CenterCrop((20, 30))):
        np.testing.assert_array_equal(batch["video"][0], frames[batch["frame_index"][0], 10:30, 13:43], strict=True)
