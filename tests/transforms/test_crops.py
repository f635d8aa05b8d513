"""The fast decoding paths against Pillow and torchvision."""

import numpy as np
import PIL.Image
import pytest
import torch
from helpers import distance, encoded, pillow_rgb, synthetic_image
from torchvision import transforms
from torchvision.transforms import functional, v2

import packfmt
from packfmt.codecs.image.jpeg import encode_jpeg


@pytest.fixture(scope="module")
def mixed_pack(tmp_path_factory):
    """Every kind of file that takes another path through the decoder."""
    path = tmp_path_factory.mktemp("crops") / "p"
    large, small = PIL.Image.fromarray(synthetic_image(0, 611, 833)), synthetic_image(1, 97, 61)
    files = [encoded(large, subsampling=n) for n in (0, 1, 2)] + [encoded(large, progressive=True)]
    files += [encoded(large.convert(mode)) for mode in ("L", "CMYK")] + [
        encoded(small, kind) for kind in ("PNG", "WEBP", "JPEG")
    ]
    files += [encode_jpeg(pixels, quality) for pixels in (np.asarray(large), small) for quality in (90, 97)]
    with packfmt.Writer(path, {"image": packfmt.Image()}) as writer:
        writer.write_batch({"image": files * 3})
    return packfmt.open(path)


def samples(pack, crop):
    for batch in packfmt.Loader(pack, 8, crop=crop):
        assert batch["crop_box"].dtype == np.int32
        for index, image, box in zip(batch["index"], batch["image"], batch["crop_box"].tolist(), strict=True):
            yield (
                PIL.Image.fromarray(pillow_rgb(pack.raw(index)["image"])),
                image[:, ::-1] if box[4] else image,
                box[:4],
            )


@pytest.mark.parametrize("size", [(224, 224), (40, 64)])
def test_random_resized_crop_is_within_a_grey_level_of_pillow(mixed_pack, size):
    distances = [
        distance(found, functional.resized_crop(whole, *box, size))
        for whole, found, box in samples(mixed_pack, packfmt.RandomResizedCrop(size, flip=True))
    ]
    assert np.mean(distances) < 0.7
    assert max(distances) < 2.5


@pytest.mark.parametrize(
    ("crop", "reference"),
    [
        (packfmt.CenterCrop(56, resize=64), transforms.Compose([transforms.Resize(64), transforms.CenterCrop(56)])),
        (packfmt.CenterCrop(224, 256), transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])),
        (packfmt.CenterCrop(90, resize=70), transforms.Compose([transforms.Resize(70), transforms.CenterCrop(90)])),
        (packfmt.CenterCrop((80, 70)), transforms.CenterCrop((80, 70))),
        (packfmt.Resize((100, 120)), transforms.Resize((100, 120))),
    ],
)
def test_fixed_crops_are_torchvisions(mixed_pack, crop, reference):
    assert np.mean([distance(found, reference(whole)) for whole, found, _ in samples(mixed_pack, crop)]) < 1


@pytest.mark.parametrize("interpolation", ["nearest", "bicubic"])
def test_other_interpolations_are_torchvisions(mixed_pack, interpolation):
    mode = transforms.InterpolationMode(interpolation)
    references = {
        packfmt.RandomResizedCrop(224, flip=True, interpolation=interpolation): (
            lambda whole, box: functional.resized_crop(whole, *box, (224, 224), mode)
        ),
        packfmt.Resize((200, 300), interpolation=interpolation): (
            lambda whole, _: functional.resize(whole, (200, 300), mode)
        ),
        packfmt.CenterCrop(224, 256, interpolation=interpolation): (
            lambda whole, _: functional.center_crop(functional.resize(whole, 256, mode), 224)
        ),
    }
    for crop, reference in references.items():
        distances = [distance(found, reference(whole, box)) for whole, found, box in samples(mixed_pack, crop)]
        assert np.mean(distances) < 0.1, crop


def test_an_interpolation_that_is_unknown_or_unused_is_refused(mixed_pack):
    with pytest.raises(packfmt.UsageError, match="bicubic"):
        packfmt.RandomResizedCrop(224, interpolation="hamming")
    with pytest.raises(packfmt.UsageError, match="resizes nothing"):
        packfmt.Loader(mixed_pack, 4, crop=packfmt.CenterCrop(224, interpolation="bicubic"))


def test_random_crop_is_exact(mixed_pack):
    for whole, found, box in samples(mixed_pack, packfmt.RandomCrop(64, padding=20, flip=True)):
        assert np.array_equal(found, functional.crop(whole, *box))


@pytest.mark.parametrize("size", [(300, 400), (500, 40)])
def test_boxes_are_distributed_as_torchvisions(size):
    torch.manual_seed(0)
    crop = packfmt.RandomResizedCrop(8, flip=True)
    ours = crop.draw(
        np.tile(size, (3000, 1)), np.random.default_rng(0).integers(2**63, size=3000).astype(np.uint64)
    ).as_array()
    theirs = [
        transforms.RandomResizedCrop.get_params(torch.empty(3, *size), crop.scale, crop.ratio) for _ in range(3000)
    ]
    quantiles = [np.quantile(boxes, [0.1, 0.5, 0.9], axis=0) for boxes in (ours[:, :4], theirs)]
    assert np.abs(quantiles[0] - quantiles[1]).max() < 0.04 * max(size)
    assert 0.46 < ours[:, 4].mean() < 0.54


@pytest.mark.parametrize("field", [packfmt.Image(raw=(20, 24)), packfmt.Array("uint8", (20, 24, 3))])
@pytest.mark.parametrize(
    "crop", [packfmt.RandomCrop(20, (3, 5), flip=True), packfmt.RandomResizedCrop(16, flip=True), packfmt.CenterCrop(9)]
)
def test_raw_pixels_crop_as_encoded_ones_do(tmp_path, field, crop):
    epochs = []
    for name, kind in (("raw", field), ("png", packfmt.Image())):
        with packfmt.Writer(tmp_path / name, {"image": kind}) as writer:
            writer.write_batch({"image": [synthetic_image(n, 20, 24) for n in range(30)]})
        epochs.append(list(packfmt.Loader(tmp_path / name, 7, crop=crop, shuffle=False)))
    np.testing.assert_equal(*epochs)


def test_a_mask_follows_its_image_and_keeps_its_ids(mask_pack):
    for batch in packfmt.Loader(mask_pack, 4, crop=packfmt.RandomResizedCrop(50, flip=True)):
        for index, mask, (*box, flipped) in zip(batch["index"], batch["mask"], batch["crop_box"].tolist(), strict=True):
            whole = PIL.Image.fromarray(mask_pack[index]["mask"].astype(np.int32))
            expected = np.asarray(functional.resized_crop(whole, *box, (50, 50), transforms.InterpolationMode.NEAREST))
            assert np.array_equal(mask, expected[:, ::-1] if flipped else expected)
        assert (batch["image"][..., 0].astype(int) // 64 * 100 == batch["mask"]).mean() > 0.9


def test_letterbox_is_a_resize_and_a_pad(mixed_pack):
    for whole, found, _ in samples(mixed_pack, packfmt.Letterbox((120, 150), flip=True, fill=(1, 114, 250))):
        scale = min(120 / whole.height, 150 / whole.width)
        height, width = round(whole.height * scale), round(whole.width * scale)
        expected = PIL.Image.new("RGB", (150, 120), (1, 114, 250))
        expected.paste(functional.resize(whole, (height, width)), ((150 - width) // 2, (120 - height) // 2))
        assert distance(found, expected) < 0.6


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_zoom_is_a_resize_before_the_crop(mixed_pack, interpolation):
    crop = packfmt.RandomCrop(130, flip=True, zoom=(2, 2), pad_if_needed=True, interpolation=interpolation, fill=77)
    for whole, found, (top, left, *_) in samples(mixed_pack, crop):
        doubled = functional.resize(
            whole, (2 * whole.height, 2 * whole.width), transforms.InterpolationMode(interpolation)
        )
        padded = functional.pad(doubled, 20, 77)
        corners = [(2 * top + 20 + down, 2 * left + 20 + across) for down in (-1, 0, 1) for across in (-1, 0, 1)]
        assert min(distance(found, functional.crop(padded, *corner, 130, 130)) for corner in corners) < 0.2


def test_zoom_and_pad_if_needed_are_drawn_over_their_whole_ranges():
    sizes, keys = np.tile((100, 20), (3000, 1)), np.arange(3000, dtype=np.uint64)
    boxes = packfmt.RandomCrop(32, 2, pad_if_needed=True).draw(sizes, keys).as_array()
    theirs = v2.RandomCrop(32, 2, pad_if_needed=True)
    drawn = [theirs.make_params([torch.empty(3, 100, 20)]) for _ in range(3000)]
    assert set(boxes[:, 0]) == {one["top"] - one["padding"][1] for one in drawn}
    assert set(boxes[:, 1]) == {one["left"] - one["padding"][0] for one in drawn}
    factors = 8 / packfmt.RandomCrop(8, zoom=(0.5, 2)).draw(sizes, keys).regions[:, 2]
    assert np.quantile(factors, [0, 0.5, 1]) == pytest.approx([0.5, 1.25, 2], abs=0.04)
    with pytest.raises(packfmt.UsageError, match="pad_if_needed=True"):
        packfmt.RandomCrop(32).draw(sizes, keys)


@pytest.mark.parametrize("options", [{"fill": 256}, {"fill": (1, 2)}, {"mask_fill": 70000}, {"zoom": (2, 1)}])
def test_wrong_keywords_are_refused(options):
    with pytest.raises(packfmt.UsageError, match=next(iter(options))):
        packfmt.RandomCrop(32, **options)


def test_torchvisions_interpolation_is_not_taken_for_flip():
    from torchvision.transforms import InterpolationMode

    for interpolation in ("bicubic", InterpolationMode.BICUBIC):
        with pytest.raises(packfmt.UsageError, match="interpolation="):
            packfmt.RandomResizedCrop(32, (0.1, 1), (0.75, 1.3), interpolation)
    assert packfmt.RandomResizedCrop(32, flip=1).flip is True
