"""The manifest's report: what a build converted and left out."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from packfmt.base.limits import expect, expect_list


@dataclass
class Report:
    converted: Counter[str] = field(default_factory=Counter)
    ignored: Counter[str] = field(default_factory=Counter)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    class_ids: list[int] = field(default_factory=list)
    """The numbers that the source's labels had for the classes, if not 0, 1, 2..."""
    keep_as_is: list[str] = field(default_factory=list)
    """The fields that are not meant to follow their image or its frames."""

    @classmethod
    def from_json(cls, report: dict[str, Any]) -> "Report":
        counters = {name: Counter(report.get(name, {})) for name in ("converted", "ignored")}
        lists = {name: list(report.get(name, [])) for name in ("skipped", "notes", "class_ids", "keep_as_is")}
        return cls(**counters, **lists)  # type: ignore[arg-type]

    def add(self, other: "Report", offset: int = 0) -> None:
        self.converted.update(other.converted)
        self.ignored.update(other.ignored)
        self.skipped += [{**entry, "position": entry["position"] + offset} for entry in other.skipped]
        self.notes += [note for note in other.notes if note not in self.notes]
        self.class_ids = max(self.class_ids, other.class_ids, key=len)
        self.keep_as_is = sorted({*self.keep_as_is, *other.keep_as_is})

    def to_json(self) -> dict[str, Any]:
        report = vars(self) | {
            "converted": dict(sorted(self.converted.items())),
            "ignored": dict(sorted(self.ignored.items())),
            "skipped": sorted(self.skipped, key=lambda entry: entry["position"]),
        }
        return {name: value for name, value in report.items() if value}


def checked_report(report: Any) -> dict[str, Any]:
    """Check the members of the build report that packfmt itself reads."""
    expect(report, dict, "the report")
    for name in ("converted", "ignored"):
        expect_list(list(expect(report.get(name, {}), dict, name).values()), int, name)
    for entry in expect_list(report.get("skipped", []), dict, "skipped"):
        expect_list([entry.get("name"), entry.get("reason")], str, "skipped")
        expect(entry.get("position"), int, "skipped")
    expect_list(report.get("notes", []), str, "a note")
    expect_list(report.get("class_ids", []), int, "a class id")
    expect_list(report.get("keep_as_is", []), str, "a field's name")
    if "part" in report:
        part = expect(report["part"], dict, "the part")
        expect_list([part.get(name) for name in ("number", "of", "seed")], int, "the part")
        expect(part.get("build"), str, "the part")
    return dict(report)
