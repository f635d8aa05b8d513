"""Reading a label list into named columns: delimited text, with a header or without, or JSON."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.sources.files.kinds import kind_by_name
from packfmt.sources.inference.classes import Classes
from packfmt.sources.options import Options
from packfmt.sources.text.cells import NULLS, PATTERNS
from packfmt.sources.text.file import SPACES, Delimited, Row, TextFile, filled_width, ways_to_cut
from packfmt.sources.text.header import PATH, NamesAFile, find_header, is_total, repeats

_ROWS_SEARCHED = 200


@dataclass
class Sheet:
    """Columns of one length. With `is_text`, cells are as written; in a column that takes the rest, lists."""

    file: TextFile
    columns: dict[str, list[Any]]
    lines: list[int | None]
    is_text: bool
    delimiter: str = ""
    passed_over: int = 0
    """Rows that are neither data nor the names of the columns: titles, comments, totals, further headers."""
    has_header: bool = True
    starts_with_the_label: bool = False
    """As a list without a header may."""
    files: list[TextFile] | None = None
    """For each row, if they come from several."""
    classes: tuple[str, ...] | None = None
    """If the file lists them."""
    of_other_splits: dict[str, list[Any]] = field(default_factory=dict)
    """The columns of the rows that --split leaves out. Their classes count too, so that each split has the same."""

    @classmethod
    def joined(cls, sheets: Sequence["Sheet"]) -> "Sheet":
        first, names = sheets[0], dict.fromkeys(name for sheet in sheets for name in sheet.columns)
        if other := next((sheet for sheet in sheets if sheet.is_text != first.is_text), None):
            raise other.file.error(None, f"it has another format than {quoted(first.file.path)}. Use one for all.")
        blank = "" if first.is_text else None
        columns: dict[str, list[Any]] = {name: [] for name in names}
        for sheet in sheets:
            for name in names:
                columns[name] += sheet.columns.get(name, [blank] * len(sheet.lines))
        lines = [line for sheet in sheets for line in sheet.lines]
        files = [sheet.file for sheet in sheets for _ in sheet.lines]
        return replace(first, columns=columns, lines=lines, files=files, passed_over=sum(s.passed_over for s in sheets))

    def only(self, rows: list[int]) -> "Sheet":
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        files = self.files and [self.files[row] for row in rows]
        return replace(self, columns=columns, lines=[self.lines[row] for row in rows], files=files)

    def error(self, row: int, message: str) -> PackError:
        return (self.files[row] if self.files else self.file).error(self.lines[row], message)

    def place_of(self, row: int, key: str) -> str:
        path, line = (self.files[row] if self.files else self.file).path, self.lines[row]
        return f"{quoted(path)}, {f'line {line}' if line else repr(key)}"

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.columns:
                raise UsageError(
                    f"{quoted(self.file.path)} has no column {name!r}. It has {some_of(list(self.columns), 20)}. "
                    "If it has no header, name its columns with --columns."
                )


def read_sheet(file: TextFile, options: Options, names_a_file: NamesAFile) -> Sheet:
    if file.is_json:
        if options.columns or options.delimiter:
            unused = "--columns" if options.columns else "--delimiter"
            raise UsageError(f"{quoted(file.path)} is JSON, which names its columns. Leave out {unused}.")
        return _from_json(file, names_a_file)
    text, with_comments = _rows(file, options, names_a_file)
    rows = [row for row in with_comments if not _is_comment(row, names_a_file)]
    header = find_header(file, rows[:_ROWS_SEARCHED], options, names_a_file)
    below = [row for row in rows if row.line >= header.first_line]
    body = [row for row in below if not _is_stray(row, header.cells, options, names_a_file)]
    names = header.names or _names_without_header(file, body, names_a_file)
    columns = _columns(file, names, body, text.delimiter, names_a_file)
    passed_over = len(with_comments) - len(rows) + len(header.passed_over) + len(below) - len(body)
    sheet = Sheet(file, columns, [row.line for row in body], True, text.delimiter, passed_over)
    return replace(sheet, has_header=bool(header.names), starts_with_the_label=not header.names and names[0] == "label")


def _rows(file: TextFile, options: Options, names_a_file: NamesAFile) -> tuple[Delimited, list[Row]]:
    """File names may hold commas and spaces, so take the delimiter under which rows name files."""
    ways = [Delimited(file, options.delimiter)] if options.delimiter else [*ways_to_cut(file), Delimited(file, SPACES)]

    def cut(way: Delimited, rows: Iterable[Row]) -> list[Row]:
        may_be_split = way.delimiter == SPACES and not options.key
        return [_with_path_joined(row, names_a_file) for row in rows] if may_be_split else list(rows)

    def hits(way: Delimited) -> int:
        return sum(any(map(names_a_file, row.cells)) for row in cut(way, way.sample))

    text = (ways[0] if options.key else max(ways, key=hits)).with_quoting_settled()
    return text, cut(text, text.rows())


def _is_comment(row: Row, names_a_file: NamesAFile) -> bool:
    first = row.cells[0].strip()
    return first.startswith("#") and first not in NULLS and not names_a_file(first)


def _is_stray(row: Row, header: list[str], options: Options, names_a_file: NamesAFile) -> bool:
    """A total or a repeated header. With --key, only a file that is missing shows a total."""
    looks_so = repeats(row.cells, header) or (is_total(row.cells) and not options.key)
    return looks_so and not any(map(names_a_file, row.cells))


def _with_path_joined(row: Row, names_a_file: NamesAFile) -> Row:
    cells = row.cells
    if kind_by_name(cells[0]) and names_a_file(cells[0]):
        return row
    for count in range(min(len(cells), 12), 1, -1):
        if not (cells[count - 1].isdigit() and names_a_file(cells[0])) and names_a_file(" ".join(cells[:count])):
            return Row(row.line, [" ".join(cells[:count]), *cells[count:]])
    return row


def _names_without_header(file: TextFile, rows: list[Row], names_a_file: NamesAFile) -> list[str]:
    found = [row for row in rows if any(map(names_a_file, row.cells))] or rows[:1]
    widest = max(found, key=lambda row: filled_width(row.cells))
    width = filled_width(widest.cells)
    if width > 2:
        raise file.error(
            widest.line,
            f"{' '.join(widest.cells)!r:.200} can be read in several ways, and the list has no header. Name its "
            "columns: --columns path,label (a name of several words), path,frames,label or path,start,end,label. "
            "End with `labels` for several labels, and write _ for a column to leave out.",
        )

    def score(at: int) -> tuple[int, int]:
        """The label 3 also names the file 3.jpg, so names that are more than a number decide."""
        names = [row.cells[at].strip() for row in found if at < len(row.cells) and names_a_file(row.cells[at])]
        return sum(not name.isdigit() for name in names), len(names)

    first, last = score(0), score(width - 1)
    if first[0] == last[0] == 0 and 0 < first[1] < last[1]:
        raise file.error(None, "both columns name files, and it has no header. Give --columns path,label or label,path")
    return [PATH, "label"][:width] if first >= last else ["label", PATH]


def _columns(
    file: TextFile, names: list[str], rows: list[Row], delimiter: str, names_a_file: NamesAFile
) -> dict[str, list[Any]]:
    takes_rest = names[-1] == "labels" or names[-1].endswith(("*", "..."))
    names = [*names[:-1], names[-1].rstrip("*.")]
    last, table = len(names) - 1, []
    for row in rows:
        cells: list[Any] = [cell.strip() for cell in row.cells[: filled_width(row.cells)]]
        if takes_rest:
            cells += [""] * (last - len(cells))
            cells[last:] = [[cell for cell in cells[last:] if cell]]
        elif delimiter == SPACES and len(cells) > len(names) > 1 and not cells[last].isdigit():
            cells[last:] = [" ".join(cells[last:])]  # a name of several words
        elif len(cells) > len(names) and any(map(names_a_file, cells)):
            raise file.error(
                row.line,
                f"this row has {len(cells)} cells, and there are {len(names)} columns ({some_of(names, 20)}). "
                "Correct the row or --columns; a last column called `labels` takes any number.",
            )
        table.append((cells + [""] * len(names))[: len(names)])
    columns = {name: [cells[at] for cells in table] for at, name in enumerate(names) if name != "_"}
    if takes_rest and all(len(cells) == 1 and re.fullmatch(PATTERNS["ints"], cells[0]) for cells in columns[names[-1]]):
        columns[names[-1]] = [cells[0] for cells in columns[names[-1]]]
    return columns


def _from_json(file: TextFile, names_a_file: NamesAFile) -> Sheet:
    values = list(file.json_values())
    document = file.document
    if (
        isinstance(document, dict)
        and isinstance(document.get("labels"), dict)
        and isinstance(document.get("classes"), list)
    ):
        classes = Classes(tuple(map(str, document["classes"])))  # as FiftyOne exports them
        rows = _document_rows(
            file,
            dict(zip(document["labels"], classes.named(list(document["labels"].values())), strict=True)),
            names_a_file,
        )
        return replace(sheet_of_rows(file, [(None, row) for row in rows]), classes=classes.names)
    if document is not None:
        values = [(None, row) for row in _document_rows(file, file.document, names_a_file)]
    return sheet_of_rows(file, values)


def sheet_of_rows(file: TextFile, values: Sequence[tuple[int | None, Any]]) -> Sheet:
    """From values as JSON has them, each with its line."""
    rows = [_json_row(file, line, value) for line, value in values]
    if not rows:
        raise file.error(None, "it has no rows. Check --labels.")
    names = dict.fromkeys(name for row in rows for name in row)
    return Sheet(file, {name: [row.get(name) for row in rows] for name in names}, [line for line, _ in values], False)


def _document_rows(file: TextFile, document: Any, names_a_file: NamesAFile) -> list[Any]:
    if isinstance(document, list):
        return document
    if any(map(names_a_file, document)):
        return [_keyed_row(path, value) for path, value in document.items()]
    lists = [name for name, value in document.items() if isinstance(value, list | dict) and value]
    if any(names_a_file(str(value)) for value in document.values() if not isinstance(value, list | dict)) or not lists:
        return [document]
    if len(lists) > 1:
        raise file.error(None, f"it holds several lists ({some_of(lists)}). Save the one with the labels on its own.")
    return _document_rows(file, document[lists[0]], names_a_file)


def _keyed_row(path: str, value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {**value, PATH: path}
    is_label = not isinstance(value, list) or all(isinstance(one, int | str) for one in value)
    return {PATH: path, "label" if is_label else "annotations": value}


def _json_row(file: TextFile, line: int | None, value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    cells = value if isinstance(value, list) else [value]
    if not 0 < len(cells) <= 2:
        raise file.error(line, f"{value!r:.100} is neither an object nor [path, label]. Write each row as an object.")
    return dict(zip((PATH, "label"), cells, strict=False))
