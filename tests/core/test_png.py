"""The core's PNGs against Pillow's."""

import io
import struct
import zlib

import numpy as np
import PIL.Image
import pytest
from helpers import encoded, needs_core, synthetic_image
from hypothesis import given, settings
from hypothesis import strategies as st

from packfmt import Image, Mask
from packfmt.codecs.image.decode import background_code, opened, rgb_of
from packfmt.codecs.render.native import Form, ImageKind, render_with_core
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.transforms.geometry import Geometry

pytestmark = needs_core

CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
OF_8_BITS = [(0, 1), (0, 2), (0, 4), (0, 8), (2, 8), (3, 1), (3, 2), (3, 4), (3, 8), (4, 8), (6, 8)]


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png(rows, width, colour_type, depth, chunks=b""):
    """`rows` are filtered already. The stream lies in two chunks."""
    header, stream = struct.pack(">IIBB3x", width, len(rows), depth, colour_type), zlib.compress(rows.tobytes())
    body = chunk(b"IDAT", stream[:9]) + chunk(b"IDAT", stream[9:]) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunks + body


@st.composite
def pngs(draw, types):
    """Any bytes are valid rows under any filter. Many zeros give the flat areas of a mask."""
    (colour_type, depth), rng = draw(st.sampled_from(types)), np.random.default_rng(draw(st.integers(0, 999)))
    height, width = draw(st.integers(1, 20)), draw(st.integers(1, 50))
    rows = rng.integers(0, 256, (height, 1 + -(-width * depth * CHANNELS[colour_type] // 8)), np.uint8)
    rows *= rng.random(rows.shape) < draw(st.sampled_from([0.03, 1]))
    rows[:, 0] = rng.integers(0, 5, height)
    chunks = chunk(b"PLTE", rng.bytes(3 * 2**depth)) if colour_type == 3 else b""
    chunks += chunk(b"tRNS", rng.bytes(2**depth - 1)) if colour_type == 3 and draw(st.booleans()) else b""
    top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
    region = (top, left, draw(st.integers(1, height - top)), draw(st.integers(1, width - left)))
    return png(rows, width, colour_type, depth, chunks), (height, width), region


def by_the_core(file, field, sides, region, background=0, dtype=None):
    out = np.zeros((1, *region[2:], field.channels), dtype or field.dtype)
    output = Output(out, np.arange(1), Geometry(np.array([region], float), np.zeros(1, bool), region[2:]))
    plan = RenderPlan([file], np.array([sides]), np.arange(1), [output])
    plan.backgrounds = np.array([background])
    return None if render_with_core(plan, slice(0, 1), ImageKind.of(field, Form.FILE)) else out[0]


def cut(pixels, region):
    top, left, height, width = region
    return np.atleast_3d(pixels)[top : top + height, left : left + width]


@settings(max_examples=300)
@given(pngs(OF_8_BITS), st.sampled_from([0, background_code((255, 255, 255)), background_code((9, 130, 200))]))
def test_any_part_of_any_colours_is_exactly_pillows(case, background):
    file, sides, region = case
    with opened(file) as image:
        expected = cut(rgb_of(image, background=background), region)
    assert np.array_equal(by_the_core(file, Image(), sides, region, background), expected)


@given(pngs([(0, 8), (0, 16), (3, 1), (3, 2), (3, 4), (3, 8)]), st.sampled_from(["uint16", "int32", "int64"]))
def test_a_masks_ids_are_its_samples(case, dtype):
    file, sides, region = case
    expected = cut(np.asarray(PIL.Image.open(io.BytesIO(file))), region)
    assert np.array_equal(by_the_core(file, Mask(), sides, region, dtype=dtype), expected)


@given(pngs([(0, 16), (2, 16), (4, 8), (6, 8), (6, 16)]))
def test_values_are_libpngs(case):
    imagecodecs = pytest.importorskip("imagecodecs")
    file, sides, region = case
    expected = cut(imagecodecs.png_decode(file), region)
    field = Image(channels=expected.shape[2], dtype=expected.dtype)
    assert np.array_equal(by_the_core(file, field, sides, region), expected)


GOOD = encoded(synthetic_image(0), "PNG")


@pytest.mark.parametrize(
    ("file", "field"),
    [
        (GOOD[:28] + b"\1" + GOOD[29:], Image()),
        (encoded(synthetic_image(0), "PNG", save_all=True, append_images=[PIL.Image.new("RGB", (56, 40))]), Image()),
        (encoded(synthetic_image(0), "PNG", transparency=(1, 2, 3)), Image()),
        (GOOD[:-500], Image()),
        (png(np.full((40, 57), 5, np.uint8), 56, 0, 8), Image()),
        (GOOD, Image(dtype="uint16")),
        (GOOD, Image(channels=4)),
        (GOOD, Mask()),
        (encoded(np.full((40, 56), 300, np.uint16), "PNG"), Mask()),
    ],
    ids=["interlaced", "animated", "colour key", "cut", "no such filter", "8 bits", "no alpha", "colours", "wide ids"],
)
def test_other_files_are_left_to_the_plain_path(file, field):
    assert by_the_core(GOOD, Image(), (40, 56), (0, 0, 40, 56)) is not None
    assert by_the_core(file, field, (40, 56), (0, 0, 40, 56), background_code((0, 0, 0))) is None
