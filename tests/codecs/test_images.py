"""An image is stored byte for byte, converted without loss, or refused; and every backend gives the same pixels."""

import io
import struct
import zlib

import numpy as np
import PIL.Image
import pytest
from helpers import (
    built,
    encoded,
    jpeg,
    needs_simplejpeg,
    own_pipeline_images,
    pillow_rgb,
    synthetic_image,
    turned,
    write_files,
)

import packfmt
from packfmt.codecs.image.encode import EncodedImage
from packfmt.codecs.image.portable import portable_bytes

DEEP = (np.arange(40 * 56).reshape(40, 56) * 29).astype(np.uint16)
PHOTO = PIL.Image.fromarray(synthetic_image(0))
SEE_THROUGH = PIL.Image.fromarray(np.dstack([synthetic_image(1), synthetic_image(2)[..., 0]]))
PNG = encoded(PHOTO, "PNG")
SOUND = jpeg(3, 120, 160)
SCAN, TABLES = SOUND.index(b"\xff\xda"), SOUND.index(b"\xff\xdb")


def patched(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def run_length_bmp():
    """Its runs include each row's padding, which DALI refuses."""
    rows = b"".join(bytes([28, 40 * y, 0, 0]) for y in range(6)) + b"\0\1"
    palette = b"".join(bytes([n, 255 - n, n // 2, 0]) for n in range(256))
    header = struct.pack("<IiiHHIIiiII", 40, 25, 6, 1, 8, 1, len(rows), 0, 0, 256, 256)
    return b"BM" + struct.pack("<IHHI", 1078 + len(rows), 0, 0, 1078) + header + palette + rows


def png_with_chunk(name, at, content=b"abc"):
    """Pillow passes over any chunk that it does not know, and over a second header."""
    chunk = struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))
    return PNG[:at] + chunk + PNG[at:]


QUIRKS = {
    "scan.jpg": patched(SOUND, SCAN + 12, b"\0"),
    "version.jpg": patched(SOUND, 11, b"\2"),
    "adobe.jpg": SOUND[:2] + b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\x05" + SOUND[20:],
    "profile.jpg": SOUND[:20] + b"\xff\xe2\0\x14ICC_PROFILE\0\3\1abcd" + SOUND[20:],
    "end.jpg": SOUND[:-2] + bytes(20) + SOUND[-2:],
}
STRAY = SOUND[:TABLES] + b"abc" + SOUND[TABLES:SCAN] + b"\0\0\xff\xd0\xff\xfe\0\0" + SOUND[SCAN:]
DEEP_GREY = {f"deep.{kind}": encoded(DEEP, kind) for kind in ("PNG", "TIFF", "PPM", "JPEG2000")}
KEPT = {
    **QUIRKS,
    **DEEP_GREY,
    "sampling.jpg": patched(SOUND, SOUND.index(b"\xff\xc0") + 11, b"\x31"),
    "plain.webp": encoded(PHOTO, "WEBP"),
    "alpha.png": encoded(SEE_THROUGH, "PNG"),
    "alpha.tif": encoded(SEE_THROUGH, "TIFF"),
    "turned alpha.tif": encoded(SEE_THROUGH, "TIFF", exif=turned(6)),
    "alpha.avif": encoded(SEE_THROUGH, "AVIF"),
    "cmyk.tif": encoded(PHOTO.convert("CMYK"), "TIFF"),
    "deep colour.ppm": b"P6 56 40 65535\n" + np.dstack([DEEP, DEEP[::-1], DEEP]).astype(">u2").tobytes(),
    "cover.png": encoded(PHOTO, "PNG", save_all=True, append_images=[PHOTO.rotate(90)] * 2, default_image=True),
    "private chunk.png": png_with_chunk(b"prVt", 33),
    "critical chunk.png": png_with_chunk(b"PRVT", 33),
    "late critical chunk.png": png_with_chunk(b"PRVT", -12),
    "reserved chunk.png": png_with_chunk(b"prvt", 33),
    "numbered chunk.png": png_with_chunk(b"p1Vt", 33),
    "two headers.png": png_with_chunk(b"IHDR", 33, PNG[16:29]),
    "moving.gif": encoded(PHOTO, "GIF", save_all=True, append_images=[PHOTO.rotate(90)]),
}
CONVERTED = {
    "still.gif": encoded(PHOTO, "GIF"),
    "still.avif": encoded(PHOTO, "AVIF"),
    "runs.bmp": run_length_bmp(),
    "bits.tif": encoded(PHOTO.convert("1"), "TIFF"),
}
FILES = {**KEPT, **CONVERTED, "stray.jpg": STRAY}


def expected_pixels(key):
    if key in ("alpha.png", "alpha.avif"):
        image = PIL.Image.open(io.BytesIO(FILES[key]))
        return np.asarray(PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "white"), image))[..., :3]
    return np.dstack([np.rint(DEEP / 257)] * 3) if key in DEEP_GREY else pillow_rgb(FILES[key])


@pytest.fixture(scope="module")
def odd_pack(tmp_path_factory):
    root = tmp_path_factory.mktemp("odd")
    return built(write_files(root / "src", FILES), root / "p", channels=3)


def test_files_are_kept_unless_png_holds_all_of_them(odd_pack):
    stored = {key: odd_pack.raw(odd_pack.find(key))["image"] for key in FILES}
    assert [key for key in KEPT if stored[key] != KEPT[key]] == []
    assert all(stored[key].startswith(b"\x89PNG") for key in CONVERTED)
    converted = sum(count for how, count in odd_pack.info()["converted"].items() if "stored" in how)
    assert (stored["stray.jpg"], converted) == (SOUND, len(CONVERTED) + 1)


def test_the_pack_and_the_loader_give_pillows_image(odd_pack):
    for record in odd_pack:
        assert np.array_equal(record["image"], expected_pixels(record["key"])), record["key"]
    (batch,) = packfmt.Loader(odd_pack, len(odd_pack), crop=packfmt.RandomCrop(6))
    for key, image, (top, left, *_) in zip(batch["key"], batch["image"], batch["crop_box"], strict=True):
        assert np.array_equal(image, expected_pixels(key)[top : top + 6, left : left + 6]), key


def test_dali_reads_all_that_a_build_keeps(odd_pack):
    own = own_pipeline_images(odd_pack)
    (batch,) = packfmt.dali.Loader(odd_pack, len(odd_pack), device="cpu", shuffle=False)
    for at, key in enumerate(batch["key"]):
        for image in (batch["image"][at].permute(1, 2, 0).numpy(), own[at]):
            assert np.abs(image - expected_pixels(key).astype(int)).max() <= 1, key


def test_dali_gets_ordinary_pngs_as_they_are():
    for data in (PNG, PNG + b"trailing", KEPT["private chunk.png"], KEPT["alpha.png"], DEEP_GREY["deep.PNG"]):
        assert portable_bytes(data) is data


def test_dali_reads_the_run_length_bmps_that_version_1_0_kept(tmp_path, monkeypatch):
    pytest.importorskip("nvidia.dali")
    monkeypatch.setattr(
        "packfmt.codecs.image.codec.prepare_image", lambda data, _: EncodedImage(data, (6, 25), (6, 25))
    )
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image()}) as writer:
        writer.write({"image": run_length_bmp()})
    (batch,) = packfmt.dali.Loader(tmp_path / "p", 1, device="cpu")
    assert np.array_equal(batch["image"][0].permute(1, 2, 0), expected_pixels("runs.bmp"))


@needs_simplejpeg
@pytest.mark.parametrize("quirky", [*QUIRKS.values(), STRAY], ids=[*QUIRKS, "stray.jpg"])
def test_a_quirk_does_not_hide_damage(tmp_path, quirky):
    src = write_files(tmp_path / "src", {"a.jpg": patched(quirky, len(quirky) // 2, b"\xff\xd9")})
    with pytest.raises(packfmt.BadFilesError, match="damaged or truncated"):
        packfmt.build(src, tmp_path / "p")


def test_depth_and_alpha_survive_a_writer_and_turning(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image()}) as writer:
        for value in (PIL.Image.fromarray(DEEP), PIL.Image.open(io.BytesIO(DEEP_GREY["deep.PPM"])), SEE_THROUGH):
            writer.write({"image": value})
    files = {"a.png": encoded(DEEP, "PNG", exif=turned(3)), "b.png": encoded(SEE_THROUGH, "PNG", exif=turned(3))}
    upright = built(write_files(tmp_path / "src", files), tmp_path / "q", shuffle=False)
    records = [*map(packfmt.open(tmp_path / "p").raw, range(3)), *map(upright.raw, range(2))]
    stored = [np.asarray(PIL.Image.open(io.BytesIO(record["image"]))) for record in records]
    alpha = np.asarray(SEE_THROUGH)
    np.testing.assert_equal(stored, [DEEP, DEEP, alpha, DEEP, alpha])


@pytest.mark.parametrize("options", [{}, {"max_side": 20}, {"raw": "8x8"}])
def test_floats_and_wide_or_signed_integers_are_refused_by_name(tmp_path, options):
    files = {
        "float.tif": encoded(DEEP.astype(np.float32), "TIFF"),
        "float.ppm": encoded(DEEP.astype(np.float32), "PPM"),
        "signed.tif": encoded(DEEP, "TIFF", tiffinfo={339: 2}),
        "wide.tif": encoded(DEEP.astype(np.int32), "TIFF"),
    }
    with pytest.raises(packfmt.BadFilesError) as caught:
        packfmt.build(write_files(tmp_path / "src", files), tmp_path / "p", dtype="uint8", **options)
    kinds = [reason.removeprefix("its pixels are ").partition(",")[0] for _, reason in caught.value.files]
    assert kinds == ["32-bit floats", "32-bit floats", "16-bit signed integers", "32-bit signed integers"]


def test_a_writer_refuses_a_image_of_floats(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image()}) as writer, pytest.raises(packfmt.UsageError):
        writer.write({"image": PIL.Image.fromarray(DEEP.astype(np.float32))})
