"""One label for each record, in the records' order."""

import os

import numpy as np

from packfmt.base.arrays import NDArray, as_array
from packfmt.base.errors import PackError
from packfmt.base.text import quoted
from packfmt.sources.arrays.columns import as_text, columns_in
from packfmt.sources.inference.class_files import read_classes
from packfmt.sources.inference.classes import Classes
from packfmt.sources.inference.dirty_labels import missing_labels
from packfmt.sources.options import Options
from packfmt.sources.probe import SourceProbe
from packfmt.sources.text.cells import Evidence, cell_values, choose_readings
from packfmt.sources.text.file import TextFile


def read_label_array(probe: SourceProbe, count: int) -> NDArray:
    """--labels as an array, a .npy file, or a text file with one label on each line."""
    labels = probe.options.labels
    name = quoted(labels) if isinstance(labels, str | os.PathLike) else "labels"
    if not isinstance(labels, str | os.PathLike):
        values = as_array(labels)
    elif not probe.label_text:
        (column,) = columns_in(os.fspath(labels), Options()).values()
        values = column.read()
    else:
        values = _label_lines(probe.label_text, count, probe.options)
    if values.shape[:1] != (count,):
        found = len(np.atleast_1d(values))
        raise PackError(f"{name} has {found:,} labels, and the source has {count:,} records. Give one for each.")
    values = as_text(values[:, 0] if values.shape[1:] == (1,) else values)
    refuse_missing_labels(values, read_classes(probe), name)
    return values


def refuse_missing_labels(labels: NDArray, classes: Classes | None, source: str) -> None:
    """An array of labels holds no nulls."""
    names = labels.tolist() if labels.ndim == 1 and labels.dtype.kind in "OU" else []

    def place_of(name: str) -> str:
        return f"{source}, record {names.index(name)}"

    if missing := missing_labels(names, classes, None, False, place_of):
        raise PackError(
            f"{place_of(min(missing))}: {min(missing)!r} is no label. Correct it, or list it with --classes."
        )


def _label_lines(file: TextFile, count: int, options: Options) -> NDArray:
    lines = [(line, text.strip('"')) for line, text in file.lines()]
    if len(lines) == count + 1 and lines[0][1].lower() in ("label", "labels", "class", "target", "y"):
        del lines[0]
    column = Evidence("label", None)
    column.see([text for _, text in lines])
    (reading,) = choose_readings([column], ",", Options(), lambda row, message: file.error(lines[row][0], message))
    if column.first_word and column.has_stray_words() and options.classes is None:
        row, cell = column.first_word
        message = f"the labels are numbers, but this is {cell!r:.40}. Correct it, or list all names with --classes."
        raise file.error(lines[row][0], message)
    values = cell_values([text for _, text in lines], reading)
    if None in values or reading in ("ints", "floats"):
        row = values.index(None) if None in values else 0
        raise file.error(lines[row][0], "each line must hold one label. Use a .npy file for more.")
    return np.array(values)
