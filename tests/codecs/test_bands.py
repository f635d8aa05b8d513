"""Images of any channels: from TIFFs with bands or pages, from .npy files, and with alpha as a channel."""

import ast
import gc
import importlib.util
import io
import sys

import numpy as np
import pytest
import tifffile
from helpers import built, by_key, command, encoded, files_in, jpeg, pack_of, pillow_rgb, scan, write_files

import packfmt
from packfmt import Image, Video
from packfmt.fields.pixels import PIXEL_DTYPES


def tiff(bands, layout="contig", **options):
    buffer, first = io.BytesIO(), np.moveaxis(bands, 2, 0)
    if layout in ("contig", "separate"):
        array = bands if layout == "contig" else first
        tifffile.imwrite(buffer, array, photometric="minisblack", planarconfig=layout, **options)
    else:
        with tifffile.TiffWriter(buffer, imagej=layout == "imagej") as writer:
            for part in first if layout == "pages" else [first]:
                writer.write(part, photometric="minisblack", **options)
    return buffer.getvalue()


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"compression": "zlib", "tile": (16, 16)}])
@pytest.mark.parametrize("layout", ["contig", "separate", "pages", "stack"])
def test_a_build_keeps_all_bands(tmp_path, layout, options):
    bands = scan(0, "uint16", 13)
    pack = built(write_files(tmp_path / "src", {"a.tif": tiff(bands, layout, **options)}), tmp_path / "p")
    assert pack.schema["image"] == Image(channels=13, dtype="uint16", codec="tiles")
    assert np.array_equal(pack[0]["image"], bands)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("dtype", PIXEL_DTYPES)
@pytest.mark.parametrize("suffix", ["tif", "npy"])
def test_any_type_is_built_extracted_and_built_again(tmp_path, suffix, dtype, channels):
    bands = scan(0, dtype, channels, 20, 28)
    file = npy(bands) if suffix == "npy" else tiff(bands, "contig" if channels > 1 else "stack")
    options = {"kind": "images", "channels": 1 if (dtype, channels) == ("uint8", 1) else None}
    pack = built(write_files(tmp_path / "src", {f"a.{suffix}": file}), tmp_path / "p", **options)
    packfmt.extract(pack, tmp_path / "out")
    assert list(files_in(tmp_path / "out")) == [f"a.{suffix}"]
    for one in (pack, built(tmp_path / "out", tmp_path / "q", **options)):
        np.testing.assert_array_equal(one[0]["image"], bands, strict=True)
    assert np.ptp(np.asarray(packfmt.preview(pack))[30:140, 10:160]) > 100


@pytest.mark.parametrize("raw", [None, (40, 56)])
@pytest.mark.parametrize(
    ("dtype", "channels", "suffix"),
    [("uint8", 2, "png"), ("uint8", 4, "png"), ("uint16", 4, "png"), ("uint8", 256, "tiff"), ("float16", 1, "tiff")],
)
def test_a_writer_takes_arrays_and_extract_chooses_a_file_that_holds_them(tmp_path, dtype, channels, suffix, raw):
    field, bands = Image(raw, channels=channels, dtype=dtype), scan(0, dtype, channels)
    pack = pack_of(tmp_path / "p", {"image": field}, {"image": bands})
    packfmt.extract(pack, tmp_path / "out")
    again = pack_of(tmp_path / "q", {"image": field}, {"image": tmp_path / f"out/000000000.{suffix}"})
    for found in (pack[0]["image"], again[0]["image"], *([pack.mmap("image")[0]] if raw else [])):
        np.testing.assert_array_equal(found, bands, strict=True)


def test_four_channels_keep_alpha_and_the_files_bytes(tmp_path, each_path):
    rgba = scan(0, "uint8", 4)
    files = {"a.png": encoded(rgba, "PNG"), "b.jpg": jpeg(1)}
    pack = built(write_files(tmp_path / "src", files), tmp_path / "p", channels=4, shuffle=False)
    assert [pack.raw(n)["image"] for n in range(2)] == list(files.values())
    opaque = np.dstack([pillow_rgb(jpeg(1)), np.full((40, 56), 255)])
    assert np.array_equal(next(iter(packfmt.Loader(pack, 2, shuffle=False)))["image"], [rgba, opaque])


def test_channels_chooses_the_first_bands(tmp_path):
    bands = scan(0, "uint16", 13)
    src = write_files(tmp_path / "src", {"a.tif": tiff(bands)})
    for count in (1, 3, 5):
        assert np.array_equal(built(src, tmp_path / f"p{count}", channels=count)[0]["image"], bands[..., :count])


def test_a_tiff_of_bands_is_turned_upright(tmp_path):
    bands = scan(0, "uint16", 5)
    src = write_files(tmp_path / "src", {"a.tif": tiff(bands, extratags=[(274, "H", 1, 6)])})
    assert np.array_equal(built(src, tmp_path / "p")[0]["image"], np.rot90(bands, -1))


def test_frames_and_further_images_may_have_bands(tmp_path):
    frames = np.stack([scan(n, "int16", 5) for n in range(3)])
    src = write_files(tmp_path / "src", {f"v/{n}.tif": tiff(frame) for n, frame in enumerate(frames)})
    pack = built(src, tmp_path / "p", kind="frames")
    assert pack.schema["video"] == Video(channels=5, dtype="int16")
    assert np.array_equal(pack[0]["video"], frames)
    src = write_files(tmp_path / "pairs", {"a.jpg": jpeg(0), "a.bands.tif": tiff(frames[0])})
    assert np.array_equal(built(src, tmp_path / "q", side_files=True)[0]["bands.tif"], frames[0])


@pytest.mark.parametrize(
    ("array", "asked", "options", "moved"),
    [
        (np.moveaxis(scan(0, "uint16", 13), 2, 0), "--channels 13 for the first", {"channels": 13}, (1, 2, 0)),
        (scan(0, "uint16", 32, 200, 32), "--channels 200 for the first", {"channels": 200}, (1, 2, 0)),
        (scan(0, "uint16", 100, 8, 9), "--channels 100 for the last", {"channels": 100}, (0, 1, 2)),
        (scan(0, "float32", 2).astype(float), "--dtype float32", {"dtype": "float32", "kind": "images"}, (0, 1, 2)),
    ],
    ids=["first", "first and longest", "last", "float64"],
)
def test_what_a_npy_file_leaves_open_is_asked(tmp_path, array, asked, options, moved):
    src = write_files(tmp_path / "src", {"a.npy": npy(array)})
    assert "--kind images" in command("build", src, tmp_path / "p", status=1)
    assert asked in command("build", src, tmp_path / "p", "--kind", "images", status=2)
    assert np.array_equal(built(src, tmp_path / "p", **options)[0]["image"], array.transpose(moved))


def test_files_that_do_not_fit_are_named(tmp_path):
    good = tiff(scan(0, "uint16", 13), compression="zlib")
    files = {f"good{n}.tif": good for n in range(6)} | {
        "cut.tif": good[: len(good) // 2],
        "fewer.tif": tiff(scan(0, "uint16", 12)),
        "floats.tif": tiff(scan(0, "float32", 13)),
        "photo.jpg": jpeg(0),
        "dark.tif": tiff(scan(0, "uint8", 13)),
    }
    summary = packfmt.build(write_files(tmp_path / "src", files), tmp_path / "p", skip_bad=True)
    reasons = {entry["name"]: entry["reason"] for entry in summary.report["skipped"]}
    words = {"cut.tif": "truncated", "fewer.tif": "13 channels", "floats.tif": "cannot hold", "photo.jpg": "8 bits"}
    words["dark.tif"] = "8 bits"
    assert {name: word in reasons[name] for name, word in words.items()} == dict.fromkeys(words, True)
    assert len(by_key(packfmt.open(summary))) == 6


def test_without_the_extra_the_remedy_is_named(tmp_path, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "tifffile" else find_spec(name))
    src = write_files(tmp_path / "src", {"a.tif": tiff(scan(0, "uint16", 13))})
    assert "pip install tifffile" in command("build", src, tmp_path / "p", status=1)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
@pytest.mark.parametrize(("dtype", "count"), [("uint8", 3), ("uint8", 5), ("uint16", 3), ("uint16", 13)])
def test_planes_become_colours_with_their_own_values(tmp_path, dtype, count, options):
    bands = scan(0, dtype, count)
    src = write_files(tmp_path / "src", {"a.tif": tiff(bands, "separate", **options)})
    expected = np.rint(bands[..., :3] / (257 if dtype == "uint16" else 1))
    assert np.array_equal(built(src, tmp_path / "p", channels=3, dtype="uint8")[0]["image"], expected)
    assert np.array_equal(built(src, tmp_path / "q")[0]["image"], bands)


@pytest.mark.parametrize("imagej", [False, True])
def test_a_stack_that_lists_only_its_first_page_is_whole(tmp_path, imagej):
    bands, path = scan(0, "uint16", 5), write_files(tmp_path / "src", {"a.tif": b""}) / "a.tif"
    tifffile.imwrite(path, np.moveaxis(bands, 2, 0), imagej=imagej, truncate=True)
    assert np.array_equal(built(path.parent, tmp_path / "p")[0]["image"], bands)


def tiff_of_pages(*pages, **options):
    with tifffile.TiffWriter(buffer := io.BytesIO(), **options) as writer:
        for bands, is_preview in pages:
            layout = {"planarconfig": "contig"} if bands.shape[2] > 1 else {}
            writer.write(bands.squeeze(), photometric="minisblack", subfiletype=int(is_preview), **layout)
    return buffer.getvalue()


@pytest.mark.parametrize("channels", [1, 4])
def test_only_previews_are_left_out(tmp_path, channels):
    whole, small, other = (scan(0, "uint16", *shape) for shape in [(channels, 40, 56), (channels, 20, 28), (6, 20, 28)])
    files = {
        "overview.tif": tiff_of_pages((whole, False), (small, True)),
        "thumbnail first.tif": tiff_of_pages((small, True), (whole, False)),
        "two resolutions.tif": tiff_of_pages((whole, False), (other, False)),
        "two series.tif": tiff_of_pages((whole, False), (small, False), ome=True),
    }
    summary = packfmt.build(write_files(tmp_path / "src", files), tmp_path / "p", skip_bad=True)
    assert [entry["name"] for entry in summary.report["skipped"]] == ["two resolutions.tif", "two series.tif"]
    assert all(np.array_equal(record["image"], whole) for record in packfmt.open(summary))


def test_a_colour_image_among_grey_arrays_is_no_luma_unasked(tmp_path):
    src = write_files(tmp_path / "src", {"a.npy": npy(scan(0, "uint8", 1))})
    packfmt.build(src, tmp_path / "p", kind="images")
    more = write_files(tmp_path / "more", {"b.npy": npy(scan(0, "uint8", 3))})
    assert "in colour" in command("build", more, tmp_path / "p", "--kind", "images", "--append", status=1)


def test_too_many_pages_name_the_limit(tmp_path):
    src = write_files(tmp_path / "src", {"a.tif": tiff(scan(0, "uint8", 300, 8, 8), "stack")})
    assert "up to 256" in command("build", src, tmp_path / "p", status=2)


@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_a_mask_from_tifffile_has_its_values(tmp_path, dtype):
    mask = (scan(0, "uint8", 1)[..., 0] > 200).astype(dtype)
    tifffile.imwrite(tmp_path / "mask.tif", mask)
    pack = pack_of(tmp_path / "p", {"mask": packfmt.Mask()}, {"mask": tmp_path / "mask.tif"})
    assert np.array_equal(pack[0]["mask"], mask)


def test_a_npy_image_is_read_while_python_parses_something_else(tmp_path):
    """The garbage collector lets that happen on one thread, as it can on two."""
    image = scan(0, "float32", 1)
    pack = pack_of(tmp_path / "p", {"image": packfmt.Image(channels=1, dtype="float32")}, {"image": image})
    thresholds, chances = gc.get_threshold(), iter(range(12))

    def parse_meanwhile(*_):
        if sys._getframe(1).f_code is ast.parse.__code__ and next(chances, 0):
            ast.parse("[[1]]")

    gc.callbacks.append(parse_meanwhile)
    gc.set_threshold(1)
    try:
        assert np.array_equal(pack[0]["image"], image)
    finally:
        gc.callbacks.remove(parse_meanwhile)
        gc.set_threshold(*thresholds)
