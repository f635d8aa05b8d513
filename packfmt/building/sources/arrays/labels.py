"""One label for each record, in the records' order."""

import os

import numpy as np

from packfmt.base.arrays import NDArray, as_array
from packfmt.base.errors import PackError
from packfmt.base.text import quoted
from packfmt.building.options import Options
from packfmt.building.sources.arrays.columns import as_text, columns_in
from packfmt.building.sources.given import Given
from packfmt.building.sources.text.cells import Evidence, cell_values, choose_readings
from packfmt.building.sources.text.file import TextFile


def read_label_array(given: Given, count: int) -> NDArray:
    """--labels as an array, a .npy file, or a text file with one label on each line."""
    labels = given.options.labels
    name = quoted(labels) if isinstance(labels, str | os.PathLike) else "labels"
    if not isinstance(labels, str | os.PathLike):
        values = as_array(labels)
    elif not given.label_text:
        (column,) = columns_in(os.fspath(labels), Options()).values()
        values = next(column.pieces(0, column.array.shape[0], column.array.shape[0], None))
    else:
        values = _label_lines(given.label_text, count)
    if values.shape[:1] != (count,):
        raise PackError(
            f"{name} has {len(np.atleast_1d(values)):,} labels, and the source has {count:,} records. "
            "Give one for each."
        )
    return as_text(values[:, 0] if values.shape[1:] == (1,) else values)


def _label_lines(file: TextFile, count: int) -> NDArray:
    lines = [(line, text.strip('"')) for line, text in file.lines()]
    lines = (
        lines[1:]
        if len(lines) == count + 1 and lines[0][1].lower() in ("label", "labels", "class", "target", "y")
        else lines
    )
    column = Evidence("label", None)
    column.see([text for _, text in lines])
    (reading,) = choose_readings([column], ",", Options(), lambda row, message: file.error(lines[row][0], message))
    values = cell_values([text for _, text in lines], reading)
    if None in values or reading in ("ints", "floats"):
        raise file.error(
            lines[values.index(None) if None in values else 0][0],
            "each line must hold one label. Use a .npy file for more.",
        )
    return np.array(values)
