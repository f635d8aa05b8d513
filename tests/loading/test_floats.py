"""`dtype`, `mean` and `std` in the NumPy loader, and the example for JAX."""

import importlib.util
import os

import ml_dtypes
import numpy as np
import pytest
from helpers import REPOSITORY, run_python

import packfmt
from packfmt.loading.batch import normalising

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
CROP = packfmt.RandomResizedCrop(16, flip=True)


def first(pack, **options):
    with packfmt.Loader(pack, 4, **options) as loader:
        return next(iter(loader))


@pytest.mark.parametrize("dtype", [None, "float16", "bfloat16", np.float64])
def test_floats_are_the_bytes_normalised(photo_pack, each_path, monkeypatch, dtype):
    sizes, scaled = [], normalising._scaled
    monkeypatch.setattr(
        normalising, "_scaled", lambda pixels, *more: sizes.append(pixels.size) or scaled(pixels, *more)
    )
    images = first(photo_pack, crop=CROP, mean=MEAN, std=STD, dtype=dtype)["image"]
    assert (images.dtype, images.shape) == (np.dtype(dtype or "float32"), (4, 16, 16, 3))
    expected = (first(photo_pack, crop=CROP)["image"] / 255 - MEAN) / STD
    np.testing.assert_allclose(
        images.astype(float), expected, 0, 2 * max(float(ml_dtypes.finfo(images.dtype).eps), 1e-6)
    )
    assert (max(sizes) == 256) == (each_path == "core")  # only the core's table was computed


@pytest.mark.parametrize("options", [{}, {"crop": CROP}, {"crop": CROP, "transform": lambda sample, rng: sample}])
def test_masks_stay_as_they_are(mask_pack, options):
    floats, plain = first(mask_pack, dtype="float32", **options), first(mask_pack, **options)
    np.testing.assert_equal(floats["mask"], plain["mask"])
    np.testing.assert_allclose(floats["image"][3], plain["image"][3] / 255, 0, 1e-6)


def test_clips_stay_channels_last(video_pack):
    options = {"clip": packfmt.Clip(2), "crop": CROP}
    expected = first(video_pack, **options)["video"] / 255 - 0.5
    np.testing.assert_allclose(first(video_pack, mean=0.5, **options)["video"], expected, 0, 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int32"}, "floating type"),
        ({"dtype": "uint8", "mean": 0.5}, "need a floating dtype"),
        ({"mean": 128}, "Divide mean and std by 255"),
        ({"mean": 0.5, "decode": False}, "nothing to act on"),
    ],
)
def test_what_cannot_be_meant_is_refused(photo_pack, options, message):
    with pytest.raises(packfmt.UsageError, match=message):
        first(photo_pack, **options)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
def test_the_example_for_jax_shards_its_batches_and_resumes(photo_pack, tmp_path):
    def run(name, *flags):
        settings = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
        script = REPOSITORY / "examples/train_jax.py"
        return run_python(script, photo_pack.path, tmp_path / name, *flags, env=os.environ | settings)

    whole = run("whole.npz")
    assert whole.count("on 4 devices") == 8
    assert run("parts.npz", "--stop-after", 3) + run("parts.npz") == whole
