"""A label list selects the records, and its columns become their fields."""

import bisect
import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import counted, quoted, some_of
from packfmt.building.options import Options
from packfmt.building.sources.cells import Evidence, cell_value, choose_readings
from packfmt.building.sources.items import Item
from packfmt.building.sources.label_files import PATH, read_sheet
from packfmt.building.sources.matching import Matcher
from packfmt.building.sources.source import field_names_for
from packfmt.building.sources.stacking import stacked_columns
from packfmt.building.sources.text import TextFile
from packfmt.writing.assembler import Tally

_LABEL_COLUMNS = ("label", "labels", "class", "classes", "category", "target")
_PATH_COLUMN = re.compile(r"path|key|id|.*(file|path|dir).*|(image|img|video)([ _]?(id|name))?", re.I)
_SEVERAL_NUMBERS = re.compile(r"\d+(\s*[\s;|]\s*\d+)*")
_ROWS_TRIED = 2000


class LabelList:
    """Gives each row's item, with the row's values under the names of their fields. Labels are not yet numbered."""

    def __init__(self, items: Sequence[Item], root: str, kind: str, options: Options, tally: Tally) -> None:
        self._options, self._tally, self._root = options, tally, root
        self._keys = [item.key for item in items]
        self._matcher = Matcher(self._keys, root)
        self._sheet = read_sheet(TextFile(options.labels), options, lambda text: bool(self._matcher.find(text)[0]))
        path_column = None if options.key else self._path_column()
        written = self._sheet.columns[path_column] if path_column else self._paths_from_key()
        found = self._match(["" if path is None else str(path) for path in written])
        tally.ignored["not named by the label list"] += len(items) - len(set(found.values()))
        self._lines = [self._sheet.lines[row] for row in found]
        columns = {
            name: [cells[row] for row in found] for name, cells in self._sheet.columns.items() if name != path_column
        }
        columns = self._renamed(self._stacked(self._typed(columns)))
        rows = [{name: values[at] for name, values in columns.items()} for at in range(len(found))]
        self.items = [
            replace(items[number], values=row, beside=dict(items[number].beside))
            for number, row in zip(found.values(), rows, strict=True)
        ]
        for at, item in enumerate(self.items if kind == "frames" else ()):
            self._cut_to_range(at, item)
        self._settle_repeats()

    def where(self, at: int) -> str:
        return f"{quoted(self._sheet.file.path)}, " + (
            f"line {self._lines[at]}" if self._lines[at] else repr(self.items[at].key)
        )

    def _error(self, row: int, message: str) -> PackError:
        return self._sheet.file.error(self._sheet.lines[row], message)

    def _path_column(self) -> str:
        columns = self._sheet.columns
        if PATH in columns:
            return PATH
        hits = {
            name: len(
                {
                    tuple(self._matcher.find(str(c))[0])
                    for c in cells[:: 1 + len(cells) // _ROWS_TRIED]
                    if isinstance(c, str | int)
                }
                - {()}
            )
            for name, cells in columns.items()
            if name != self._options.label
        }
        best = [name for name, count in hits.items() if count == max(hits.values()) and count]
        likely = [name for name in best or columns if _PATH_COLUMN.fullmatch(name)] or best
        if len(likely) != 1:
            raise self._sheet.file.error(
                None,
                f"{'several' if best else 'none'} of its columns "
                f"({some_of(likely or list(columns), 20)}) name files in "
                f"{quoted(self._root)}, such as {self._keys[0]!r}. "
                f"Say how to make the path, as in --key '{{{next(iter(likely or columns))}}}'.",
            )
        return likely[0]

    def _paths_from_key(self) -> list[str]:
        columns = self._sheet.columns
        try:
            template = list(string.Formatter().parse(self._options.key or ""))
        except ValueError as error:
            raise UsageError(f"--key {self._options.key!r} is not a template such as '{{id}}.jpg': {error}.") from error
        if not any(name for _, name, _, _ in template):
            template = [("", self._options.key, "", None)]
        self._require(name for _, name, _, _ in template if name is not None)
        paths = []
        for row in range(len(self._sheet.lines)):
            try:
                paths.append(
                    "".join(
                        text + (_formatted(columns[name][row], form) if name else "")
                        for text, name, form, _ in template
                    )
                )
            except (ValueError, TypeError) as error:
                raise self._error(
                    row, f"--key cannot be filled in from this row ({error}). Correct the row or --key."
                ) from error
        return paths

    def _require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._sheet.columns:
                raise UsageError(
                    f"{quoted(self._sheet.file.path)} has no column {name!r}. "
                    f"It has {some_of(list(self._sheet.columns), 20)}. "
                    "If it has no header, name its columns with --columns."
                )

    def _match(self, paths: list[str]) -> dict[int, int]:
        """From each row that names a file, to the number of that file."""
        matches = dict(enumerate(map(self._matcher.find, paths)))
        prefixes = {dropped for found, dropped in matches.values() if found}
        own = set(filter(self._matcher.is_own_prefix, prefixes)) or prefixes  # the other rows are about other folders
        found: dict[int, int] = {}
        first_prefix: dict[int, str] = {}
        for row, (numbers, dropped) in matches.items():
            if numbers and dropped in own:
                if len(numbers) > 1:
                    keys = some_of([self._keys[number] for number in numbers])
                    raise self._error(
                        row, f"{paths[row]!r} could be {keys}. Write the whole path, or use --key or --pattern."
                    )
                if first_prefix.setdefault(numbers[0], dropped) != dropped and not self._matcher.is_own_prefix(dropped):
                    raise self._error(
                        row,
                        f"both {dropped!r} and {first_prefix[numbers[0]]!r} could be {quoted(self._root)}. "
                        "Give their parent as SRC.",
                    )
                found[row] = numbers[0]
        if not found:
            raise self._sheet.file.error(
                None,
                f"no row names a file in {quoted(self._root)}: "
                f"it has {some_of(paths, 2) or 'no rows'}, and the source has "
                f"{some_of(self._keys, 2)}. Check SRC and --kind, or make the paths with --key.",
            )
        if missing := [row for row in matches if row not in found]:
            lines = self._sheet.lines
            shown = [paths[row] + (f" (line {lines[row]})" if lines[row] else "") for row in missing[:10]] + missing[
                10:
            ]
            self._tally.notes.append(
                f"{counted(len(missing), 'row')} of the label list named no file: {some_of(shown, 10)}."
            )
        return found

    def _label_column(self, columns: dict[str, list[Any]]) -> str | None:
        if self._options.label:
            self._require([self._options.label])
            return self._options.label
        named = [name for wanted in _LABEL_COLUMNS for name in columns if name.lower() == wanted]
        lone = [name for name, cells in columns.items() if len(columns) == 1 and not isinstance(cells[0], list | dict)]
        if not named and not lone and (likely := [name for name in columns if re.search("label|class", name, re.I)]):
            self._tally.notes.append(
                f"No column is called label, so the pack has none. Choose one with --label {likely[0]}."
            )
        return next(iter(named + lone), None)

    def _typed(self, columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
        self._require(self._options.types)
        self._label = label = self._label_column(columns)
        if not self._sheet.is_text:
            return columns
        if label in columns and all(
            isinstance(c, str) and _SEVERAL_NUMBERS.fullmatch(c or "0") for c in columns[label]
        ):
            several = [re.findall(r"\d+", cell) for cell in columns[label]]
            columns[label] = several if max(map(len, several)) > 1 else columns[label]
        evidence = [Evidence(name, self._options.types.get(name)) for name in columns]
        for column, cells in zip(evidence, columns.values(), strict=True):
            column.see([one for cell in cells for one in cell] if isinstance(cells[0], list) else cells)

        def fail(row: int, message: str) -> PackError:
            return self._sheet.file.error(self._lines[min(row, len(self._lines) - 1)], message)

        readings = choose_readings(evidence, self._sheet.delimiter, self._options, fail)
        return {
            name: [
                [cell_value(one, reading) for one in cell]
                if isinstance(cell, list)
                else cell_value(cell, reading)
                if cell or name != label
                else None
                for cell in cells
            ]
            for (name, cells), reading in zip(columns.items(), readings, strict=True)
        }

    def _stacked(self, columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
        numeric = [
            n
            for n, cells in columns.items()
            if n != self._label and all(isinstance(c, int | float | None) for c in cells)
        ]
        for name, members in stacked_columns(self._options.stack, list(columns), numeric).items():
            rows = zip(*map(columns.pop, members), strict=True)
            columns[name] = [[float("nan") if value is None else value for value in row] for row in rows]
        return columns

    def _renamed(self, columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
        labels = {"label": columns.pop(self._label)} if self._label in columns else {}
        names = field_names_for(columns, ("image", "video", "mask", "key", "label"), self._tally)
        return labels | {names[name]: values for name, values in columns.items()}

    def _cut_to_range(self, at: int, item: Item) -> None:
        """`start` and `end` are numbers in the frames' names, both included. `offset` counts from the first frame."""
        start, end, offset, count = bounds = [item.values.get(name) for name in ("start", "end", "offset", "frames")]
        if item.problem or bounds == [None] * 4:
            return
        if not all(bound is None or type(bound) is int for bound in bounds):
            raise PackError(
                f"{self.where(at)}: start, end, offset and frames must be whole numbers. "
                "Correct them, or rename the column."
            )
        numbers = item.numbers
        first = offset or 0 if start is None else bisect.bisect_left(numbers, start)
        stop = (
            bisect.bisect_right(numbers, end) if end is not None else len(numbers) if count is None else first + count
        )
        if (
            not 0 <= first < stop <= len(numbers)
            or (start is not None and start < numbers[0])
            or (end or 0) > numbers[-1]
        ):
            asked = ", ".join(
                f"{name} {item.values[name]}" for name in ("start", "end", "offset", "frames") if name in item.values
            )
            item.problem = (
                f"the label list asks for {asked}, and its {len(numbers)} frames "
                f"are numbered {numbers[0]} to {numbers[-1]}"
                "; to take all frames, call those columns _ in --columns"
            )
        else:
            item.files, item.numbers = item.files[first:stop], numbers[first:stop]

    def _settle_repeats(self) -> None:
        rows: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        for at, item in enumerate(self.items):
            rows[item.key, tuple(item.numbers[:1]), len(item.files)].append(at)
        if self._options.group:
            for first, *others in rows.values():
                group = [self.items[at].values for at in (first, *others)]
                self.items[first].values = {
                    name: _joined([row[name] for row in group]) if name == "label" else [row[name] for row in group]
                    for name in group[0]
                }
            self._lines = [self._lines[group[0]] for group in rows.values()]
            self.items = [self.items[group[0]] for group in rows.values()]
            return
        for first, *others in rows.values():
            for at in others:
                if list(self.items[at].values) == ["label"] and self.items[at].values != self.items[first].values:
                    raise PackError(
                        f"{self.where(at)}: {self.items[at].key!r} was given another label before. "
                        "Correct the list, or give --group to make one record with all its labels."
                    )
        if repeated := list(Counter(self.items[group[0]].key for group in rows.values() if len(group) > 1)):
            self._tally.notes.append(
                f"Each row is a record, also where rows name the same file ({some_of(repeated, 3)}). "
                "--group joins them."
            )


def _joined(labels: list[Any]) -> list[Any]:
    return [one for label in labels for one in (label if isinstance(label, list) else [label]) if one is not None]


def _formatted(cell: Any, form: str | None) -> str:
    if not form:
        return str(cell)
    return format(
        float(cell) if form[-1] in "fge" else cell if form[-1] == "s" else int(str(cell).removesuffix(".0")), form
    )
