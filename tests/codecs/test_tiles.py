"""The codec `tiles`: it loses nothing, decodes only under a crop, and survives any bytes."""

import struct
import tracemalloc

import numpy as np
import PIL.Image
import pytest
import spec_reader
from helpers import (
    REPOSITORY,
    built,
    by_key,
    command,
    encoded,
    files_in,
    jpeg,
    moving_frames,
    needs_core,
    pack_of,
    pillow_rgb,
    scan,
    synthetic_image,
    turned,
    video_file,
    write_files,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import packfmt
from packfmt import Image, Mask, Video, core
from packfmt.base.errors import BadMediaError
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.codecs.tiles.codec import TilesCodec, decoded
from packfmt.codecs.tiles.layout import TiledImage, encode_tiles
from packfmt.fields.pixels import PIXEL_DTYPES
from packfmt.transforms.geometry import Geometry

GOLDEN = REPOSITORY / "tests/golden/tiles.pack"
TILED = Image(codec="tiles")


def blobs(seed, height=70, width=90, step=1):
    return synthetic_image(seed, height, width)[..., 0] // 64 * np.uint16(step)


@st.composite
def images(draw):
    dtype, channels = draw(st.sampled_from(PIXEL_DTYPES)), draw(st.sampled_from([1, 2, 3, 5]))
    shape = (*(draw(st.sampled_from([1, 5, 31, 63, 64, 65, 97])) for _ in range(2)), channels)
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    noise = np.frombuffer(rng.bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)
    smooth = scan(0, dtype, channels, *shape[:2])
    kinds = [noise, smooth, noise[:1, :1] + np.zeros(shape, dtype), np.where(rng.random(shape) < 0.01, noise, smooth)]
    return np.ascontiguousarray(draw(st.sampled_from([*kinds, noise[:, :1].repeat(shape[1], 1)])))


@pytest.mark.filterwarnings("ignore:invalid value")
@settings(max_examples=120)
@given(images())
def test_both_paths_write_the_same_bytes_and_every_reader_gets_the_same_bits(pixels):
    data = encode_tiles(pixels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(core, "kernels", None)
        assert encode_tiles(pixels) == data
    for found in (decoded(TiledImage(data)), TiledImage(data).pixels(), spec_reader.read_tiles(data)):
        assert (found.dtype, found.shape, found.tobytes()) == (pixels.dtype, pixels.shape, pixels.tobytes())


def test_tiles_are_smaller_than_png():
    pixels = pillow_rgb(jpeg(0, 256, 256))
    ids = np.uint8(np.hypot(*np.ogrid[-128:128, -128:128]) // 50)
    assert len(encode_tiles(pixels)) < len(encoded(pixels, "PNG"))
    assert len(encode_tiles(ids[..., None])) < ids.size / 15


def rendered(data, field, sides, *regions):
    """The crops, or the error. Also gives how many rows the core made."""
    outputs = [
        Output(np.zeros((1, *one[2:], field.channels), field.dtype), np.arange(1), geometry)
        for one in regions
        for geometry in [Geometry(np.array([one], float), np.zeros(1, bool), one[2:])]
    ]
    plan = RenderPlan([data], np.array([sides]), np.arange(1), outputs)
    failures = TilesCodec(field).render(plan, slice(0, 1))
    return failures.get(0) or [output.pixels[0] for output in outputs], plan.paths[0][0]


def with_only_tiles(data, count, kept):
    offsets, spoilt = [16 + 4 * count, *struct.unpack_from(f"<{count}I", data, 16)], bytearray(data)
    for tile in set(range(count)) - kept:
        spoilt[offsets[tile] : offsets[tile + 1]] = bytes(offsets[tile + 1] - offsets[tile])
    return bytes(spoilt)


def test_a_crop_decodes_only_the_tiles_under_it(each_path):
    pixels = synthetic_image(0, 192, 192)
    data = with_only_tiles(encode_tiles(pixels), 9, {4, 5})
    (found,), by_the_core = rendered(data, TILED, (192, 192), (64, 100, 64, 92))
    assert (np.array_equal(found, pixels[64:128, 100:]), by_the_core) == (True, each_path == "core")
    assert isinstance(rendered(data, TILED, (192, 192), (63, 100, 64, 92))[0], BadMediaError)


@needs_core
def test_views_that_lie_far_apart_skip_the_tiles_between_them():
    pixels = synthetic_image(0, 192, 192)
    data = with_only_tiles(encode_tiles(pixels), 9, {0, 8})
    found, _ = rendered(data, TILED, (192, 192), (0, 0, 30, 30), (150, 150, 30, 30))
    np.testing.assert_equal(found, [pixels[:30, :30], pixels[150:180, 150:180]])


@needs_core
@pytest.mark.parametrize(
    "pixels", [scan(0, "uint16", 2, 9, 70), np.uint8(blobs(0, 9, 70))[..., None]], ids=["scan", "mask"]
)
def test_both_paths_agree_on_any_damage(monkeypatch, pixels):
    data, field = encode_tiles(pixels), Image(channels=pixels.shape[2], dtype=pixels.dtype, codec="tiles")
    rng = np.random.default_rng(0)
    cases = [data[:size] for size in range(0, len(data), len(data) // 40)]
    for at in [*range(40), *rng.integers(40, len(data), 200)]:
        cases.append(data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :])
    fast = [rendered(case, field, (9, 70), (0, 0, 9, 70)) for case in cases]
    monkeypatch.setattr(core, "kernels", None)
    for case, (found, by_the_core) in zip(cases, fast, strict=True):
        expected, _ = rendered(case, field, (9, 70), (0, 0, 9, 70))
        assert np.array_equal(found, expected) if by_the_core else isinstance(expected, BadMediaError)
    assert 100 < sum(not by_the_core for _, by_the_core in fast) < len(cases)


@pytest.mark.parametrize(
    "header", [(11_000, 11_000, 256, 4), (2**32 - 1, 2**32 - 1, 3, 0), (40, 56, 256, 4), (40, 56, 3, 1), (0, 0, 0, 9)]
)
def test_a_hostile_header_is_damage_and_allocates_little(tmp_path, monkeypatch, each_path, header):
    forged = b"\x89TIL" + struct.pack("<IIHH", *header) + encode_tiles(synthetic_image(0))[16:]
    with monkeypatch.context() as patch:
        patch.setattr("packfmt.codecs.tiles.codec.encode_tiles", lambda _: forged)
        pack = pack_of(tmp_path / "p", {"image": TILED}, {"image": synthetic_image(0)})
    tracemalloc.start()
    try:
        for read in (lambda: pack[0], lambda: list(packfmt.Loader(pack, 1, crop=packfmt.RandomCrop(8)))):
            with pytest.raises(packfmt.CorruptError, match="tiles"):
                read()
        with pytest.raises(packfmt.CorruptError, match="tiles"):
            packfmt.extract(pack, tmp_path / "files")
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


def golden_record():
    ramp = np.arange(66 * 5 * 4).reshape(66, 5, 4)
    return {name: (ramp * 37 % 251 // 3).astype(name)[..., :2] for name in PIXEL_DTYPES} | {
        "rgb": np.uint8(ramp[..., :3] // 7),
        "mask": np.uint16(ramp[..., 0] // 500 * 300),
        "video": np.uint16(ramp[None, ..., :1].repeat(2, 0)),
        "alpha": np.uint8(ramp % 256),
        "raw": np.int16(ramp - 600),
        "grey video": np.uint8(ramp[None, ..., :1] % 256),
    }


def golden_schema():
    return {dtype: Image(channels=2, dtype=dtype, codec="tiles") for dtype in PIXEL_DTYPES} | {
        "rgb": TILED,
        "mask": Mask(codec="tiles"),
        "video": Video(channels=1, dtype="uint16", codec="tiles"),
        "alpha": Image(channels=4),
        "raw": Image((66, 5), channels=4, dtype="int16"),
        "grey video": Video(channels=1),
    }


def test_the_golden_pack_opens_and_needs_its_features(each_path):
    pack, (stored,) = packfmt.open(GOLDEN), spec_reader.read_pack(GOLDEN)
    assert pack.schema == golden_schema()
    assert pack.selection.packs[0].contents.required_features == ("all_pixel_types", "tiles")
    for name, expected in golden_record().items():
        np.testing.assert_array_equal(pack[0][name], expected, strict=True)
    assert np.array_equal(spec_reader.read_tiles(stored["rgb"]), golden_record()["rgb"])


@pytest.mark.parametrize(
    ("field", "features"),
    [
        (Image(channels=1, dtype="uint16"), ["pixel_types"]),
        (TILED, ["tiles"]),
        (Image(channels=13, dtype="uint16"), ["all_pixel_types", "tiles"]),
        (Video(channels=1), ["all_pixel_types"]),
        (Video(), []),
    ],
    ids=repr,
)
def test_a_pack_requires_only_what_it_uses(field, features):
    assert sorted(field.required_features) == features


def segmented_source(root):
    rgba = np.dstack([synthetic_image(2, 70, 90), synthetic_image(3, 70, 90)[..., 0]])
    photos = {
        "a.png": encoded(synthetic_image(0, 70, 90), "PNG"),
        "b.jpg": jpeg(1, 70, 90),
        "c.png": encoded(rgba, "PNG"),
    }
    photos["d.jpg"] = encoded(synthetic_image(4, 90, 70), exif=turned(6))
    masks = {f"{name[0]}.png": encoded(blobs(n, step=1 + 100 * n), "PNG") for n, name in enumerate(photos)}
    return write_files(root / "images", photos), write_files(root / "masks", masks)


@pytest.mark.parametrize("options", [{}, {"max_side": 45}])
def test_a_build_and_a_merge_give_the_pixels_of_the_files(tmp_path, each_path, options):
    images, masks = segmented_source(tmp_path)
    files = built(images, tmp_path / "files", masks=masks)
    command("merge", files.path, tmp_path / "merged", "--codec", "tiles")
    tiles = built(images, tmp_path / "tiles", masks=masks, codec="tiles", **options)
    assert tiles.schema == {"image": TILED, "mask": Mask(codec="tiles"), "key": str}
    np.testing.assert_equal(by_key(packfmt.open(tmp_path / "merged")), by_key(files))
    for key, record in by_key(files).items():
        for name, how in (("image", PIL.Image.Resampling.BILINEAR), ("mask", PIL.Image.Resampling.NEAREST)):
            expected = PIL.Image.fromarray(record[name]).resize((45, 35) if options else (90, 70), how)
            assert np.abs(by_key(tiles)[key][name].astype(int) - expected).max() <= (name == "image" and bool(options))
    assert packfmt.verify(tiles.path).ok


def test_a_merge_keeps_the_original_sides_and_copies_what_is_tiles_already(tmp_path):
    small = built(write_files(tmp_path / "src", ["a.jpg"]), tmp_path / "p", max_side=28)
    once = packfmt.merge(small, tmp_path / "once", codec="tiles")
    twice = packfmt.merge(once, tmp_path / "twice", codec="tiles")
    assert packfmt.open(twice).column("original_width").tolist() == [56]
    assert twice.report["converted"]["media encoded anew, with --codec tiles"] == 1


def test_extract_gives_pngs_that_build_the_same_pack(tmp_path):
    files = {f"{n}.png": encoded(synthetic_image(n), "PNG") for n in range(3)}
    pack = built(write_files(tmp_path / "src", files), tmp_path / "p", codec="tiles")
    packfmt.extract(pack, tmp_path / "out")
    assert all(data.startswith(b"\x89PNG") for data in files_in(tmp_path / "out").values())
    np.testing.assert_equal(by_key(built(tmp_path / "out", tmp_path / "q")), by_key(pack))


@pytest.mark.parametrize("kind", ["frames", "videos", "merge"])
def test_clips_come_from_tiles(tmp_path, kind):
    frames = moving_frames(0, 6)
    files = {f"v/{n}.png": encoded(frame, "PNG") for n, frame in enumerate(frames)}
    src = write_files(tmp_path / "src", {"v.mp4": video_file(frames)} if kind == "videos" else files)
    if kind == "merge":
        pack = packfmt.open(packfmt.merge(built(src, tmp_path / "q", kind="frames"), tmp_path / "p", codec="tiles"))
    else:
        pack = built(src, tmp_path / "p", kind=kind, codec="tiles")
    (batch,) = packfmt.Loader(pack, 1, clip=packfmt.Clip(2, 3, start="center"), crop=packfmt.CenterCrop(16))
    if kind == "videos":
        frames = built(src, tmp_path / "raw", raw="32x48")[0]["video"]
    assert pack.schema["video"] == Video(codec="tiles")
    assert np.array_equal(batch["video"][0], frames[batch["frame_index"][0], 8:24, 16:32])


def test_a_summary_says_when_tiles_would_be_faster(tmp_path):
    src = write_files(tmp_path / "src", {"a.png": encoded(synthetic_image(0, 300, 300), "PNG")})
    assert "--codec tiles" in command("build", src, tmp_path / "p")
    assert "--codec tiles" not in command("build", src, tmp_path / "q", "--codec", "tiles")
    assert not packfmt.merge(tmp_path / "p", tmp_path / "m", codec="tiles").report["notes"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda src, dst: packfmt.build(src, dst, codec="tiles", quality=80), "tiles lose nothing"),
        (lambda src, dst: packfmt.Writer(dst, {"image": TILED}, quality=80), "tiles lose nothing"),
        (lambda src, dst: Image((8, 8), codec="tiles"), "Raw pixels have no codec"),
        (lambda src, dst: Image(channels=257), "1 to 256"),
        (lambda src, dst: Image(dtype="float64"), "dtype"),
        (lambda src, dst: Video(dtype="uint16", codec="h264"), "only grey or RGB"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, make, message):
    with pytest.raises(packfmt.UsageError, match=message):
        make(write_files(tmp_path / "src", ["a.jpg"]), tmp_path / "p")


def test_a_jpeg_that_became_tiles_is_extracted_under_a_pngs_name(tmp_path):
    packfmt.extract(built(write_files(tmp_path / "src", ["a.JPG"]), tmp_path / "p", codec="tiles"), tmp_path / "out")
    assert list(files_in(tmp_path / "out")) == ["a.png"]
