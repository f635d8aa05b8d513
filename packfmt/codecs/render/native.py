"""Handing rows of a RenderPlan to the core."""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from packfmt import core
from packfmt.base.arrays import NDArray
from packfmt.base.limits import MAX_PIXELS
from packfmt.codecs.libraries import ffmpeg, inflater
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.fields import MediaField
from packfmt.fields.pixels import PIXEL_DTYPES
from packfmt.transforms.geometry import INTERPOLATIONS, Geometry

_TRANSPOSED = 5  # as EXIF numbers it; the core turns pixels faster than NumPy copies them
_DTYPE_NUMBERS = {np.dtype(name): number for number, name in enumerate(PIXEL_DTYPES)}


class Form(IntEnum):
    """What a plan's images are. core/render/patch.h has the same."""

    FILE, VIDEO_FRAME, PIXEL_ROWS, TILES, RUNS = range(5)


class Content(IntEnum):
    """What their pixels mean. core/pixel_type.h has the same."""

    COLOURS, VALUES, IDS = range(3)


class ImageKind(NamedTuple):
    form: Form
    content: Content
    dtype: np.dtype[Any]
    channels: int

    @classmethod
    def of(cls, field: MediaField, form: Form) -> "ImageKind":
        other = Content.IDS if field.holds_ids else Content.VALUES
        return cls(form, Content.COLOURS if field.holds_colours else other, np.dtype(field.dtype), field.channels)


def render_with_core(plan: RenderPlan, rows: slice, kind: ImageKind) -> list[int]:
    """Gives the rows that are left for the reference path."""
    if not any(isinstance(output.pixels, list) for output in plan.outputs):
        return _render(plan, rows, kind)
    # Each result has memory of its own.
    return [left for row in range(rows.start, rows.stop) for left in _render(plan, slice(row, row + 1), kind)]


def render_pixels(
    pixels: NDArray,
    out: NDArray,
    geometry: Geometry | None = None,
    ops: NDArray | None = None,
    lookup_table: NDArray | None = None,
    fill: Any = 0,
) -> bool:
    """The same for one image [H, W, C] that has been decoded. Says whether the core did it."""
    if not core.kernels or pixels.dtype not in _DTYPE_NUMBERS:
        return False
    content = Content.COLOURS if is_rgb(pixels) else Content.VALUES
    result = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
    first = np.arange(1)
    output = Output(result[None], first, geometry, None if ops is None else ops[None], fill)
    is_transposed = not pixels.flags.c_contiguous and pixels.swapaxes(0, 1).flags.c_contiguous
    stored = pixels.swapaxes(0, 1) if is_transposed else pixels
    plan = RenderPlan(stored[None], np.array([pixels.shape[:2]]), first, [output], None, lookup_table)
    plan.orientations = first + _TRANSPOSED * is_transposed
    if _render(plan, slice(0, 1), ImageKind(Form.PIXEL_ROWS, content, pixels.dtype, pixels.shape[2])):
        return False
    if result is not out:
        out[...] = result
    return True


def is_rgb(pixels: NDArray) -> bool:
    return pixels.dtype == np.uint8 and pixels.shape[2:] == (3,)


def _render(plan: RenderPlan, rows: slice, kind: ImageKind) -> list[int]:
    outputs = tuple(_core_output(output, rows, kind, plan.lookup_table) for output in plan.outputs)
    if not core.kernels or any(math.prod(output["shape"][1:3]) > MAX_PIXELS for output in outputs):
        return list(range(rows.start, rows.stop))
    stored, video = plan.images[rows], None
    if plan.needed:
        if (addresses := ffmpeg()) is None:
            return list(range(rows.start, rows.stop))
        picks = plan.needed.picks[rows]
        stored, video = plan.images, (plan.needed.is_key, picks, picks.argsort(), addresses)
    images: core.native.Images = {
        "stored": stored if isinstance(stored, list) else np.ascontiguousarray(stored),
        "seek_tables": plan.seek_tables and plan.seek_tables[rows],
        "sizes": np.ascontiguousarray(plan.sizes[rows], np.int64),
        "orientations": plan.orientations[rows],
        "backgrounds": plan.backgrounds[rows],
        "originals": plan.originals[rows] - rows.start,
        "form": kind.form,
        "type": (_DTYPE_NUMBERS[kind.dtype], kind.channels),
        "inflater": inflater(),
        "video": video,
    }
    return [rows.start + at for at in core.native.render(core.kernels, images, kind.content, outputs)]


def _core_output(output: Output, rows: slice, kind: ImageKind, lookup_table: NDArray | None) -> "core.native.Output":
    out, places = output.pixels, output.places[rows]
    if isinstance(out, list):
        out, places = out[places[0]][None], np.zeros(1, np.int64)
    count, size, channels = len(places), out.shape[1:3], math.prod(out.shape[3:])
    geometry = output.geometry.of_rows(rows) if output.geometry else Geometry.whole(np.full((count, 2), size))
    ops = None if output.ops is None else np.ascontiguousarray(output.ops[rows])
    fill = np.empty(3, np.uint8) if kind.content == Content.COLOURS else np.empty(channels, out.dtype)
    fill[:] = output.fill
    return {
        "pixels": out,
        "shape": (len(out), *size, channels, out.itemsize),
        "lookup_table": lookup_table,
        "places": places,
        "sizes": np.ascontiguousarray(geometry.sizes, np.int64),
        "regions": np.ascontiguousarray(geometry.regions, np.float64),
        "turns": geometry.all_turns,
        "clips": None if geometry.clips is None else np.ascontiguousarray(geometry.clips, np.float64),
        "matrices": None if geometry.obliques is None else np.ascontiguousarray(geometry.obliques),
        "pads": output.pads,
        "resized_first": geometry.resized_first,
        "interpolation": INTERPOLATIONS.index(geometry.interpolation),
        "fill": fill,
        "ops": ops,
        "op_count": 0 if ops is None else ops.shape[1],
    }
