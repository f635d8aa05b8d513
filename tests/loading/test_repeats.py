"""The repeats of a record in a batch share one decoding."""

import numpy as np
import pytest
from helpers import encoded, moving_frames, pack_of, synthetic_image

import packfmt
from packfmt.codecs.image import codec as images

CROP = packfmt.RandomResizedCrop(24, flip=True)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("transform", [None, lambda sample, rng: sample | {"image": 255 - sample["image"]}])
def test_an_image_that_is_decoded_whole_is_decoded_once(tmp_path, monkeypatch, threads, transform):
    files = [encoded(synthetic_image(n), "WEBP", lossless=True) for n in range(8)]
    pack = pack_of(tmp_path / "p", {"image": packfmt.Image()}, *({"image": file} for file in files))
    options = {"crop": CROP, "weights": np.ones(8), "repeats": 4, "threads": threads, "transform": transform}
    expected = {(one["index"][0], one["draw"][0]): one["image"][0] for one in packfmt.Loader(pack, 1, **options)}
    decoded, opened = [], images.opened
    monkeypatch.setattr(images, "opened", lambda *arguments: decoded.append(1) or opened(*arguments))
    batch = next(iter(packfmt.Loader(pack, len(expected), **options)))
    assert len(decoded) == len(set(batch["index"])) < len(batch["index"])
    assert np.array_equal(batch["image"], [expected[key] for key in zip(batch["index"], batch["draw"], strict=True)])


@pytest.mark.parametrize("codec", ["jpeg", "tiles", "h264"])
def test_sharing_changes_no_pixel(tmp_path, each_path, codec):
    schema = {"video": packfmt.Video(codec=codec), "photo": packfmt.Image(), "mask": packfmt.Mask()}
    records = [
        {"video": moving_frames(n, 5), "photo": encoded(pixels, "PNG" if n % 2 else "JPEG"), "mask": pixels[..., 0]}
        for n, pixels in enumerate(synthetic_image(seed, 32, 48) for seed in range(4))
    ]
    pack, options = pack_of(tmp_path / "p", schema, *records), {"crop": CROP, "clip": packfmt.Clip(2), "repeats": 3}
    alone, (together,) = (list(packfmt.Loader(pack, size, threads=3, **options)) for size in (1, 12))
    for name in schema:
        found = dict(zip(zip(together["index"], together["draw"], strict=True), together[name], strict=True))
        assert all(np.array_equal(found[one["index"][0], one["draw"][0]], one[name][0]) for one in alone)
