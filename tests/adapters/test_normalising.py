"""Views, boxes and deep images as tensors, and which of them `mean` and `std` act on."""

import numpy as np
import pytest
import torch
from gpus import DEVICES
from helpers import synthetic_image

import packfmt
import packfmt.torch
from packfmt import Image, View
from packfmt import augment as A

CROP = packfmt.RandomResizedCrop((20, 24), flip=True)
TRANSFORMS = [None, lambda sample, rng: sample]


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    path = tmp_path_factory.mktemp("normalising") / "p"
    schema = {"image": Image(), "grey": Image(channels=1), "depth": Image(channels=1, dtype="uint16")}
    with packfmt.Writer(path, schema | {"mask": packfmt.Mask(), "boxes": packfmt.Boxes(), "label": int}) as writer:
        for n in range(3):
            red = synthetic_image(n)[..., 0]
            writer.write(
                {
                    "image": synthetic_image(n),
                    "grey": red,
                    "depth": red * 99.0,
                    "mask": red,
                    "boxes": [(0, 0, 56, 40)],
                    "label": n,
                }
            )
    return packfmt.open(path)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_views_of_images_have_their_channels_after_v(pack, each_path, transform, device):
    options = {"views": {"v": View(CROP, [A.ColorJitter(0.4)], 4)}, "transform": transform}
    (plain,) = packfmt.Loader(pack, 3, **options)
    (batch,) = packfmt.torch.Loader(pack, 3, mean=0.5, std=0.25, device=device, **options)
    assert (batch["v"].shape, batch["v"].device.type) == ((3, 4, 3, 20, 24), device)
    np.testing.assert_allclose(batch["v"].cpu().movedim(2, -1), (plain["v"] / 255 - 0.5) / 0.25, atol=1e-5)
    for name in ("v_grey", "v_depth"):
        np.testing.assert_array_equal(batch[name].cpu().movedim(2, -1).numpy(), plain[name], strict=True)
    assert (batch["v_mask"].dtype, batch["v_mask"].shape) == (torch.int64, (3, 4, 20, 24))
    assert batch["v_boxes"][2][3].tolist() == [[0, 0, 24, 20]]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_views_of_clips_have_their_channels_before_t(video_pack, transform):
    options = {"views": {"v": View(CROP, count=2)}, "clip": lambda count, rng: rng.integers(count, size=(5, 4))}
    (plain,), (batch,) = (
        kind.Loader(video_pack, 12, transform=transform, **options) for kind in (packfmt, packfmt.torch)
    )
    assert batch["v"].shape == (12, 5, 2, 3, 4, 20, 24)
    assert np.array_equal(batch["v"].movedim(3, -1), plain["v"])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_dicts_normalise_grey_and_deep_images(pack, each_path, transform, device):
    crop = packfmt.Letterbox(30, mask_fill=-100)
    terms = {"mean": {"grey": 0.5, "depth": 9000}, "std": {"depth": 500, "image": (1, 2, 4)}, "device": device}
    (plain,), (batch,) = (
        packfmt.Loader(pack, 3, crop=crop),
        packfmt.torch.Loader(pack, 3, crop=crop, transform=transform, **terms),
    )
    expected = {
        "image": plain["image"] / 255 / (1, 2, 4),
        "grey": plain["grey"] / 255 - 0.5,
        "depth": plain["depth"] / 500 - 18,
    }
    for name, values in expected.items():
        assert batch[name].dtype == torch.float32
        np.testing.assert_allclose(batch[name].cpu().movedim(1, -1), values, atol=1e-4)
    assert (batch["mask"].dtype, batch["mask"].min()) == (torch.int64, -100)


def test_terms_that_would_be_unused_are_refused(pack):
    for terms, message in (
        ({"mean": {"dpeth": 1}}, "name 'dpeth'"),
        ({"mean": {"mask": 1}}, "name 'mask'"),
        ({"mean": {"grey": 0.5}, "std": 0.2}, "both"),
        ({"mean": {"grey": (0.5, 0.5, 0.5)}}, "one number,"),
        ({"mean": {"grey": 128}}, "by 255"),
    ):
        with pytest.raises(packfmt.UsageError, match=message):
            packfmt.torch.Loader(pack, 3, **terms)
    with pytest.raises(packfmt.UsageError, match="under 'other'"):
        list(packfmt.torch.Loader(pack, 3, mean={"other": 0.5}, transform=TRANSFORMS[1]))


def test_without_rgb_plain_terms_act_on_a_first_image_of_uint8(pack):
    (plain,) = packfmt.torch.Loader(pack, len(pack), fields=["grey"])
    (batch,) = packfmt.torch.Loader(pack, len(pack), fields=["grey"], mean=0.5, std=0.25)
    torch.testing.assert_close(batch["grey"], (plain["grey"] / 255 - 0.5) / 0.25)
    with pytest.raises(packfmt.UsageError, match="do not know its unit"):
        packfmt.torch.Loader(pack, 3, fields=["depth"], mean=0.5)


def test_image_folder_gives_grey_and_deep_pil_images(tmp_path):
    for field, mode in (
        (Image(channels=1), "L"),
        (Image(channels=1, dtype="float32"), "F"),
        (Image(dtype="uint16"), None),
    ):
        with packfmt.Writer(tmp_path / "p", {"image": field, "label": int}, overwrite=True) as writer:
            writer.write({"image": synthetic_image(0)[..., 0], "label": 0})
        if mode:
            assert packfmt.torch.ImageFolder(tmp_path / "p")[0][0].mode == mode
        else:
            with pytest.raises(packfmt.UsageError, match="cannot hold"):
                packfmt.torch.ImageFolder(tmp_path / "p")
