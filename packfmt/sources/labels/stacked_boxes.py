"""The columns of a label list that `--stack` makes into boxes."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import some_of
from packfmt.fields import Boxes
from packfmt.fields.boxes import BOX_FORMATS
from packfmt.format.report import Report
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.options import Options


def make_box_fields(listing: Listing, options: Options) -> None:
    for name in options.stacks:
        if ":" in name:
            raise UsageError(
                f"--stack {name} names no format of boxes. Write NAME:FORMAT or NAME:FORMAT:relative, with one of "
                f"{some_of(BOX_FORMATS)}. For a plain array, choose a name without a colon."
            )
    listing.value_fields |= {name: _box_field(listing.items, name, options, listing.report) for name in options.boxes}


def _box_field(items: Sequence[Item], name: str, options: Options, report: Report) -> Boxes:
    """Gives each item a list of boxes. With --group, the other columns have a row for each box, and go with them."""
    field, first = options.boxes[name], items[0].values.get(name)
    if first is None or len(first[0] if options.group else first) != 4:
        raise UsageError(f"--stack {name} needs four columns for a box, and a name that the build does not use itself.")
    companions = [other for other in items[0].values if other != name] if options.group else []
    in_the_key = re.findall(r"\{([^{}:!]+)", options.key or "") or [options.key]
    largest = 0.0
    for item in items:
        boxes = np.array(item.values[name], np.float64).reshape(-1, 4)
        is_box = np.isnan(boxes).sum(axis=1) < 4  # a row with empty cells stands for an image without objects
        report.ignored["rows without a box"] += int((~is_box).sum())
        item.values[name] = boxes[is_box]
        largest = np.fmax.reduce(abs(boxes), axis=None, initial=largest)
        for other in companions:
            rows = item.values[other]
            if len(rows) == len(is_box):
                item.values[other] = [row for row, stays in zip(rows, is_box, strict=True) if stays]
                lost = [row for row, stays in zip(rows, is_box, strict=True) if not stays and _has_value(row)]
                if lost and other not in in_the_key and not options.skip_bad:
                    raise PackError(
                        f"{item.key!r} has a row without a box, whose {other!r} ({lost[0]!r}) would be lost: with "
                        "--group every column describes a box. Add --skip-bad to leave such values out."
                    )
    if not field.relative and 0 < largest <= 1:
        raise UsageError(
            f"No value of --stack {name} is above 1, so these are not pixels. "
            f"For fractions of the image's sides, write {name}:{field.format}:relative."
        )
    return Boxes(field.format, field.relative, companions)


def _has_value(cell: Any) -> bool:
    if isinstance(cell, list):
        return any(map(_has_value, cell))
    return cell not in (None, "") and not (isinstance(cell, float) and math.isnan(cell))
