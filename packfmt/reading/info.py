"""A description of a pack, as data and as a table for notebooks."""

import html
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.text import counted, printable, size_text
from packfmt.format.report import Report
from packfmt.format.table import VERSION
from packfmt.reading.selection import Selection

_MOST_UNNAMED_LABELS = 100_000
_CLASSES_SHOWN = 20


def describe(selection: Selection, labels: NDArray | None) -> dict[str, Any]:
    packs = selection.packs
    report = Report()
    for stored in packs:
        report.add(Report.from_json(stored.contents.report))
    return {
        "path": packs[0].location,
        "format_version": VERSION,
        "records": len(selection),
        "bytes": sum(stored.contents.size for stored in packs),
        "shards": sum(len(stored.contents.all_shards) for stored in packs),
        "mixed": all(stored.contents.mixed_runs for stored in packs),
        "fields": {name: _field(selection, name) for name in selection.schema},
        "column_groups": [
            {"fields": list(group.fields), "unused": group.unused, "bytes": group.contents.size}
            for stored in packs
            for group in stored.contents.groups
        ],
        "classes": None if selection.classes is None else list(selection.classes),
        "class_counts": None if labels is None else _class_counts(labels, selection.classes),
        "converted": {},
        "ignored": {},
        "skipped": [],
        "notes": [],
        **report.to_json(),
        "part": packs[0].contents.report.get("part"),
    }


def _field(selection: Selection, name: str) -> dict[str, Any]:
    metadata: dict[str, Any] = {"type": repr(selection.schema[name]), "has_nulls": name in selection.nullable}
    for part in selection.schema[name].metadata_dtypes:
        values = selection.media_metadata(np.arange(len(selection)), name, part)
        values = values[np.isfinite(values)]
        if len(values):
            metadata[part] = {
                "min": values.min().item(),
                "median": np.median(values).item(),
                "max": values.max().item(),
            }
    return metadata


def _class_counts(labels: NDArray, classes: tuple[str, ...] | None) -> dict[str, int] | None:
    if labels.dtype == object:
        labels = np.concatenate([np.zeros(0, np.int64), *(v.ravel() for v in labels if isinstance(v, np.ndarray))])
    if labels.dtype.kind not in "iu" or labels.ndim > 1:
        return None
    values, counts = np.unique(np.ma.compressed(labels), return_counts=True)
    if not classes and not 0 < len(values) <= _MOST_UNNAMED_LABELS:
        return None
    names = dict(enumerate(classes or ()))
    found = dict.fromkeys(classes or (), 0)
    for value, count in zip(values.tolist(), counts.tolist(), strict=True):
        name = names.get(value, str(value))
        found[name] = found.get(name, 0) + count  # two classes may share a name
    return found


def info_rows(info: dict[str, Any]) -> list[tuple[str, str]]:
    """The description as (heading, text) for people to read."""
    order = "shuffled" if info["mixed"] else "not shuffled"
    size = f"{size_text(info['bytes'])} in {counted(info['shards'], 'shard')}"
    rows = [("Pack", info["path"]), ("Records", f"{info['records']:,}, {order}"), ("Size", size)]
    if part := info["part"]:
        rows.append(("Part", f"{part['number']}/{part['of']}, to be joined by `packfmt merge`"))
    for name, metadata in info["fields"].items():
        ranges = [
            f"{part} {_range(metadata[part])}"
            for part in ("width", "height", "frames", "fps", "gop")
            if part in metadata
        ]
        nulls = ["with nulls"] if metadata["has_nulls"] else []
        rows.append(("Fields", f"{name}: " + ", ".join([metadata["type"], *ranges, *nulls])))
    for group in info["column_groups"]:
        unused = f"; holds the old {', '.join(group['unused'])} until a merge" if group["unused"] else ""
        rows.append(("Groups", f"{', '.join(group['fields']) or 'no field'}: {size_text(group['bytes'])}{unused}"))
    if counts := info["class_counts"]:
        rows.append(("Classes", f"{len(counts):,}, of {min(counts.values()):,} to {max(counts.values()):,} records"))
        rows += _first("Classes", [f"{name}: {count:,}" for name, count in counts.items()])
    return [(heading, printable(text)) for heading, text in rows + report_rows(info)]


def report_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    """What a build converted and left out."""
    return [
        *(("Converted", f"{count:,}: {what}") for what, count in report["converted"].items()),
        *(("Ignored", f"{count:,}: {what}") for what, count in report["ignored"].items()),
        *_first("Left out", [f"{entry['name']}: {entry['reason']}" for entry in report["skipped"]]),
        *(("Notes", note) for note in report["notes"]),
    ]


def _first(heading: str, lines: list[str]) -> list[tuple[str, str]]:
    if len(lines) > _CLASSES_SHOWN:
        lines = [*lines[:_CLASSES_SHOWN], f"and {len(lines) - _CLASSES_SHOWN:,} more; `packfmt info --json` lists all"]
    return [(heading, line) for line in lines]


def _range(spread: dict[str, float]) -> str:
    return f"{spread['min']:g}" + (f" to {spread['max']:g}" if spread["max"] != spread["min"] else "")


def info_html(info: dict[str, Any]) -> str:
    cells: dict[str, list[str]] = {}
    for heading, text in info_rows(info):
        cells.setdefault(heading, []).append(html.escape(text))
    style = 'style="text-align:left;vertical-align:top"'
    rows = (f"<tr><th {style}>{head}</th><td {style}>{'<br>'.join(lines)}</td></tr>" for head, lines in cells.items())
    return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'
