"""Telling what a source is."""

import os

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted
from packfmt.sources import arrays, dataset
from packfmt.sources.files.kinds import OTHER, kind_by_content, kind_by_name, unread_format
from packfmt.sources.inference.mask_colors import read_mask_colors
from packfmt.sources.labels import array, coco, folders, lists, metadata, voc, yolo
from packfmt.sources.probe import SourceProbe
from packfmt.sources.source import Source
from packfmt.sources.tables import csv_rows, json_rows, parquet_files

LAYOUTS = (
    dataset.LAYOUT,
    yolo.DATASET_LAYOUT,
    arrays.LAYOUT,
    parquet_files.LAYOUT,
    json_rows.LAYOUT,
    csv_rows.LAYOUT,
    voc.LAYOUT,
    yolo.LAYOUT,
    array.LAYOUT,
    coco.LAYOUT,
    lists.LAYOUT,
    metadata.LAYOUT,
    folders.LAYOUT,
)
"""The first that finds its evidence applies. The last always does."""


def open_source(probe: SourceProbe) -> Source:
    options = probe.options
    _refuse_what_is_no_source(probe)
    for layout in LAYOUTS:
        if evidence := layout.evidence(probe):
            break
    options.refuse_all_but(layout.options, layout.name)
    names_of_ids: tuple[str, ...] = ()
    if isinstance(options.mask_colors, str | os.PathLike):
        options.mask_colors, names_of_ids = read_mask_colors(probe.text(options.mask_colors))
    source = layout.open(probe)
    source.report.notes += probe.notes
    if names_of_ids and not source.classes and "label" not in source.schema:
        source.classes = names_of_ids
    source.understood = {"layout": f"{layout.name}, since {evidence}", **source.understood}
    if guesses := [f"{quoted(file.path)} as {file.guess}" for file in probe.texts.values() if file.guess]:
        source.understood["text"] = f"read {', '.join(guesses)}; if that is wrong, give --encoding"
    if options.encoding and not (probe.texts or probe.has_read_text):
        raise UsageError("--encoding is for text files, and this build reads none. Leave it out.")
    return source


def _refuse_what_is_no_source(probe: SourceProbe) -> None:
    options = probe.options
    if not probe.files or options.kind in ("table", "array") or options.shape is not None:
        return
    first = probe.files[0]
    if (kind_by_name(first) or kind_by_content(probe.head)) != OTHER and not probe.is_archive:
        raise PackError(f"{quoted(first)} is a single image or video. Give its folder, with --pattern to choose files.")
    if error := unread_format(first, probe.head):
        raise error
