"""Drawing instance masks from their runs, through a geometry. They get exactly the pixels that a Mask would."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.codecs.render.native import Form
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.codecs.render.reference import ReferenceCodec, Stored
from packfmt.fields import Mask, rle
from packfmt.fields.instance_masks import Runs
from packfmt.transforms.geometry import Geometry


class _RunsCodec(ReferenceCodec):
    form = Form.RUNS

    def decode(self, image: Stored, out: NDArray) -> None:
        try:
            out[...] = rle.mask_of(image.data, image.size)
        except ValueError as error:
            raise BadMediaError(str(error)) from error


def draw_masks(records: Sequence[Runs], geometry: Geometry, pixels: Any, places: NDArray) -> tuple[int, int]:
    """The geometry has a row for each record. `pixels` are uint8, and `places` has each mask's, as in an Output.

    Gives how many masks the core drew, and how many the reference path did. Raises BadMediaError.
    """
    owners = np.arange(len(records)).repeat([len(runs.texts) for runs in records])
    texts, sizes = [text for runs in records for text in runs.texts], np.array([runs.size for runs in records])
    output = Output(pixels, places, replace(geometry.of_rows(owners), interpolation="nearest"))
    plan = RenderPlan(texts, sizes[owners], np.arange(len(texts)), [output])
    for error in _RunsCodec(Mask()).render(plan, slice(0, len(texts))).values():
        raise error
    return plan.paths[0]
