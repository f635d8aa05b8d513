"""Reading a label list into named columns: delimited text, with a header or without, or JSON."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from packfmt.base.errors import UsageError
from packfmt.base.text import quoted, some_of
from packfmt.building.options import Options
from packfmt.building.sources.cells import PATTERNS
from packfmt.building.sources.text import SPACES, Row, TextFile, filled_width, header_names

PATH = "path"
NamesAFile = Callable[[str], bool]

_HEADING = re.compile(
    r"((file|image|img|video|clip|frame|class|label|category)[ _]?)?"
    r"(path|file|name|id|dir|url|label|class|category|target|image|video|key)(e?s)?",
    re.I,
)
_LIKE_DATA = re.compile(r"^[-+.,\d]+$|[/\\]|\.\w{2,4}$")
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
    """Rows that are neither data nor the names of the columns: titles, comments, a header that --columns replaces."""

    def only(self, rows: list[int]) -> "Sheet":
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=[self.lines[row] for row in rows])

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.columns:
                raise UsageError(
                    f"{quoted(self.file.path)} has no column {name!r}. It has {some_of(list(self.columns), 20)}. "
                    "If it has no header, name its columns with --columns."
                )


def read_sheet(file: TextFile, options: Options, names_a_file: NamesAFile) -> Sheet:
    if file.is_json:
        return _from_json(file, names_a_file)
    delimiter, with_comments = _rows(file, options, names_a_file)
    rows = [row for row in with_comments if not _is_comment(row, names_a_file)]
    if not rows:
        raise file.error(None, "it has no rows. Check --labels.")
    header = _header_row(rows, options, names_a_file)
    body = rows if header is None else rows[header + 1 :]
    if options.columns:
        names = options.columns
    elif header is not None:
        width = max(filled_width(row.cells) for row in rows[header:])
        names = header_names(file, Row(rows[header].line, rows[header].cells[:width]))
    else:
        names = _names_without_header(file, body, names_a_file)
    if body and not options.key and not any(map(names_a_file, body[0].cells)):
        body = _without_title(body, len(names), names_a_file)
    gave_names = header is not None and (not options.columns or set(names) <= set(map(str.strip, rows[header].cells)))
    passed_over = len(with_comments) - len(body) - int(gave_names)
    columns = _columns(file, names, body, delimiter, names_a_file)
    return Sheet(file, columns, [row.line for row in body], True, delimiter, passed_over)


def _rows(file: TextFile, options: Options, names_a_file: NamesAFile) -> tuple[str, list[Row]]:
    """File names may hold commas and spaces, so take the delimiter under which rows name files."""
    candidates = [*file.delimiters(), SPACES]

    def cut(delimiter: str, rows: list[Row]) -> list[Row]:
        return (
            [_with_path_joined(row, names_a_file) for row in rows] if delimiter == SPACES and not options.key else rows
        )

    def hits(delimiter: str) -> int:
        return sum(any(map(names_a_file, row.cells)) for row in cut(delimiter, file.sample(delimiter)))

    delimiter = candidates[0] if options.key else max(candidates, key=hits)
    file.settle_quoting(delimiter)
    return delimiter, cut(delimiter, list(file.rows(delimiter)))


def _is_comment(row: Row, names_a_file: NamesAFile) -> bool:
    return row.cells[0].startswith("#") and not any(map(names_a_file, row.cells[:1]))


def _with_path_joined(row: Row, names_a_file: NamesAFile) -> Row:
    cells = row.cells
    for count in range(min(len(cells), 12), 1, -1):
        if not (cells[count - 1].isdigit() and names_a_file(cells[0])) and names_a_file(" ".join(cells[:count])):
            return Row(row.line, [" ".join(cells[:count]), *cells[count:]])
    return row


def _header_row(rows: list[Row], options: Options, names_a_file: NamesAFile) -> int | None:
    cells = [[cell.strip() for cell in row.cells if cell.strip()] for row in rows[:_ROWS_SEARCHED]]
    wanted = set(options.columns or re.findall(r"\{([^{}:!]+)", options.key or "") or filter(None, [options.label]))
    if wanted and (named := [at for at, row in enumerate(cells) if wanted <= set(row)]):
        return named[0]
    if options.key:
        return None
    first_data = next((at for at, row in enumerate(cells) if any(map(names_a_file, row))), len(cells))
    seen_below = {cell for row in cells[first_data:] for cell in row}
    example = cells[first_data] if first_data < len(cells) else [""]
    # Above the first row that names a file there may be a title, a header, and rows whose files are missing.
    wordy = [
        at
        for at, row in enumerate(cells[:first_data])
        if len(row) >= min(len(example), 2) and not any(cell in seen_below or _LIKE_DATA.search(cell) for cell in row)
    ]
    differs = len(example) > 2 or any(map(_LIKE_DATA.search, example))
    named = [at for at in wordy if any(map(_HEADING.fullmatch, cells[at]))] or wordy * differs
    return named[-1] if named else None


def _without_title(rows: list[Row], width: int, names_a_file: NamesAFile) -> list[Row]:
    start = 0
    while (
        start < len(rows) - 1
        and filled_width(rows[start].cells) == 1 < width
        and not names_a_file(rows[start].cells[0])
    ):
        start += 1
    return rows[start:]


def _names_without_header(file: TextFile, rows: list[Row], names_a_file: NamesAFile) -> list[str]:
    found = [row for row in rows if any(map(names_a_file, row.cells))] or rows[:1]
    widest = max(found, key=lambda row: filled_width(row.cells))
    width = filled_width(widest.cells)
    if width > 2:
        raise file.error(
            widest.line,
            f"{' '.join(widest.cells)!r:.200} can be read in several ways, and the list has no header. "
            "Name its columns: "
            "--columns path,label (a name of several words), path,frames,label or path,start,end,label. "
            "End with `labels` for several labels, and write _ for a column to leave out.",
        )
    first, last = (
        [row.cells[at].strip() for row in found if at < len(row.cells) and names_a_file(row.cells[at])]
        for at in (0, width - 1)
    )
    # The label 3 also names the file 3.jpg, so names that are more than a number decide.
    wordy_first, wordy_last = (sum(not name.isdigit() for name in names) for names in (first, last))
    if not wordy_first and not wordy_last and 0 < len(first) < len(last):
        raise file.error(
            None, "both columns name files, and the list has no header. Give --columns path,label or label,path."
        )
    return [PATH, "label"][:width] if (wordy_first, len(first)) >= (wordy_last, len(last)) else ["label", PATH]


def _columns(
    file: TextFile, names: list[str], rows: list[Row], delimiter: str, names_a_file: NamesAFile
) -> dict[str, list[Any]]:
    takes_rest = names[-1] == "labels" or names[-1].endswith(("*", "..."))
    names = [*names[:-1], names[-1].rstrip("*.")]
    if len(kept := [name for name in names if name != "_"]) != len(set(kept)):
        raise file.error(
            None, f"--columns repeats a name in {some_of(names, 20)}. Give each once; _ leaves a column out."
        )
    table = []
    for row in rows:
        cells: list[Any] = [cell.strip() for cell in row.cells[: filled_width(row.cells)]]
        if takes_rest:
            cells[len(names) - 1 :] = [""] * (len(names) - 1 - len(cells)) + [[c for c in cells[len(names) - 1 :] if c]]
        elif delimiter == SPACES and len(cells) > len(names) > 1 and not cells[len(names) - 1].isdigit():
            cells[len(names) - 1 :] = [" ".join(cells[len(names) - 1 :])]  # a name of several words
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
    if len(values) == 1:
        values = [(None, row) for row in _document_rows(file, values[0][1], names_a_file)]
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
        raise file.error(
            None, f"it holds several lists ({some_of(lists)}). Save the one with the files and labels on its own."
        )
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
