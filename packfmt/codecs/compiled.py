"""Handing rows of a RenderPlan to the core."""

import numpy as np

from packfmt import core
from packfmt.base.arrays import NDArray
from packfmt.codecs.render_plan import RenderPlan
from packfmt.format.limits import MAX_PIXELS
from packfmt.transforms.crops import INTERPOLATIONS, Geometry


def render_with_core(plan: RenderPlan, rows: slice, out: NDArray, size: tuple[int, int], *, is_raw: bool) -> list[int]:
    """`out` holds just these rows, each of `size`. Gives the rows that are left for the plain path."""
    if not core.kernels or size[0] * size[1] > MAX_PIXELS:
        return list(range(rows.start, rows.stop))
    count, pictures = rows.stop - rows.start, plan.pictures[rows]
    if plan.boxes:
        boxes = plan.boxes.of_rows(rows)
    else:
        boxes = Geometry(np.array([(0, 0, *size)], float).repeat(count, 0), np.zeros(count, bool), size)
    failed = core.native.render(
        core.kernels,
        pictures if isinstance(pictures, list) else np.ascontiguousarray(pictures),
        plan.seek_tables and plan.seek_tables[rows],
        np.ascontiguousarray(plan.sizes[rows], np.int64),
        np.ascontiguousarray(boxes.regions, np.float64),
        np.ascontiguousarray(boxes.flips, bool),
        plan.originals[rows],
        rows.start,
        size,
        is_raw,
        boxes.resized_first,
        INTERPOLATIONS.index(boxes.interpolation),
        plan.levels,
        out,
    )
    return [rows.start + at for at in failed]
