"""The compiled core against Pillow, and against images and tables that are wrong."""

import numpy as np
import PIL.Image
import pytest
from helpers import distance, encoded, needs_core, needs_simplejpeg, pillow_rgb, synthetic_image
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from packfmt import Image, Video, core
from packfmt.codecs.image.codec import ImageCodec
from packfmt.codecs.libraries import simplejpeg
from packfmt.codecs.render.native import Form, ImageKind, render_with_core
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.codecs.render.reference import Stored
from packfmt.codecs.video.h264 import H264Codec
from packfmt.transforms.geometry import INTERPOLATIONS, Geometry

pytestmark = needs_core
for_each_set = settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])

FILES, FRAMES, ROWS = (ImageKind.of(Image(), form) for form in (Form.FILE, Form.VIDEO_FRAME, Form.PIXEL_ROWS))
SAMPLINGS = ["4:4:4", "4:2:2", "4:2:0", "grey"]
OPTIONS = [{}, {"optimize": True}, {"restart_marker_rows": 1}, *({"restart_marker_blocks": n} for n in (1, 5, 70))]


def jpeg_of(pixels, sampling="4:4:4", **options):
    return (
        encoded(pixels[..., 0], **options) if sampling == "grey" else encoded(pixels, subsampling=sampling, **options)
    )


def noise(seed, height, width):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


@st.composite
def jpegs(draw, least=5, most=150, contents=(synthetic_image, noise)):
    sides = st.integers(least, most)
    pixels = draw(st.sampled_from(contents))(draw(st.integers(0, 99)), draw(sides), draw(sides))
    sampling, options = draw(st.sampled_from(SAMPLINGS)), draw(st.sampled_from(OPTIONS))
    quality = draw(st.integers(1, 90 if options.get("optimize") else 100))  # Pillow's buffer is too small for more
    return jpeg_of(pixels, sampling, quality=quality, **options)


def region_in(data, height, width):
    rows, columns = data.draw(st.integers(1, height)), data.draw(st.integers(1, width))
    return data.draw(st.integers(0, height - rows)), data.draw(st.integers(0, width - columns)), rows, columns


def plan_of(stored, sides, region, size, flip=False, table=None, lookup_table=None, fill=0, **how):
    boxes = Geometry(np.array([region], float), np.array([flip]), size, **how)
    output = Output(
        np.empty((1, *size, 3), np.uint8 if lookup_table is None else lookup_table.dtype),
        np.arange(1),
        boxes,
        None,
        fill,
    )
    return RenderPlan([stored], np.array([sides]), np.arange(1), [output], [table] if table else None, lookup_table)


def by_the_core(plan, is_raw=False):
    """None if the core left the image to the reference path."""
    out = plan.outputs[0].pixels
    out[...] = 77
    return None if render_with_core(plan, slice(0, 1), ROWS if is_raw else FILES) else out[0].copy()


def whole(file, sides, table=None):
    return by_the_core(plan_of(file, sides, (0, 0, *sides), sides, table=table))


def by_pillow(pixels, region, size, interpolation):
    top, left, height, width = region
    image = PIL.Image.fromarray(pixels[top : top + height, left : left + width])
    how = PIL.Image.Resampling[interpolation.upper()]
    # Before version 13, Pillow always went across first. The order shows in what a cubic filter overshoots.
    goes_down_first = interpolation in ("bicubic", "lanczos") and height - size[0] > max(2 * (width - size[1]), 0)
    return np.asarray(
        image.resize((width, size[0]) if goes_down_first else (size[1], height), how).resize(size[::-1], how)
    )


@for_each_set
@given(jpegs(), st.booleans(), st.data())
def test_any_part_of_a_jpeg_is_exactly_pillows(kernels, file, flip, data):
    pixels = pillow_rgb(file)
    top, left, height, width = region = region_in(data, *pixels.shape[:2])
    expected = pixels[top : top + height, left : left + width][:, :: -1 if flip else 1]
    for table in (core.seek_table(file), None):
        assert np.array_equal(by_the_core(plan_of(file, pixels.shape[:2], region, region[2:], flip, table)), expected)


@needs_simplejpeg
def test_chroma_that_is_halved_only_downwards(kernels):
    file = simplejpeg.encode_jpeg(noise(0, 75, 90), 95, colorsubsampling="440")
    assert np.array_equal(whole(file, (75, 90), core.seek_table(file)), pillow_rgb(file))


@pytest.mark.parametrize("options", OPTIONS[::2])
def test_a_row_of_blocks_that_is_longer_than_the_readers_window(kernels, options):
    file = jpeg_of(noise(0, 24, 5000), quality=100, **options)
    for table in (core.seek_table(file), None):
        assert np.array_equal(whole(file, (24, 5000), table), pillow_rgb(file))


@for_each_set
@given(jpegs(), st.tuples(*[st.integers(1, 100)] * 2), st.sampled_from(INTERPOLATIONS), st.booleans(), st.data())
def test_resized_crops_are_pillows_but_for_rounding(kernels, file, size, interpolation, flip, data):
    pixels = pillow_rgb(file)
    region = region_in(data, *pixels.shape[:2])
    expected = by_pillow(pixels, region, size, interpolation)[:, :: -1 if flip else 1]
    plan = plan_of(file, pixels.shape[:2], region, size, flip, core.seek_table(file), interpolation=interpolation)
    found = by_the_core(plan)
    assert np.abs(found.astype(int) - expected).max() <= {"nearest": 0, "bilinear": 2}.get(interpolation, 3)
    assert distance(found, expected) < 0.2 or expected.size < 300
    plan.images, plan.seek_tables = [pixels.tobytes()], None
    assert np.array_equal(by_the_core(plan, is_raw=True), found)


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
@settings(max_examples=15, suppress_health_check=[HealthCheck.too_slow])
@given(jpegs(430, 1700, [synthetic_image]), st.sampled_from(["bilinear", "bicubic"]), st.integers(0, 20))
def test_large_images_at_a_reduced_scale(file, interpolation, corner):
    pixels, size = pillow_rgb(file), (64, 64)
    region = (corner, 2 * corner, pixels.shape[0] - corner - 3, pixels.shape[1] - 2 * corner)
    plan = plan_of(file, pixels.shape[:2], region, size, table=core.seek_table(file), interpolation=interpolation)
    found = by_the_core(plan)
    assert distance(found, by_pillow(pixels, region, size, interpolation)) < 1
    plan.images, plan.seek_tables = [pixels.tobytes()], None
    assert not np.array_equal(by_the_core(plan, is_raw=True), found)  # the scale really was reduced


@given(
    st.tuples(*[st.floats(-70, 70, width=16)] * 2, *[st.floats(4, 150, width=16)] * 2),
    st.tuples(*[st.integers(1, 60)] * 2),
    st.booleans(),
    st.booleans(),
    st.sampled_from(INTERPOLATIONS[1:]),
)
def test_fractions_and_padding_are_as_on_the_plain_path(region, size, flip, resized_first, interpolation):
    file = jpeg_of(synthetic_image(0, 50, 60))
    how = {"resized_first": resized_first, "interpolation": interpolation, "fill": (9, 114, 250)}
    plan = plan_of(file, (50, 60), region, size, flip, **how)
    assert not ImageCodec(Image()).render_each(plan, np.arange(1))
    expected = plan.outputs[0].pixels[0].astype(int)
    assert np.abs(by_the_core(plan) - expected).max() <= 2


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
@pytest.mark.parametrize("size", [(50, 70), (31, 17)])
def test_levels_apply_to_each_channel_and_to_the_padding(dtype, size):
    lookup_table = np.random.default_rng(0).integers(1, np.iinfo(dtype).max, (3, 256), dtype)
    arguments = (jpeg_of(synthetic_image(0)), (40, 56), (-5, -7, 50, 70), size, True)
    expected = lookup_table[np.arange(3), by_the_core(plan_of(*arguments))]
    assert np.array_equal(by_the_core(plan_of(*arguments, lookup_table=lookup_table)), expected)


def test_a_image_is_decoded_once_for_all_its_rows_and_outputs():
    file, out, corners = (
        jpeg_of(synthetic_image(0)),
        np.zeros((4, 40, 56, 3), np.uint8),
        np.zeros((4, 8, 8, 3), np.uint8),
    )
    boxes = Geometry(np.array([(n, 9 * n, 8, 8) for n in range(4)], float), np.zeros(4, bool), (8, 8))
    outputs = [Output(out, np.arange(4)), Output(corners, np.arange(4)[::-1].copy(), boxes)]
    plan = RenderPlan([file, b"", file, b""], np.array([(40, 56)] * 4), np.array([0, 1, 2, 2]), outputs)
    assert render_with_core(plan, slice(1, 4), FILES) == [1]
    assert np.array_equal(out[2:], [pillow_rgb(file)] * 2)
    assert np.array_equal(corners[:2], [out[2, 3:11, 27:35], out[2, 2:10, 18:26]])


@pytest.mark.parametrize("place", [-1, 1, 1 << 62])
def test_a_place_outside_the_output_gives_a_status(place):
    plan = plan_of(jpeg_of(synthetic_image(0)), (40, 56), (0, 0, 9, 9), (8, 8))
    plan.outputs[0].places[0] = place
    assert by_the_core(plan) is None


@pytest.mark.parametrize("at", range(9))
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e9, 1e30])
def test_a_step_that_makes_no_sense_gives_a_status(at, value):
    plan = plan_of(jpeg_of(synthetic_image(0)), (40, 56), (0, 0, 9, 9), (8, 8))
    plan.outputs[0].ops = np.array([[[12.0, 1, 0, 0, 0, 1, 0, 0, 0]]])
    assert by_the_core(plan) is not None
    plan.outputs[0].ops[0, 0, at] = value
    assert by_the_core(plan) is None


def test_with_a_table_nothing_outside_the_crop_is_read(kernels):
    file, region = jpeg_of(noise(0, 160, 160), quality=95), (72, 72, 16, 16)
    table, third = core.seek_table(file), len(file) // 3
    spoilt = file[:1000].ljust(third, b"\xff") + file[third : 2 * third].ljust(len(file) - third, b"\xff")
    assert np.array_equal(
        by_the_core(plan_of(spoilt, (160, 160), region, (16, 16), table=table)), pillow_rgb(file)[72:88, 72:88]
    )
    assert by_the_core(plan_of(spoilt, (160, 160), region, (16, 16))) is None


@given(jpegs())
def test_a_table_takes_at_most_three_percent(file):
    table = core.seek_table(file)
    assert len(table) + 24 <= 0.03 * len(file) if table else len(file) < 6100


@pytest.mark.parametrize(
    "file",
    [
        encoded(synthetic_image(0), progressive=True),
        encoded(synthetic_image(0), keep_rgb=True),
        encoded(PIL.Image.fromarray(synthetic_image(0)).convert("CMYK")),
        encoded(synthetic_image(0), "WEBP"),
        encoded(synthetic_image(0, 41)),
        b"",
    ],
    ids=["progressive", "RGB", "CMYK", "WebP", "another size", "empty"],
)
def test_other_images_are_left_to_the_plain_path(file):
    assert whole(file, (40, 56)) is None


@pytest.mark.parametrize("options", OPTIONS[::2])
def test_a_jpeg_that_is_cut_short_anywhere_is_not_accepted(kernels, options):
    file = jpeg_of(noise(0, 32, 40), quality=95, **options)
    table = core.seek_table(file)
    assert table
    for size in range(0, len(file) - 3, 7):
        assert (core.seek_table(file[:size]), whole(file[:size], (32, 40), table)) == (None, None)
        assert whole(file[:size], (32, 40)) is None


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_no_wrong_bit_in_a_table_gives_wrong_pixels(kernels, sampling):
    file = jpeg_of(noise(0, 48, 64), sampling, quality=97)
    table, other = core.seek_table(file), core.seek_table(jpeg_of(noise(1, 48, 64), sampling, quality=97))
    wrong = [
        (int.from_bytes(table, "little") ^ 1 << bit).to_bytes(len(table), "little") for bit in range(8 * len(table))
    ]
    for changed in [*wrong, other, table[:-1], table + bytes(8), table[:3], b"\xff" * len(table)]:
        found = whole(file, (48, 64), changed)
        assert found is None or np.array_equal(found, pillow_rgb(file))
    assert whole(file, (48, 64), other) is None


@pytest.mark.parametrize(
    "region", [(np.nan, 0, 9, 9), (0, 0, np.inf, 9), (0, 0, 0, 9), (0, 0, 9, -9), (1e300, 0, 9, 9)]
)
def test_a_region_that_makes_no_sense_gives_a_status(region):
    assert by_the_core(plan_of(jpeg_of(synthetic_image(0)), (40, 56), region, (8, 8))) is None


@pytest.mark.parametrize("sides", [(40, 57), (-40, -56), (0, 0), (1 << 32 | 40, 56), (1 << 62, 1 << 62)])
def test_raw_pixels_of_another_size_give_a_status(sides):
    assert by_the_core(plan_of(synthetic_image(0).tobytes(), sides, (0, 0, 9, 9), (8, 8)), is_raw=True) is None


@pytest.mark.parametrize(
    "change",
    [
        {"images": ["text"]},
        {"sizes": np.array([(40, 56, 3)])},
        {"originals": np.zeros(0, np.int64)},
        {"seek_tables": [None]},
        {"outputs": [Output(np.zeros((1, 8, 8, 3), np.uint8), np.arange(1), None, np.zeros((1, 2, 8)))]},
        {"lookup_table": np.zeros((3, 255), np.int32)},
        {"lookup_table": np.zeros((3, 256), np.int32)},
    ],
)
def test_arguments_of_the_wrong_shape_are_refused(change):
    plan = plan_of(jpeg_of(synthetic_image(0)), (40, 56), (0, 0, 9, 9), (8, 8))
    vars(plan).update(change)
    with pytest.raises(ValueError, match=r"wrong size|other than bytes|not valid"):
        render_with_core(plan, slice(0, 1), FILES)


def video_frame(planes, padding=0):
    padded = [np.pad(plane, ((0, 0), (0, padding)), constant_values=99) for plane in planes]
    return tuple((plane.tobytes(), plane.shape[1]) for plane in padded)


def frame_by_the_core(frame, sides, region, flip=False):
    plan = plan_of(frame, sides, region, region[2:], flip)
    return None if render_with_core(plan, slice(0, 1), FRAMES) else plan.outputs[0].pixels[0]


@for_each_set
@given(st.tuples(*[st.integers(1, 70)] * 2), st.integers(0, 9), st.booleans(), st.data())
def test_any_part_of_a_video_frame_is_the_reference_paths_but_for_rounding(kernels, sides, padding, flip, data):
    halved = noise(1, -(-sides[0] // 2), -(-sides[1] // 2))
    frame = video_frame([noise(0, *sides)[..., 0], halved[..., 0], halved[..., 1]], padding)
    H264Codec(Video(codec="h264")).decode(Stored(frame, sides), plain := np.empty((*sides, 3), np.uint8))
    whole = frame_by_the_core(frame, sides, (0, 0, *sides))
    assert np.abs(whole.astype(int) - plain).max() <= 3
    top, left, height, width = region = region_in(data, *sides)
    expected = whole[top : top + height, left : left + width][:, :: -1 if flip else 1]
    assert np.array_equal(frame_by_the_core(frame, sides, region, flip), expected)


@pytest.mark.parametrize("plane", [(bytes(15), 4), (bytes(16), 3), (bytes(16), -4), (bytes(16), 0), (b"", 1 << 62)])
def test_a_plane_that_is_too_small_is_left_alone(plane):
    sound = ((bytes(64), 8), (bytes(16), 4), (bytes(16), 4))
    assert frame_by_the_core(sound, (8, 8), (0, 0, 8, 8)) is not None
    assert frame_by_the_core((*sound[:2], plane), (8, 8), (0, 0, 8, 8)) is None
