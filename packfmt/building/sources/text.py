"""Text files as people save them: the encoding, the separator, and the lines above the header."""

import codecs
import csv
import gzip
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import IO, Any

from packfmt.base.errors import PackError
from packfmt.base.text import MIB, quoted
from packfmt.building.sources.containers import DAMAGE
from packfmt.format.limits import check_nesting

SPACES = " "
"""As a delimiter: any run of spaces and tabs."""
_DELIMITERS = ("\t", ";", ",", "|")
_SAMPLE_LINES = 200
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UTF8_CHARACTER = re.compile("[\u00a0-\ud7ff\ue000-\U0010ffff]")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]


class TextFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self.quoting: Any = csv.QUOTE_MINIMAL
        csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))

    def error(self, line: int | None, message: str) -> PackError:
        return PackError(f"{quoted(self.path)}{f', line {line}' if line else ''}: {message}")

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        with open(self.path, "rb") as file:
            try:
                yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file  # type: ignore[misc]
            except DAMAGE as error:
                raise self.error(None, f"it cannot be decompressed ({error}). Copy or download it again.") from error

    @cached_property
    def encoding(self) -> str:
        with self.binary() as file:
            head = file.read(4096)
            for mark, encoding in _BOMS:
                if head.startswith(mark) and encoding != "utf-8-sig":
                    return encoding
            for encoding, zeros in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
                if zeros.count(0) > len(head) // 4:
                    return encoding
            if b"\0" in head or head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise self.error(None, "it is not a text file. If it is a spreadsheet, save it as CSV.")
            file.seek(0)
            return self._utf8_or_windows(file)

    def _utf8_or_windows(self, file: IO[bytes]) -> str:
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        line, bad_line, has_utf8 = 1, 0, False
        while True:
            data = file.read(4 * MIB)
            text = decoder.decode(data, final=not data)
            if not text.isascii():
                has_utf8 = has_utf8 or bool(_UTF8_CHARACTER.search(text))
                if not bad_line and (bad := re.search("[\udc80-\udcff]", text)):
                    bad_line = line + text.count("\n", 0, bad.start())
            if bad_line and has_utf8:
                raise self.error(bad_line, "this line is not UTF-8, though others are. Save the file as UTF-8.")
            if not data:
                return "cp1252" if bad_line else "utf-8-sig"
            line += text.count("\n")

    @contextmanager
    def opened(self, newline: str | None = None) -> Iterator[IO[str]]:
        encoding = self.encoding
        with self.binary() as file:
            try:
                yield io.TextIOWrapper(file, encoding, newline=newline)
            except UnicodeError as error:
                raise self.error(None, f"it is neither UTF-8 nor {encoding} ({error}). Save it as UTF-8.") from error

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with their numbers."""
        with self.opened() as file:
            yield from (
                (number, text) for number, line in enumerate(file, 1) if (text := line.strip().strip("\x1a\ufeff"))
            )

    @property
    def is_json(self) -> bool:
        # Past a comment, so that the error is about JSON.
        first = next((text for _, text in self.lines() if not text.startswith(("//", "#", "```"))), "")
        return bool(re.match(r'[\[{]\s*(["\[{\]}]|$)|\[[-\d\s,.]*\]?$', first))

    def json_values(self) -> Iterator[tuple[int | None, Any]]:
        """Each line's value with its number; or, for one document over several lines, that with None."""
        first = next(self.lines())[1]
        try:
            self._parse(1, first)
        except PackError:
            with self.opened() as file:
                yield None, self._parse(0, file.read())
        else:
            yield from ((number, self._parse(number, text)) for number, text in self.lines())

    def _parse(self, line: int, text: str) -> Any:
        try:
            check_nesting(text.encode())
            return json.loads(text, object_pairs_hook=_without_repeats)
        except ValueError as error:
            where = line or getattr(error, "lineno", None)
            raise self.error(where, f"it is not valid JSON ({getattr(error, 'msg', error)}). Correct it.") from error

    def rows(self, delimiter: str, *, spaced: bool = True, empty: bool = False) -> Iterator[Row]:
        """The rows that hold anything, unless `empty`. With `spaced`, spaces after a delimiter are dropped."""
        if delimiter == SPACES:
            for line, text in self.lines():
                yield Row(line, [a or b for a, b in re.findall(r'"([^"]+)"(?=\s|$)|(\S+)', text)])
            return
        with self.opened(newline="") as file:
            reader, line = csv.reader(file, delimiter=delimiter, skipinitialspace=spaced, quoting=self.quoting), 1
            try:
                for cells in reader:
                    is_wanted = any(empty or cell.strip(" \t\x1a") for cell in cells)
                    if is_wanted and not (line == 1 and cells[0].startswith("sep=")):
                        yield Row(line, cells)
                    line = reader.line_num + 1
            except csv.Error as error:
                raise self.error(line, f"it cannot be read as CSV ({error}). Correct it.") from error

    def settle_quoting(self, delimiter: str) -> None:
        """Many programs write TSV without quoting, so that a quote is plain text. In CSV that is an error."""
        with self.opened() as file:
            if delimiter == SPACES or not any('"' in block for block in iter(lambda: file.read(MIB), "")):
                return
        padding = re.compile(f'" +(?={re.escape(delimiter)}|\\s*$)')
        with self.opened(newline="") as file:
            reader, line = csv.reader((padding.sub('"', text) for text in file), delimiter=delimiter, strict=True), 1
            try:
                for _ in reader:
                    line = reader.line_num + 1
            except csv.Error as error:
                if delimiter != "\t":
                    raise self.error(
                        line, "a quoted cell is not closed, or has text after it. Double the quotes in its text."
                    ) from error
                self.quoting = csv.QUOTE_NONE

    def sample(self, delimiter: str) -> list[Row]:
        return list(islice(self.rows(delimiter), _SAMPLE_LINES))

    def delimiters(self) -> list[str]:
        """Those that cut most lines into several cells, the one that cuts most evenly first."""
        first = next((text for _, text in self.lines()), "")
        if re.fullmatch(r'"?sep=(.?)"?', first):
            return [first.strip('"')[4:] or "\t"]
        scores = {}
        for delimiter in _DELIMITERS:
            widths = [len(row.cells) for row in self.sample(delimiter)]
            if 2 * sum(width > 1 for width in widths) >= max(len(widths), 1):
                scores[delimiter] = widths.count(usual_width(widths)) / len(widths)
        return sorted(scores, key=lambda delimiter: -scores[delimiter])


def usual_width(widths: Sequence[int]) -> int:
    return max(Counter(widths).items(), key=lambda entry: (entry[1], entry[0]))[0]


def filled_width(cells: Sequence[str]) -> int:
    """The cells up to the last one that is not empty."""
    return next((len(cells) - at for at, cell in enumerate(reversed(cells)) if cell.strip()), 0)


def header_names(file: TextFile, header: Row) -> list[str]:
    names = [cell.strip() or f"column_{number}" for number, cell in enumerate(header.cells, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise file.error(header.line, f"the header has {name!r} {count} times. Rename them, or give --columns.")
    return names


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    for name, value in pairs if len(members) < len(pairs) else ():
        if members[name] is not value and members[name] != value:
            raise ValueError(f"{name!r} is given twice, with different values")
    return members
