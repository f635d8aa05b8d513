"""Decoding only part of a JPEG on the plain path: it gives Pillow's pixels, and it really does less."""

import numpy as np
import PIL.Image
import pytest
from helpers import distance, encoded, needs_simplejpeg, pillow_rgb, synthetic_image
from hypothesis import given
from hypothesis import strategies as st

import packfmt
from packfmt import core
from packfmt.codecs import libraries
from packfmt.codecs.image import codec as images
from packfmt.codecs.image import decode, jpeg_check
from packfmt.codecs.image.jpeg import encode_jpeg, top_rows


@pytest.fixture(autouse=True)
def without_the_core(monkeypatch):
    monkeypatch.setattr(core, "kernels", None)


@needs_simplejpeg
@given(st.integers(1, 200), st.integers(1, 40), st.sampled_from([80, 97, None]), st.data())
def test_rows_cut_from_a_jpeg_decode_as_in_the_whole(height, width, quality, data):
    pixels = synthetic_image(height, height, width)
    whole = encode_jpeg(pixels, quality) if quality else encoded(pixels)
    wanted = data.draw(st.integers(1, height))
    band, rows = top_rows(whole, wanted, height)
    found = libraries.simplejpeg.decode_jpeg(band, strict=False)
    assert len(found) == rows <= wanted + 16
    assert np.array_equal(found[:wanted], pillow_rgb(whole)[:wanted])


def pack_of(path, files):
    with packfmt.Writer(path, {"image": packfmt.Image()}) as writer:
        writer.write_batch({"image": files})
    return packfmt.open(path)


def pillows_crop(data, box, side):
    top, left, height, width, _ = box
    region = PIL.Image.fromarray(pillow_rgb(data)[top : top + height, left : left + width])
    return region.resize((side, side), PIL.Image.Resampling.BILINEAR)


@needs_simplejpeg
@pytest.mark.parametrize("side", [224, 32], ids=["full scale", "reduced scale"])
def test_libjpeg_turbo_decodes_every_ordinary_jpeg_and_less_than_all_of_it(tmp_path, monkeypatch, side):
    pixels = synthetic_image(0, 480, 640)
    files = [encoded(pixels, subsampling=n) for n in range(3)] + [encoded(pixels[..., 0]), encode_jpeg(pixels, 90)]
    pack, decoded, real = pack_of(tmp_path / "p", files * 4), [], libraries.simplejpeg.decode_jpeg

    def watched(*arguments, **options):
        decoded.append(real(*arguments, **options))
        return decoded[-1]

    monkeypatch.setattr(libraries.simplejpeg, "decode_jpeg", watched)
    monkeypatch.delattr(images, "_strips")  # Pillow
    (batch,) = packfmt.Loader(pack, 20, crop=packfmt.RandomResizedCrop(side, (0.2, 0.4)), shuffle=False)
    for data, image, box in zip(files * 4, batch["image"], batch["crop_box"], strict=True):
        assert distance(image, pillows_crop(data, box, side)) < 1
    assert len(decoded) == 20
    assert np.mean([array.size / 4 for array in decoded]) < (0.9 if side == 224 else 0.25) * 480 * 640


def test_pillow_alone_gives_the_same_crops(tmp_path, monkeypatch):
    for module in (decode, jpeg_check, images):
        monkeypatch.setattr(module, "simplejpeg", None)
    files = [encoded(synthetic_image(n, 90, 120)) for n in range(8)]
    (batch,) = packfmt.Loader(pack_of(tmp_path / "p", files), 8, crop=packfmt.RandomResizedCrop(40), shuffle=False)
    for data, image, box in zip(files, batch["image"], batch["crop_box"], strict=True):
        assert np.array_equal(image, pillows_crop(data, box, 40))


@pytest.mark.parametrize("crop", [None, packfmt.RandomResizedCrop(40, flip=True)])
def test_a_large_image_goes_through_in_strips(tmp_path, monkeypatch, crop):
    pack = pack_of(tmp_path / "p", [encoded(synthetic_image(n, 90, 120), "PNG") for n in range(8)])
    (whole,), strips, real = packfmt.Loader(pack, 8, crop=crop), [], images.rgb_of
    monkeypatch.setattr(images, "_STRIP_PIXELS", 500)
    monkeypatch.setattr(images, "rgb_of", lambda *arguments: strips.append(1) or real(*arguments))
    (batch,) = packfmt.Loader(pack, 8, crop=crop)
    assert (np.abs(batch["image"].astype(int) - whole["image"]).max() <= 1, len(strips) > 24) == (True, True)
