"""Handing rows of a RenderPlan to the core."""

import math
from enum import IntEnum

import numpy as np

from packfmt import core
from packfmt.base.arrays import NDArray
from packfmt.base.limits import MAX_PIXELS
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.transforms.geometry import INTERPOLATIONS, Geometry


class Form(IntEnum):
    """What a plan's images are, as the core numbers it. Rows of pixels have the number of their channels."""

    FILE = 0
    GREY_ROWS = 1
    VIDEO_FRAME = 2
    RGB_ROWS = 3


def render_with_core(plan: RenderPlan, rows: slice, form: Form) -> list[int]:
    """Gives the rows that are left for the reference path."""
    if not any(isinstance(output.pixels, list) for output in plan.outputs):
        return _render(plan, rows, form)
    # Each result has memory of its own.
    return [left for row in range(rows.start, rows.stop) for left in _render(plan, slice(row, row + 1), form)]


def render_pixels(
    pixels: NDArray,
    out: NDArray,
    geometry: Geometry | None = None,
    ops: NDArray | None = None,
    lookup_table: NDArray | None = None,
) -> bool:
    """The same for one image of RGB that has been decoded. Says whether the core did it."""
    if not core.kernels:
        return False
    result = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
    first = np.arange(1)
    output = Output(result[None], first, geometry, None if ops is None else ops[None])
    plan = RenderPlan(pixels[None], np.array([pixels.shape[:2]]), first, [output], None, lookup_table)
    if _render(plan, slice(0, 1), Form.RGB_ROWS):
        return False
    if result is not out:
        out[...] = result
    return True


def _render(plan: RenderPlan, rows: slice, form: Form) -> list[int]:
    outputs = tuple(_core_output(output, rows) for output in plan.outputs)
    images = plan.images[rows]
    if not core.kernels or any(math.prod(output["shape"][1:3]) > MAX_PIXELS for output in outputs):
        return list(range(rows.start, rows.stop))
    failed = core.native.render(
        core.kernels,
        images if isinstance(images, list) else np.ascontiguousarray(images),
        plan.seek_tables and plan.seek_tables[rows],
        np.ascontiguousarray(plan.sizes[rows], np.int64),
        plan.orientations[rows],
        plan.originals[rows] - rows.start,
        form,
        plan.lookup_table,
        outputs,
    )
    return [rows.start + at for at in failed]


def _core_output(output: Output, rows: slice) -> "core.native.Output":
    out, places = output.pixels, output.places[rows]
    if isinstance(out, list):
        out, places = out[places[0]][None], np.zeros(1, np.int64)
    count, size = len(places), out.shape[1:3]
    if output.geometry:
        geometry = output.geometry.of_rows(rows)
    else:
        geometry = Geometry(np.array([(0, 0, *size)], float).repeat(count, 0), np.zeros(count, bool), size)
    ops = None if output.ops is None else np.ascontiguousarray(output.ops[rows])
    return {
        "pixels": out,
        "shape": out.shape,
        "places": places,
        "regions": np.ascontiguousarray(geometry.regions, np.float64),
        "flips": np.ascontiguousarray(geometry.flips, bool),
        "resized_first": geometry.resized_first,
        "interpolation": INTERPOLATIONS.index(geometry.interpolation),
        "fill": output.fill if isinstance(output.fill, tuple) else (output.fill,) * 3,
        "ops": ops,
        "op_count": 0 if ops is None else ops.shape[1],
    }
