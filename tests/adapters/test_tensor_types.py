"""Tiles, bands and masks through torch and DALI."""

import numpy as np
import pytest
from helpers import pack_of, scan, synthetic_image

import packfmt
from packfmt import Image, Mask

torch = pytest.importorskip("torch")
CROP = packfmt.RandomCrop(32, 4, flip=True, mask_fill=-100)


@pytest.fixture
def pack(tmp_path):
    schema = {"image": Image(codec="tiles"), "bands": Image(channels=5, dtype="int16"), "mask": Mask(codec="tiles")}
    records = [
        {"image": synthetic_image(n), "bands": scan(n, "int16", 5), "mask": synthetic_image(n)[..., 0] // 50}
        for n in range(4)
    ]
    return pack_of(tmp_path / "p", schema, *records)


@pytest.mark.parametrize("adapter", ["torch", "dali"])
def test_loaders_give_numpys_batch_with_the_channels_first(pack, adapter):
    pytest.importorskip("nvidia.dali" if adapter == "dali" else "torch")
    (expected,) = packfmt.Loader(pack, 4, crop=CROP)
    means = [100, 200, 300, 400, 500]
    (batch,) = getattr(packfmt, adapter).Loader(
        pack, 4, crop=CROP, device="cpu", mean={"bands": means}, std={"bands": 10}
    )
    np.testing.assert_allclose(batch["image"].movedim(1, -1), expected["image"] / 255, atol=1e-6)
    np.testing.assert_allclose(batch["bands"].movedim(1, -1), (expected["bands"] - means) / 10, atol=1e-3)
    np.testing.assert_array_equal(batch["mask"].numpy(), expected["mask"].astype(np.int64), strict=True)


def test_plain_means_apply_to_any_channels_of_uint8_and_to_no_wider_integers(tmp_path, pack):
    pixels, means = scan(0, "uint8", 4), (0.1, 0.2, 0.3, 0.4)
    four = pack_of(tmp_path / "q", {"image": Image(channels=4)}, {"image": pixels})
    (batch,) = packfmt.torch.Loader(four, 1, mean=means, std=0.5)
    np.testing.assert_allclose(batch["image"][0].movedim(0, -1), (pixels / 255 - means) / 0.5, atol=1e-5)
    with pytest.raises(packfmt.UsageError, match="one number or 4"):
        packfmt.torch.Loader(four, 1, mean=means[:3])
    with pytest.raises(packfmt.UsageError, match="do not know its unit"):
        packfmt.torch.Loader(pack, 1, fields=["bands"], dtype=torch.float32)


def test_a_dali_source_gives_pixels(pack):
    dali = pytest.importorskip("nvidia.dali")
    with packfmt.dali.Source(pack, 4, list(pack.schema), shuffle=False) as source:
        with dali.Pipeline(4, 1, None) as pipeline:
            pipeline.set_outputs(*source.outputs())
        for name, output in zip(pack.schema, pipeline.run(), strict=True):
            assert np.array_equal(np.squeeze(output.as_array()), [record[name] for record in pack])
