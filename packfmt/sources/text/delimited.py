"""Cutting a text file into rows of cells. csv.Sniffer and CleverCSV choose a wrong delimiter for ordinary lists."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from statistics import multimode
from typing import Any, NamedTuple

from packfmt.base.properties import cached_property
from packfmt.sources.text.file import TextFile

SPACES = " "
"""As a delimiter: any run of spaces and tabs."""
_DELIMITERS = ("\t", ";", ",", "|")
_SAMPLE_LINES = 200


class Row(NamedTuple):
    line: int
    cells: list[str]


class Delimited:
    def __init__(self, file: TextFile, delimiter: str) -> None:
        self.file, self.delimiter = file, delimiter
        self._quoting: Any = csv.QUOTE_MINIMAL
        csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))

    @cached_property
    def sample(self) -> list[Row]:
        return list(islice(self.rows(), _SAMPLE_LINES))

    @contextmanager
    def reader(self, *, spaced: bool = True) -> Iterator[Any]:
        """The csv module's. With `spaced`, spaces after a delimiter are dropped."""
        with self.file.opened(newline="") as text:
            reader = csv.reader(text, delimiter=self.delimiter, skipinitialspace=spaced, quoting=self._quoting)
            try:
                yield reader
            except csv.Error as error:
                raise self.file.error(reader.line_num, f"it cannot be read as CSV ({error}). Correct it.") from error

    def rows(self, *, spaced: bool = True) -> Iterator[Row]:
        """Those that hold anything."""
        if self.delimiter == SPACES:
            for line, text in self.file.lines():
                quoted = re.findall(r'"([^"]+)"(?=\s|$)|(\S+)', text) if '"' in text else None
                yield Row(line, [a or b for a, b in quoted] if quoted else text.split())
            return
        with self.reader(spaced=spaced) as reader:
            line = 1
            for cells in reader:
                if not is_blank(cells) and not (line == 1 and cells[0].startswith("sep=")):
                    yield Row(line, cells)
                line = reader.line_num + 1

    def with_quoting_settled(self) -> "Delimited":
        """Many programs write TSV without quoting, so that a quote is plain text. In CSV that is an error."""
        settled = Delimited(self.file, self.delimiter)
        with self.file.opened() as lines:
            if self.delimiter == SPACES or not any('"' in line for line in islice(lines, self.file.most_rows)):
                return settled
        padding = re.compile(f'" +(?={re.escape(self.delimiter)}|\\s*$)')
        with self.file.opened(newline="") as lines:
            reader = csv.reader((padding.sub('"', text) for text in lines), delimiter=self.delimiter, strict=True)
            line = 1
            try:
                for _ in islice(reader, self.file.most_rows):
                    line = reader.line_num + 1
            except csv.Error as error:
                if self.delimiter != "\t":
                    message = "a quoted cell is not closed, or has text after it. Double the quotes in its text."
                    raise self.file.error(line, message) from error
                settled._quoting = csv.QUOTE_NONE
        return settled


def ways_to_cut(file: TextFile) -> list[Delimited]:
    """By the delimiters that cut most lines into several cells, the one that cuts most evenly first."""
    first = next((text for _, text in file.lines()), "")
    if re.fullmatch(r'"?sep=(.?)"?', first):
        return [Delimited(file, first.strip('"')[4:] or "\t")]
    scores = {}
    for way in (Delimited(file, delimiter) for delimiter in _DELIMITERS):
        widths = [len(row.cells) for row in way.sample]
        if 2 * sum(width > 1 for width in widths) >= max(len(widths), 1):
            scores[way] = widths.count(usual_width(widths)) / len(widths)
    return sorted(scores, key=lambda way: -scores[way])


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip(" \t\x1a")


def usual_width(widths: Sequence[int]) -> int:
    return max(multimode(widths))


def filled_width(cells: Sequence[str]) -> int:
    """The cells up to the last one that is not empty."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width
