"""Sources of 16 bits keep their values, and depth maps are not blended."""

import io

import av
import numpy as np
import PIL.Image
import pytest
from helpers import built, by_key, command, encoded, jpeg, synthetic_image, write_files

import packfmt

SCAN = (np.arange(40 * 56).reshape(40, 56) * 7 % 4096).astype(np.uint16)
STEP = np.where(np.arange(56) < 27, 1000, 5000).astype(np.uint16)[None].repeat(40, axis=0)


def deep_colour_png():
    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, encoder.pix_fmt = 40, 56, "rgb48be"
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(np.dstack([SCAN, SCAN[::-1], SCAN]), format="rgb48be"))
    return bytes(packet)


@pytest.mark.parametrize(
    ("data", "channels"),
    [(encoded(SCAN, "PNG"), 1), (encoded(SCAN, "TIFF"), 1), (deep_colour_png(), 3)],
    ids=["png", "tiff", "colour"],
)
def test_a_source_of_16_bits_becomes_uint16(tmp_path, data, channels):
    pack = built(write_files(tmp_path / "src", {"a/1": data, "b/2": data}), tmp_path / "p")
    assert pack.schema["image"] == packfmt.Image(channels=channels, dtype="uint16")
    assert np.array_equal(pack[0]["image"][..., 0], SCAN)


def test_it_is_scaled_only_if_asked(tmp_path):
    pack = built(write_files(tmp_path / "src", {"a.png": encoded(SCAN, "PNG")}), tmp_path / "p", dtype="uint8")
    assert np.array_equal(pack[0]["image"][..., 1], np.rint(SCAN / 257))


def test_strays_are_scaled_unless_that_leaves_them_nearly_black(tmp_path):
    files = {f"{n}.jpg": jpeg(n) for n in range(3)} | {
        "dark.png": encoded(SCAN, "PNG"),
        "full.png": encoded(SCAN * 16, "PNG"),
    }
    summary = packfmt.build(write_files(tmp_path / "src", files), tmp_path / "p", skip_bad=True)
    assert [(one["name"], "nearly black" in one["reason"]) for one in summary.report["skipped"]] == [("dark.png", True)]
    assert np.array_equal(by_key(packfmt.open(summary))["full.png"]["image"][..., 0], np.rint(SCAN * 16 / 257))


def test_a_file_of_8_bits_among_those_of_16_is_a_bad_file(tmp_path):
    files = {
        "a.png": encoded(SCAN, "PNG"),
        "b.png": encoded(SCAN, "PNG"),
        "c.png": encoded(synthetic_image(0)[..., 0], "PNG"),
    }
    with pytest.raises(packfmt.BadFilesError) as caught:
        packfmt.build(write_files(tmp_path / "src", files), tmp_path / "p")
    assert [name for name, _ in caught.value.files] == ["c.png"]


def deep_video():
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="matroska") as output:
        stream = output.add_stream("ffv1", rate=10)
        stream.height, stream.width, stream.pix_fmt = 40, 56, "gray16le"
        output.mux(stream.encode(av.VideoFrame.from_ndarray(SCAN, format="gray16le")))
        output.mux(stream.encode())
    return buffer.getvalue()


def test_a_video_file_of_16_bits_is_scaled_only_if_asked(tmp_path):
    src = write_files(tmp_path / "src", {"a.mkv": deep_video()})
    assert "--dtype uint8" in command("build", src, tmp_path / "p", status=1)
    assert built(src, tmp_path / "q", dtype="uint8")[0]["video"].shape == (1, 40, 56, 3)


def test_frames_of_16_bits_are_scaled_only_if_asked(tmp_path):
    src = write_files(tmp_path / "src", {"a/1.png": encoded(SCAN, "PNG")})
    np.testing.assert_array_equal(
        built(src, tmp_path / "p", kind="frames")[0]["video"], SCAN[None, ..., None], strict=True
    )
    assert built(src, tmp_path / "q", kind="frames", dtype="uint8")[0]["video"].shape == (1, 40, 56, 3)


@pytest.mark.parametrize(("chosen", "is_blended"), [(None, False), ({"depth.png": "bilinear"}, True)])
def test_depth_maps_are_blended_only_if_asked(tmp_path, chosen, is_blended):
    src = write_files(tmp_path / "src", {"a.jpg": jpeg(0), "a.depth.png": encoded(STEP, "PNG")})
    resized = built(src, tmp_path / "small", side_files=True, max_side=25, interpolation=chosen)
    crop = packfmt.Resize((18, 25), interpolation=chosen or "bicubic")
    (batch,) = packfmt.Loader(built(src, tmp_path / "p", side_files=True), 1, crop=crop)
    for depth in (resized[0]["depth.png"], batch["depth.png"][0]):
        assert (depth.shape, len(np.unique(depth)) > 2) == ((18, 25, 1), is_blended)


def test_two_deep_images_of_one_type_are_resized_alike(tmp_path):
    scan = packfmt.Image(channels=1, dtype="uint16")
    with packfmt.Writer(tmp_path / "p", {"noisy": scan, "clean": scan}) as writer:
        writer.write({"noisy": STEP, "clean": STEP})
    (batch,) = packfmt.Loader(tmp_path / "p", 1, crop=packfmt.Resize((18, 25)))
    assert np.array_equal(batch["noisy"], batch["clean"])


@pytest.mark.parametrize(("dtype", "message"), [("uint16", "keeps only 8"), ("uint8", "nearly black")])
def test_a_pil_image_that_has_lost_its_low_bits_is_refused(tmp_path, dtype, message):
    writer = packfmt.Writer(tmp_path / "p", {"image": packfmt.Image(dtype=dtype)})
    with writer, pytest.raises(packfmt.UsageError, match=message):
        writer.write({"image": PIL.Image.open(io.BytesIO(deep_colour_png()))})
