"""Resizing in proportion and affine maps, against torchvision v2 and Pillow."""

import numpy as np
import PIL.Image
import pytest
import torch
from helpers import distance, pack_of, synthetic_image
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

import packfmt
from packfmt import augment as A

SIZES = [(60, 90), (91, 47), (64, 64), (33, 120)]
BOXES = np.float32([(4, 6, 20, 30), (18, 12, 40, 22)])


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    images = [synthetic_image(seed, *size) for seed, size in enumerate(SIZES)]
    records = ({"image": image, "mask": image[..., 0] // 64, "boxes": BOXES} for image in images)
    schema = {"image": packfmt.Image(), "mask": packfmt.Mask(), "boxes": packfmt.Boxes()}
    return pack_of(tmp_path_factory.mktemp("packs") / "p", schema, *records)


def as_torchvisions(record):
    boxes = tv_tensors.BoundingBoxes(record["boxes"], format="XYXY", canvas_size=record["mask"].shape)
    return tv_tensors.Image(record["image"].transpose(2, 0, 1)), tv_tensors.Mask(record["mask"]), boxes


@pytest.mark.parametrize(("short_side", "max_side"), [(50, None), (80, 133), (None, 70)])
def test_resize_keeps_proportions_and_pads_the_batch(pack, each_path, short_side, max_side):
    crop = packfmt.Resize(short_side=short_side, max_side=max_side, multiple=32, fill=7, mask_fill=9)
    (batch,) = packfmt.Loader(pack, 4, crop=crop, shuffle=False)
    assert batch["mask"].shape[1:] == tuple(-(-batch["image_size"].max(axis=0) // 32) * 32)
    for at, (height, width) in enumerate(batch["image_size"]):
        image, _, boxes = v2.Resize(short_side, max_size=max_side)(*as_torchvisions(pack[at]))
        mask = PIL.Image.fromarray(pack[at]["mask"]).resize((width, height), PIL.Image.NEAREST)
        assert distance(batch["image"][at, :height, :width], image.permute(1, 2, 0)) < 0.3
        assert np.array_equal(batch["mask"][at, :height, :width], mask)
        np.testing.assert_allclose(batch["boxes"][at], boxes, atol=1e-3)
        is_padding = batch["mask"][at] == 9
        assert (is_padding.sum(), set(batch["image"][at][is_padding].flat) - {7}) == (
            is_padding.size - height * width,
            set(),
        )


@pytest.mark.parametrize("size", [(24, 40), (130, 150)])
def test_lanczos_is_pillows(pack, each_path, size):
    (batch,) = packfmt.Loader(pack, 4, crop=packfmt.Resize(size, interpolation="lanczos"), shuffle=False)
    for image, record in zip(batch["image"], pack, strict=True):
        lanczos, bicubic = (PIL.Image.fromarray(record["image"]).resize(size[::-1], how) for how in (1, 3))
        assert distance(image, lanczos) < min(0.3, distance(image, bicubic))


def test_resize_and_zoom_multiply(pack, each_path):
    crop = packfmt.RandomCrop(40, resize=100, zoom=(0.5, 0.5))
    (batch,) = packfmt.Loader(pack, 4, crop=crop, shuffle=False)
    for image, matrix, record in zip(batch["image"], batch["to_source"], pack, strict=True):
        sides = np.rint(record["mask"].shape[::-1] / matrix.diagonal()).astype(int)
        left, top = np.rint(matrix[:, 2] / matrix.diagonal()).astype(int)
        resized = np.asarray(PIL.Image.fromarray(record["image"]).resize(tuple(sides), PIL.Image.BILINEAR))
        assert (sides.min(), distance(image, resized[top : top + 40, left : left + 40]) < 0.3) == (50, True)


@pytest.mark.parametrize(("angle", "scale", "shear"), [(25, 1, (0, 0)), (-70, 1.3, (12, 0)), (10, 0.85, (-8, 15))])
def test_an_affine_map_is_torchvisions(pack, each_path, angle, scale, shear):
    affine = A.RandomAffine((angle, angle), None, (scale, scale), [side for side in shear for _ in range(2)])
    for at, size in enumerate(SIZES):
        (batch,) = packfmt.Loader(pack[at : at + 1], 1, crop=packfmt.CenterCrop(size, mask_fill=9), augment=[affine])
        arguments = {"angle": angle, "translate": [0, 0], "scale": scale, "shear": list(shear)}
        image, mask, boxes = as_torchvisions(pack[at])
        image = v2.functional.affine(image.float(), **arguments, interpolation=InterpolationMode.BILINEAR)
        mask, boxes = v2.functional.affine(mask, **arguments, fill=9), v2.functional.affine(boxes, **arguments)
        assert (batch["mask"][0] != mask.numpy()).mean() < 0.002
        is_inside = torch.max_pool2d((mask == 9)[None].float(), 3, 1, 1)[0].numpy() == 0  # it blends with the fill
        assert distance(batch["image"][0][is_inside], image.permute(1, 2, 0)[is_inside]) < 0.5
        np.testing.assert_allclose(batch["boxes"][0], boxes[(boxes[:, 2:] > boxes[:, :2]).all(dim=1)], atol=1e-3)


def test_affine_maps_are_drawn_as_torchvision_draws_them():
    arguments, count = (30, (0.1, 0.3), (0.5, 1.5), (-10, 20)), 3000
    matrices = A.RandomAffine(*arguments).draw_matrices(
        np.full((count, 2), (60, 90)), np.arange(count, dtype=np.uint64)
    )
    torch.manual_seed(0)
    affine, image = v2.RandomAffine(*arguments), torch.empty(1, 60, 90)
    inverse = v2.functional._geometry._get_inverse_affine_matrix
    expected = np.reshape([inverse([45, 30], **affine.make_params([image])) for _ in range(count)], (-1, 2, 3))
    for figure in (np.mean, np.std):
        assert (abs(figure(matrices, axis=0) - figure(expected, axis=0)) < 0.1 * expected.std(axis=0)).all()
