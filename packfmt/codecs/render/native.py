"""Handing rows of a RenderPlan to the core."""

from enum import IntEnum
from typing import Any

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
    """Gives the rows that are left for the plain path."""
    if not any(isinstance(output.pixels, list) for output in plan.outputs):
        return _render(plan, rows, form)
    # Each result has memory of its own.
    return [left for row in range(rows.start, rows.stop) for left in _render(plan, slice(row, row + 1), form)]


def render_pixels(
    pixels: NDArray,
    out: NDArray,
    boxes: Geometry | None = None,
    steps: NDArray | None = None,
    lookup_table: NDArray | None = None,
) -> bool:
    """The same for one image of RGB that has been decoded. Says whether the core did it."""
    if not core.kernels:
        return False
    result, first = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype), np.arange(1)
    output = Output(result[None], first, boxes, None if steps is None else steps[None])
    plan = RenderPlan(pixels[None], np.array([pixels.shape[:2]]), first, [output], None, lookup_table)
    if _render(plan, slice(0, 1), Form.RGB_ROWS):
        return False
    if result is not out:
        out[...] = result
    return True


def _render(plan: RenderPlan, rows: slice, form: Form) -> list[int]:
    outputs, images = tuple(_arguments(output, rows) for output in plan.outputs), plan.images[rows]
    if not core.kernels or any(height * width > MAX_PIXELS for _, (_, height, width, _), *_ in outputs):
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


def _arguments(output: Output, rows: slice) -> tuple[Any, ...]:
    out, places = output.pixels, output.places[rows]
    if isinstance(out, list):
        out, places = out[places[0]][None], np.zeros(1, np.int64)
    count, size = len(places), out.shape[1:3]
    if output.boxes:
        boxes = output.boxes.of_rows(rows)
    else:
        boxes = Geometry(np.array([(0, 0, *size)], float).repeat(count, 0), np.zeros(count, bool), size)
    steps = None if output.steps is None else np.ascontiguousarray(output.steps[rows])
    return (
        out,
        out.shape,
        places,
        np.ascontiguousarray(boxes.regions, np.float64),
        np.ascontiguousarray(boxes.flips, bool),
        boxes.resized_first,
        INTERPOLATIONS.index(boxes.interpolation),
        output.fill if isinstance(output.fill, tuple) else (output.fill,) * 3,
        steps,
        0 if steps is None else steps.shape[1],
    )
