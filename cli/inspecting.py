"""The commands that only read: info, preview, verify and doctor."""

import dataclasses
import json
from itertools import groupby
from typing import Any

import click

import packfmt
from packfmt.base.errors import file_errors
from packfmt.base.text import counted, quoted, size_text
from packfmt.doctor import comparison_rows, diagnose, report_text
from packfmt.format.damage import repair_advice
from packfmt.reading.info import info_rows
from packfmt.tools.verify import Findings

from .output import json_flag, say, say_json, say_rows


@click.command()
@click.argument("pack")
@json_flag
def info(pack: str, as_json: bool) -> None:
    """Show a pack's fields, sizes and classes.

    \b
    Example:
      packfmt info train.pack
    """
    description = packfmt.open(pack).info()
    if as_json:
        say_json(description)
    else:
        say_rows(info_rows(description))


@click.command()
@click.argument("pack")
@click.argument("out", metavar="OUT.png")
@click.option("--count", type=int, metavar="N", help="[default: 32 images or 8 videos]")
@click.option("--seed", type=int, default=0, metavar="N", help="Choose other records.")
def preview(pack: str, out: str, count: int | None, seed: int) -> None:
    """Draw a labelled contact sheet of random records.

    \b
    Example:
      packfmt preview train.pack sheet.png
    """
    packfmt.preview(pack, out, count=count, seed=seed)
    say(f"Wrote {quoted(out)}.")


@click.command()
@click.argument("pack")
@json_flag
def verify(pack: str, as_json: bool) -> None:
    """Check every byte, and name what is damaged.

    \b
    Example:
      packfmt verify train.pack
    """
    findings = packfmt.verify(pack, progress=not as_json)
    if as_json:
        say_json({"ok": findings.ok, **dataclasses.asdict(findings)})
    elif findings.ok:
        say(f"{quoted(pack)} is sound: {counted(findings.records, 'record')}, {size_text(findings.size)}, all checked.")
    else:
        say_findings(findings)
        say(
            f"{quoted(pack)} is damaged: {len(findings.damaged_records):,} of {findings.records:,} records. "
            f"{repair_advice(pack)}"
        )
    raise SystemExit(0 if findings.ok else 1)


@click.command()
@click.argument("path")
@click.option("--compare", metavar="OTHER.json", help="Set this beside another machine's or container's --json.")
@click.option("--cache-dir", metavar="DIR", help="Say what a loader's cache_dir holds of this pack, and would gain.")
@json_flag
def doctor(path: str, compare: str | None, cache_dir: str | None, as_json: bool) -> None:
    """Measure what limits loading from a pack or a plain folder.

    It only reads, needs no root, and takes under 30 seconds.

    \b
    Examples:
      packfmt doctor photos/train
      packfmt doctor train.pack --json > host.json
      packfmt doctor train.pack --compare host.json
    """
    other = _earlier_report(compare) if compare else None
    report = diagnose(path, cache_dir=cache_dir)
    if as_json:
        say_json({**report, "compared_with": other} if other else report)
        return
    say(*report_text(report).splitlines())
    if other and compare:
        say("")
        rows = [("", "Here", quoted(compare), "")]
        for name, ours, theirs in comparison_rows(report, other):
            rows.append((name, ours, theirs, "" if ours == theirs else "differs"))
        say_rows(rows)


def say_findings(findings: Findings) -> None:
    say(*(f"{entry['file']}: {entry['cause']}" for entry in findings.damaged_files))

    def run_of(numbered: tuple[int, Any]) -> tuple[Any, ...]:
        """Records without keys are given as ranges: a table can lose millions at once."""
        at, loss = numbered
        return loss["key"], loss["file"], loss["cause"], loss["record"] - at

    for (key, file, cause, _), group in groupby(enumerate(findings.damaged_records), run_of):
        numbers = [loss["record"] for _, loss in group]
        which = f"record {numbers[0]}" if len(numbers) == 1 else f"records {numbers[0]} to {numbers[-1]}"
        say(f"{which}{'' if key is None else f' ({key})'}{f' in {file}' if file else ''}: {cause}")
    if not findings.complete:
        say("Both the manifest and the index are lost, so nothing shows whether shards are missing at the end.")
    if findings.damaged_fields:
        command = f"packfmt fields drop {quoted(findings.path)} {' '.join(map(quoted, findings.damaged_fields))}"
        say(f"Only added fields are damaged. To keep all the records without those fields: `{command}`.")


def _earlier_report(path: str) -> dict[str, Any]:
    with file_errors(path), open(path, "rb") as file:
        try:
            report: dict[str, Any] = json.load(file)
            comparison_rows(report, report)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise packfmt.PackError(
                f"{quoted(path)} is not a doctor's report. Make one with `packfmt doctor PATH --json`."
            ) from error
    return report
