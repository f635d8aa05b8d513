"""Transparent pixels are shown over a background by every reader, and no band or page is dropped unasked."""

import io

import av
import numpy as np
import PIL.Image
import pytest
from helpers import built, command, distance, encoded, own_pipeline_images, synthetic_image, write_files

import packfmt

RGBA = np.dstack([synthetic_image(1), synthetic_image(2)[..., 0]])
PALETTE = PIL.Image.fromarray(synthetic_image(3)).quantize(8)
FILES = {
    "alpha.png": encoded(RGBA, "PNG"),
    "lossy.webp": encoded(RGBA, "WEBP"),
    "grey.png": encoded(RGBA[..., 2:], "PNG"),
    "palette.png": encoded(PALETTE, "PNG", transparency=2),
    "still.gif": encoded(PALETTE, "GIF", transparency=2),
    "one colour.png": encoded(RGBA[..., :3] // 128 * 200, "PNG", transparency=(200, 0, 0)),
}


def over(data, background):
    rgba = np.asarray(PIL.Image.open(io.BytesIO(data)).convert("RGBA"), float)
    return np.rint((rgba[..., :3] * rgba[..., 3:] + np.array(background) * (255 - rgba[..., 3:])) / 255)


@pytest.mark.parametrize(("flags", "colour"), [((), (255, 255, 255)), (("--background", "0,90,9"), (0, 90, 9))])
def test_files_keep_their_bytes_and_load_over_the_background(tmp_path, flags, colour, each_path):
    command("build", write_files(tmp_path / "src", FILES), tmp_path / "p", *flags)
    pack = packfmt.open(tmp_path / "p")
    (batch,) = packfmt.Loader(pack, len(pack), crop=packfmt.CenterCrop((40, 56)), shuffle=False)
    for number, record in enumerate(pack):
        data = FILES[record["key"]]
        assert pack.raw(number)["image"] == data
        np.testing.assert_equal([record["image"], batch["image"][number]], [over(data, colour)] * 2)


def test_dali_gives_the_same(tmp_path):
    pack = built(write_files(tmp_path / "src", FILES), tmp_path / "p")
    own = own_pipeline_images(pack)
    (batch,) = packfmt.dali.Loader(pack, len(pack), device="cpu", shuffle=False)
    for number, record in enumerate(pack):
        np.testing.assert_equal([own[number], batch["image"][number].permute(1, 2, 0).numpy()], [record["image"]] * 2)


@pytest.mark.parametrize("options", [{"quality": 100}, {"raw": "40x56"}])
def test_images_that_are_encoded_anew_are_flattened_first(tmp_path, options):
    (record,) = built(write_files(tmp_path / "src", {"a.png": FILES["alpha.png"]}), tmp_path / "p", **options)
    assert distance(record["image"], over(FILES["alpha.png"], (255, 255, 255))) < 3


def test_an_opaque_alpha_needs_no_feature(tmp_path):
    files = {"a.png": encoded(PIL.Image.fromarray(synthetic_image(0)).convert("RGBA"), "PNG")}
    assert (
        built(write_files(tmp_path / "src", files), tmp_path / "p").selection.packs[0].contents.required_features == ()
    )


def test_a_writer_flattens_pil_images_and_asks_about_a_fourth_channel(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image()}) as writer:
        writer.write({"image": PIL.Image.fromarray(RGBA)})
        with pytest.raises(packfmt.UsageError, match="background"):
            writer.write({"image": RGBA})
    with packfmt.Writer(tmp_path / "q", {"image": packfmt.Image()}, background=(1, 2, 3)) as writer:
        writer.write({"image": RGBA})
    assert np.array_equal(packfmt.open(tmp_path / "p")[0]["image"], over(FILES["alpha.png"], (255, 255, 255)))
    assert np.array_equal(packfmt.open(tmp_path / "q")[0]["image"], over(FILES["alpha.png"], (1, 2, 3)))


def test_a_tiffs_fourth_band_is_never_composited_or_dropped_unasked(tmp_path):
    src = write_files(tmp_path / "src", {"a.tif": encoded(RGBA, "TIFF")})
    assert np.array_equal(built(src, tmp_path / "p")[0]["image"], RGBA)
    write_files(src, {"b.jpg": encoded(RGBA[..., :3]), "c.jpg": encoded(RGBA[..., :3])})
    assert "--channels 3" in command("build", src, tmp_path / "mixed", status=1)
    assert np.array_equal(built(src, tmp_path / "q", channels=3, shuffle=False)[0]["image"], RGBA[..., :3])


def test_pages_of_one_size_are_channels_and_a_preview_is_not(tmp_path):
    page = PIL.Image.fromarray(synthetic_image(0))
    others = {"stack.tif": page.rotate(180), "preview.tif": page.reduce(2)}
    files = {name: encoded(page, "TIFF", save_all=True, append_images=[other]) for name, other in others.items()}
    src = write_files(tmp_path / "src", files | {"plain.tif": encoded(page, "TIFF")})
    summary = packfmt.build(src, tmp_path / "p", skip_bad=True)
    (skipped,) = summary.report["skipped"]
    assert (skipped["name"], "[40, 56, 6]" in skipped["reason"]) == ("stack.tif", True)
    assert all(np.array_equal(record["image"], page) for record in packfmt.open(summary))
    assert np.array_equal(built(src, tmp_path / "q", pattern="stack*")[0]["image"], np.dstack([page, page.rotate(180)]))


def test_a_mask_that_lies_in_its_alpha_is_refused(tmp_path):
    shapes = np.dstack([np.zeros((40, 56, 3), np.uint8), np.uint8(synthetic_image(0)[..., 0] > 128) * 255])
    with (
        packfmt.Writer(tmp_path / "p", {"mask": packfmt.Mask()}) as writer,
        pytest.raises(packfmt.UsageError, match="alpha"),
    ):
        writer.write({"mask": encoded(shapes, "PNG")})


@pytest.mark.parametrize(("flags", "colour"), [((), (255, 255, 255)), (("--background", "0,90,9"), (0, 90, 9))])
def test_video_files_lie_over_the_background_too(tmp_path, flags, colour):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mov") as output:
        stream = output.add_stream("png", rate=10)
        stream.height, stream.width, stream.pix_fmt = 40, 56, "rgba"
        output.mux([*stream.encode(av.VideoFrame.from_ndarray(RGBA, format="rgba")), *stream.encode()])
    command(
        "build", write_files(tmp_path / "src", {"a.mov": buffer.getvalue()}), tmp_path / "p", "--raw", "40x56", *flags
    )
    assert np.array_equal(packfmt.open(tmp_path / "p")[0]["video"][0], over(FILES["alpha.png"], colour))
