"""Printing what a build understood and made."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from packfmt.base.text import counted, quoted, size_text
from packfmt.building.forecast import Forecast
from packfmt.building.job import Summary
from packfmt.fields import MediaField, Schema
from packfmt.reading.info import report_rows
from packfmt.writing.assembler import WITHOUT_THE_CORE

from .output import say, say_rows

_LONGEST_VALUE = 60


def say_summary(dst: str, summary: Summary) -> None:
    say(
        f"{'Resumed and built' if summary.resumed else 'Built'} {quoted(dst)}: {_contents(summary)}, "
        f"{size_text(summary.size)} in {counted(summary.shards, 'shard')}, in {summary.seconds:.1f} s."
    )
    say_rows(_understood(summary) + _report_rows(summary))


def say_forecast(dst: str, forecast: Forecast, skip_bad: bool) -> None:
    time = _duration(forecast.seconds)
    say(f"Would build {quoted(dst)}: {_contents(forecast)}, about {size_text(forecast.size)}, in about {time}.")
    rows = [*_understood(forecast), ("Fields", repr(Schema(forecast.schema)))]
    for record in forecast.first_records:
        rows.append(("First", ", ".join(f"{name}: {_shown(forecast, name, value)}" for name, value in record.items())))
    say_rows(rows + _report_rows(forecast))
    say("Only some records were tried, and nothing was written.")
    if forecast.report["skipped"] and not skip_bad:
        say("A build would fail at the files that cannot be used. Mend or remove them, or add --skip-bad.")


def _duration(seconds: float) -> str:
    if seconds > 90 * 60:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds > 120 else f"{max(seconds, 1):.0f} s"


def _contents(result: Summary | Forecast) -> str:
    classes = f" in {counted(len(result.classes), 'class', 'classes')}" if result.classes else ""
    return counted(result.records, "record") + classes


def _understood(result: Summary | Forecast) -> list[tuple[str, str]]:
    return [(heading.capitalize(), text) for heading, text in result.understood.items()]


def _report_rows(result: Summary | Forecast) -> list[tuple[str, str]]:
    """The other notes were printed when the source was listed."""
    notes = [note for note in result.report["notes"] if note == WITHOUT_THE_CORE]
    return report_rows({**result.report, "notes": notes})


def _shown(forecast: Forecast, name: str, value: Any) -> str:
    if isinstance(forecast.schema[name], MediaField):
        return f"{value[1]}x{value[0]}"
    if isinstance(value, np.ndarray):
        value = (value.astype(float).round(3) if value.dtype.kind == "f" else value)[:_LONGEST_VALUE].tolist()
    if name in ("label", "box_label") and forecast.classes:
        value = _class_names(value, forecast.classes)
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."


def _class_names(value: Any, classes: Sequence[str]) -> Any:
    if isinstance(value, list):
        return [_class_names(one, classes) for one in value]
    return classes[value] if type(value) is int and 0 <= value < len(classes) else value
