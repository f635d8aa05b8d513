"""A label list selects the records, and its columns become their fields."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import quoted, some_of
from packfmt.building.options import Options
from packfmt.building.sources.classes import each_label
from packfmt.building.sources.items import Item
from packfmt.building.sources.label_files import read_sheet
from packfmt.building.sources.list_paths import match_rows, path_column, paths_from_key
from packfmt.building.sources.list_values import field_values
from packfmt.building.sources.matching import Matcher
from packfmt.building.sources.ranges import cut_to_ranges
from packfmt.building.sources.text import TextFile
from packfmt.format.report import Tally


class LabelList:
    """`items` has one for each row that names a file, with the row's values."""

    def __init__(self, items: Sequence[Item], root: str, kind: str, options: Options, tally: Tally) -> None:
        matcher = Matcher([item.key for item in items], root)
        sheet = read_sheet(TextFile(options.labels), options, lambda text: bool(matcher.find(text)[0]))
        tally.ignored["titles, headings and comments in the label list"] += sheet.passed_over
        if options.key:
            paths = paths_from_key(sheet, options.key)
        else:
            cells = sheet.columns.pop(path_column(sheet, matcher, options))
            paths = ["" if cell is None else str(cell) for cell in cells]
        found = match_rows(sheet, paths, matcher, tally)
        tally.ignored["not named by the label list"] += len(items) - len(set(found.values()))
        sheet = sheet.only(list(found))
        columns = field_values(sheet, options, tally)
        self._path, self._lines = sheet.file.path, sheet.lines
        self.items = [
            replace(
                items[number], values={name: columns[name][at] for name in columns}, beside=dict(items[number].beside)
            )
            for at, number in enumerate(found.values())
        ]
        # With --group, a video file stays whole and has a list of its ranges, as for finding actions in time.
        if kind == "frames" or (kind == "videos" and not options.group):
            cut_to_ranges(self.items, kind, options.fps, self.where, tally)
        rows: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        for at, item in enumerate(self.items):
            rows[item.key, tuple(item.numbers[:1]), len(item.files), item.range].append(at)
        self._join(list(rows.values())) if options.group else self._check_repeats(list(rows.values()), tally)

    def where(self, at: int) -> str:
        line = self._lines[at]
        return f"{quoted(self._path)}, {f'line {line}' if line else repr(self.items[at].key)}"

    def _join(self, groups: list[list[int]]) -> None:
        for group in groups:
            item = self.items[group[0]]
            values = {name: [self.items[at].values[name] for at in group] for name in item.values}
            item.values = values | ({"label": list(each_label(values["label"]))} if "label" in values else {})
        self._lines, self.items = (
            [self._lines[group[0]] for group in groups],
            [self.items[group[0]] for group in groups],
        )

    def _check_repeats(self, groups: list[list[int]], tally: Tally) -> None:
        for first, *others in groups:
            for at in others:
                if list(self.items[at].values) == ["label"] and self.items[at].values != self.items[first].values:
                    raise PackError(
                        f"{self.where(at)}: {self.items[at].key!r} was given another label before. "
                        "Correct the list, or give --group to make one record with all its labels."
                    )
        if repeated := [self.items[group[0]].key for group in groups if len(group) > 1]:
            keys = some_of(repeated, 3)
            tally.notes.append(
                f"Each row is a record, also where rows name the same file ({keys}). --group joins them."
            )
