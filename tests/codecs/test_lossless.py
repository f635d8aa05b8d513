"""Grey, 16-bit and float images: they keep their values, and follow crops."""

import io
import struct
import zlib

import numpy as np
import PIL.Image
import pytest
import tifffile
from helpers import REPOSITORY, built, command, distance, encoded, files_in, jpeg, synthetic_image, write_files

import packfmt
from packfmt import Image
from packfmt import augment as A

GOLDEN = REPOSITORY / "tests/golden/pixel-types.pack"
FIELDS = [Image(channels=channels, dtype=dtype) for channels in (1, 3) for dtype in ("uint16", "float32")]
BLENDED = {"depth": "bilinear", "bands": "bilinear"}


def values(dtype, channels, height=20, width=28):
    """No two neighbours share a low or a high byte."""
    ramp = np.arange(height * width * channels).reshape(height, width, channels) * 25_013 % 65_536
    return (ramp / 7 - 900 if np.dtype(dtype).kind == "f" else ramp).astype(dtype)


def tiff(array, **options):
    buffer, is_colour = io.BytesIO(), array.shape[2] == 3
    is_planar = options.get("planarconfig") == "separate"
    array = np.moveaxis(array, 2, 0) if is_planar else array if is_colour else array[..., 0]
    tifffile.imwrite(buffer, array, photometric="rgb" if is_colour else "minisblack", **options)
    return buffer.getvalue()


def deep_png(array):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = array.shape
    header = struct.pack(">2I5B", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in array))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def written(path, field, *images):
    with packfmt.Writer(path, {"image": field}) as writer:
        writer.write_batch({"image": list(images)})
    return packfmt.open(path)


@pytest.mark.parametrize("raw", [None, (20, 28)])
@pytest.mark.parametrize("field", [*FIELDS, Image(channels=1)], ids=repr)
def test_values_come_back_from_every_reader(tmp_path, each_path, field, raw):
    field, array = Image(raw, channels=field.channels, dtype=field.dtype), values(field.dtype, field.channels)
    pack = written(tmp_path / "p", field, array, array.squeeze())
    packfmt.extract(pack, tmp_path / "files")
    again = written(tmp_path / "again", field, *files_in(tmp_path / "files").values())
    found = [pack[0]["image"], *next(iter(packfmt.Loader(pack, 2)))["image"], again[1]["image"]]
    for one in [*found, *([pack.mmap("image")[1], pack[::-1].mmap("image")[0]] if raw else [])]:
        np.testing.assert_array_equal(one, array, strict=True)
    assert (pack.schema, packfmt.verify(pack.path).ok) == ({"image": field}, True)
    assert np.ptp(np.asarray(packfmt.preview(pack))[30:140, 10:160]) > 180


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"tile": (16, 16)}, {"planarconfig": "separate"}])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "int32", "uint32", "float32", "float64"])
def test_a_tiff_is_read_exactly(tmp_path, dtype, channels, options, order):
    array = values(dtype, channels) * (65_536 if dtype == "uint32" else 1)
    file = tiff(array, byteorder=order, **(options if channels == 3 or "planarconfig" not in options else {}))
    pack = written(tmp_path / "p", Image(channels=channels, dtype="float32"), file)
    np.testing.assert_array_equal(pack[0]["image"], array.astype(np.float32))
    is_usual = dtype == "uint16" or (dtype in ("int16", "float32") and channels == 1 and order == "<")
    assert pack.raw(0)["image"] == file or not is_usual or "planarconfig" in options


def test_a_png_of_16_bits_keeps_both_bytes(tmp_path):
    arrays = [values("uint16", channels) for channels in (1, 3, 4)]
    arrays[2][..., 3] = 65535
    pack = written(tmp_path / "p", Image(dtype="uint16"), *map(deep_png, arrays))
    np.testing.assert_equal(
        [record["image"] for record in pack], [arrays[0].repeat(3, 2), arrays[1], arrays[2][..., :3]]
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (values("float32", 1), "cannot hold; use float32"),
        (tiff(values("int16", 1)), "cannot hold; use float32"),
        (values("uint16", 3), "in colour"),
        (deep_png(values("uint16", 2)), "transparency"),
        (b"P5 2 1 4095 \x0f\xff\x00\x01", "exactly"),
        (np.zeros((4, 4, 2)), "has 1 channels"),
        (np.zeros((4, 4, 1, 1)), "must be numbers"),
        (b"\x93NUMPY\x01\x00nonsense", "not a valid .npy"),
    ],
    ids=range(8),
)
def test_what_would_change_is_refused(tmp_path, value, message):
    with pytest.raises(packfmt.UsageError, match=message):
        written(tmp_path / "p", Image(channels=1, dtype="uint16"), value)


@pytest.mark.parametrize(
    "crop",
    [
        packfmt.RandomResizedCrop(32, flip=True, interpolation=dict.fromkeys(["image", "grey", *BLENDED], "bicubic")),
        packfmt.RandomCrop(50, flip=True, zoom=(0.5, 2), pad_if_needed=True, interpolation=BLENDED),
        packfmt.CenterCrop(30, 34, interpolation=BLENDED),
        packfmt.Letterbox(64, flip=True, fill=0, interpolation=BLENDED),
    ],
    ids=repr,
)
def test_they_follow_the_crop_of_the_colour_image(tmp_path, each_path, crop):
    schema = {"image": Image(), "grey": Image(channels=1), "depth": FIELDS[0], "bands": FIELDS[3]}
    with packfmt.Writer(tmp_path / "p", schema) as writer:
        for n in range(6):
            pixels = synthetic_image(n)
            writer.write(
                {"image": pixels, "grey": pixels[..., 0], "depth": 200.0 * pixels[..., 0], "bands": pixels / 10}
            )
    for options, prefix in (({"crop": crop}, ""), ({"views": {"v": packfmt.View(crop, count=2)}}, "v_")):
        (batch,) = packfmt.Loader(tmp_path / "p", 6, **options)
        colour = batch["v" if prefix else "image"]
        assert np.array_equal(batch[f"{prefix}grey"], colour[..., :1])
        assert distance(batch[f"{prefix}depth"] / 200, colour[..., :1]) < 0.4
        assert distance(batch[f"{prefix}bands"] * 10, colour) < 0.4


def test_a_crop_that_does_not_resize_changes_no_value(tmp_path):
    array = values("float32", 1)
    array[3, 4] = np.nan
    (batch,) = packfmt.Loader(written(tmp_path / "p", FIELDS[1], array), 1, crop=packfmt.CenterCrop((16, 24)))
    np.testing.assert_array_equal(batch["image"][0], array[2:18, 2:26])


def test_each_kind_of_image_has_its_own_fill_and_only_colour_is_augmented(tmp_path, each_path):
    schema = {"image": Image(), "grey": Image(channels=1), "depth": FIELDS[1], "mask": packfmt.Mask()}
    with packfmt.Writer(tmp_path / "p", schema) as writer:
        writer.write(dict.fromkeys(schema, np.full((10, 30), 200, np.uint8)))
    for options, expected in (
        ({"mask_fill": 255}, [114, 114, 0, 255]),
        ({"fill": {"image": (7, 8, 9), "depth": -1.5}, "mask_fill": -100}, [7, 114, -1.5, -100]),
        ({"fill": 3, "mask_fill": 1000}, [3, 3, 0, 1000]),
    ):
        crop = packfmt.Letterbox(30, **options)
        (batch,) = packfmt.Loader(tmp_path / "p", 1, crop=crop, augment=[A.RandomSolarize(128, p=1)])
        assert [batch[name][0, 9].flat[0] for name in schema] == expected
        assert [batch[name][0, 10].flat[0] for name in schema] == [55, 200, 200, 200]
    for options, message in (
        ({"crop": packfmt.Letterbox(30, fill={"dpeth": 1}, mask_fill=0)}, "fill names 'dpeth'"),
        ({"crop": packfmt.Letterbox(30, fill={"depth": (1, 2)}, mask_fill=0)}, "no fill for 'depth'"),
        ({"crop": packfmt.Letterbox(30, fill=9), "fields": ["depth"]}, "name its field"),
        ({"augment": [A.RandomSolarize(9)], "fields": ["depth"]}, "needs grey or RGB of uint8"),
    ):
        with pytest.raises(packfmt.UsageError, match=message):
            packfmt.Loader(tmp_path / "p", 1, **options)


@pytest.mark.parametrize("options", [{}, {"raw": "40x56"}])
def test_a_build_of_one_channel_gives_luma(tmp_path, each_path, options):
    files = {"0.jpg": jpeg(0), "1.jpg": encoded(synthetic_image(1)[..., 0])}
    pack = built(write_files(tmp_path / "src", files), tmp_path / "p", channels=1, shuffle=False, **options)
    (batch,) = loader = packfmt.Loader(pack, 2, shuffle=False)
    assert np.array_equal(batch["image"][..., 0], [PIL.Image.open(io.BytesIO(f)).convert("L") for f in files.values()])
    assert loader.stats()[f"{each_path}_pictures"] == 2
    assert pack.raw(0)["image"] == (batch["image"][0].tobytes() if options else files["0.jpg"])


def test_a_build_keeps_deep_files_and_resizes_without_jpeg(tmp_path):
    array = 200 * synthetic_image(0)[..., :1].astype(np.float32) - 9
    source = write_files(tmp_path / "src", {"scan.tif": tiff(array)})
    assert "--quality" in command("build", source, tmp_path / "q", "--dtype", "float32", "--quality", 90, status=2)
    command("build", source, tmp_path / "p")
    assert packfmt.open(tmp_path / "p").raw(0)["image"] == tiff(array)
    small = built(source, tmp_path / "small", channels=1, dtype="float32", max_side=28)
    packfmt.extract(small, tmp_path / "files")
    expected = np.asarray(PIL.Image.fromarray(array[..., 0]).resize((28, 20), PIL.Image.Resampling.BILINEAR))[..., None]
    np.testing.assert_allclose([small[0]["image"], np.load(tmp_path / "files/scan.tif.npy")], [expected] * 2, 1e-6)


def test_a_build_turns_deep_images_upright(tmp_path):
    array, exif = values("uint16", 1), PIL.Image.Exif()
    exif[274] = 6
    source = write_files(tmp_path / "src", {"a.png": encoded(array[..., 0], "PNG", exif=exif)})
    pack = built(source, tmp_path / "p", channels=1, dtype="uint16")
    assert np.array_equal(pack[0]["image"], np.rot90(array, -1))


def test_the_golden_pack_opens_and_needs_its_feature():
    pack = packfmt.open(GOLDEN)
    assert (len(pack.schema), pack.selection.packs[0].contents.required_features) == (12, ("pixel_types",))
    for name, field in pack.schema.items():
        np.testing.assert_array_equal(pack[0][name], values(field.dtype, field.channels, 4, 6), strict=True)
