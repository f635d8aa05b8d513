"""Tables and the chart."""

import json
import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def save(name, rows, work, in_docs):
    """Keep a suite's rows, and give them as a Markdown table."""
    (work / f"{name}.json").write_text(json.dumps(rows, indent=1))
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [headings, ["---"] * len(headings), *([_cell(row.get(heading)) for heading in headings] for row in rows)]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    (work / f"{name}.md").write_text(table)
    if in_docs:
        page = DOCS / "benchmarks.md"
        page.write_text(
            re.sub(
                f"(<!-- {name} -->\n).*?(<!-- end -->)",
                lambda m: f"{m[1]}\n{table}\n{m[2]}",
                page.read_text(),
                flags=re.S,
            )
        )
    if name in ("cold", "warm"):
        _chart(work, (DOCS if in_docs else work) / "benchmarks.png")
    return table


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else value


def _chart(work, path):
    from matplotlib.figure import Figure

    panels = [
        (
            "cold",
            "Cold disk, shuffled: MB/s read",
            {"MB/s": "usual read-ahead", "MB/s at 4 MiB": "read-ahead of 4 MiB"},
        ),
        (
            "warm",
            "Warm, crop to 224 and flip: images/s",
            {"Originals, images/s": "original JPEGs", "512 px, images/s": "at most 512 px"},
        ),
    ]
    panels = [panel for panel in panels if (work / f"{panel[0]}.json").exists()]
    figure = Figure((6 * len(panels), 4.2), layout="constrained")
    for axes, (name, title, columns) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        rows = json.loads((work / f"{name}.json").read_text())
        # An epoch that is cut short still has data in its buffers, so give each reader all that it read.
        rows = [row | {key[5:]: value for key, value in row.items() if key.startswith("Disk ")} for row in rows]
        rows.sort(key=lambda row: next(filter(None, map(row.get, columns)), 0))
        for shift, colour, (column, label) in zip((0.2, -0.2), ("#1f5fa8", "#a9c4e4"), columns.items(), strict=True):
            shown = [(at + shift, row[column]) for at, row in enumerate(rows) if row.get(column)]
            if shown:
                axes.bar_label(
                    axes.barh(*zip(*shown, strict=True), 0.4, color=colour, label=label),
                    fmt="{:,.0f}",
                    padding=2,
                    size=8,
                )
        axes.set_yticks(range(len(rows)), [row["Reader"] for row in rows])
        axes.set_title(title)
        axes.margins(x=0.1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.07), ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
