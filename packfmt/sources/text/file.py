"""A text file: its encoding, and its contents as lines, as JSON or as rows of cells."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, repeat
from statistics import multimode
from typing import IO, Any, NamedTuple

import chardet
import ijson

from packfmt.base.errors import PackError
from packfmt.base.limits import check_nesting
from packfmt.base.properties import cached_property
from packfmt.base.text import MIB, quoted
from packfmt.sources.files.kinds import DAMAGE, decompressed, unknown_format

_BETWEEN_WORDS = re.compile(rb'[\0- ,;"]')
_HEAD_BYTES = 4096
_BLOCK = 64 * 1024
_ROWS_IN_A_GLANCE = 50_000
_BLOCKS_IN_A_GLANCE = 64
# Among all that chardet knows, it takes short texts in Windows-1252 for rare code pages.
_ENCODINGS = (
    "ascii utf-8 utf-8-sig utf-16 utf-16-be utf-16-le utf-32 utf-32-be utf-32-le big5hkscs cp932 cp949 euc_jis_2004 "
    "euc_kr gb18030 shift_jis_2004 cp850 cp874 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp1258 koi8-r "
    "koi8-u mac_roman"
)
SPACES = " "
"""As a delimiter: any run of spaces and tabs."""
_DELIMITERS = ("\t", ";", ",", "|")
_SAMPLE_LINES = 200


class TextFile:
    """With `data`, `path` serves only for messages. With `is_glance`, readers stop after `most_rows`."""

    def __init__(
        self, path: str | os.PathLike[str], encoding: str | None, data: bytes | None = None, *, is_glance: bool = False
    ) -> None:
        self.path, self._given_encoding, self._data = os.fspath(path), encoding, data
        self.most_rows = _ROWS_IN_A_GLANCE if is_glance else None
        self.bytes_read = 0
        """By the reader that stopped last."""

    def error(self, line: int | None, message: str) -> PackError:
        guess = f" It was read as {self.guess}; if that is wrong, give --encoding." if self.guess else ""
        return PackError(f"{quoted(self.path)}{f', line {line}' if line else ''}: {message}{guess}")

    @property
    def guess(self) -> str | None:
        """The encoding, once it has been found to be another than UTF-8."""
        found: str | None = vars(self).get("encoding")
        return None if self._given_encoding or found == "utf-8" else found

    @cached_property
    def encoding(self) -> str:
        if self._given_encoding:
            return self._given_encoding
        sample = self._sample()
        words = sample.split()
        if b"\0" not in sample and 2 * sum(map(_is_utf_8, words)) >= len(words):
            return "utf-8"  # reading will name a stray row in another encoding
        name = chardet.detect(sample, include_encodings=_ENCODINGS.split(), compat_names=False)["encoding"]
        if name is None:
            raise unknown_format(self.path)
        if name.startswith("utf"):
            return name.removesuffix("-sig")
        # A few words do not prove a code page, so a guess counts only if it reads as the most common one does.
        guessed, usual = sample.decode(name, "replace"), sample.decode("cp1252", "replace")
        if guessed == usual:
            return "cp1252"
        raise self.error(
            None,
            f"it is not UTF-8, and its encoding is unclear. The best guess is {name}, which gives {guessed[:40]!r}. "
            f"If that is right, give --encoding {name}; if not, give the encoding that it was saved in.",
        )

    @contextmanager
    def opened(self, newline: str | None = None) -> Iterator[IO[str]]:
        encoding = self.encoding
        with self._binary() as file:
            try:
                yield io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding, newline=newline)
            except UnicodeDecodeError as error:
                near = error.object[max(error.start - 20, 0) : error.end + 20].decode(encoding, "replace")
                raise self.error(None, f"it is not all {encoding}, as in {near!r}. Save it as UTF-8.") from error
            except UnicodeError as error:
                raise self.error(None, f"it is not {encoding} ({error}). Save it as UTF-8.") from error

    def text(self) -> str:
        with self.opened() as file:
            return file.read()

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with their numbers."""
        with self.opened() as file:
            for number, line in enumerate(file, 1):
                if text := line.strip().strip("\x1a\ufeff"):
                    yield number, text

    @cached_property
    def is_json(self) -> bool:
        # Past a comment, so that the error is about JSON.
        with self.opened() as file:
            lines = (line.strip().strip("\x1a\ufeff") for line in iter(partial(file.readline, _BLOCK), ""))
            first = next((text for text in lines if text and not text.startswith(("//", "#", "```"))), "")
        return bool(re.match(r'[\[{]\s*(["\[{\]}]|$)|\[[-\d\s,.]*\]?$', first))

    @cached_property
    def document(self) -> Any:
        """The file's one JSON value, or None if it has one on each of several lines."""
        first, *others = (text for _, text in islice(self.lines(), 2))
        if others and (self._is_valid(first) or first[0] == others[0][0] == "{"):  # no document starts with two {
            return None
        return self._parse(0, self.text())

    def _is_valid(self, text: str) -> bool:
        try:
            self._parse(1, text)
        except PackError:
            return False
        return True

    def entries(self, member: str) -> Iterator[Any]:
        """Of a list in the file's JSON object, one at a time."""
        if self._is_strict_json:
            return self._streamed(member)
        entries = self.document.get(member) if isinstance(self.document, dict) else None
        return iter(entries if isinstance(entries, list) else ())

    @cached_property
    def _is_strict_json(self) -> bool:
        """Any other is left to Python's parser, which holds it whole, but takes NaN and names the line of a mistake."""
        try:
            return not any(self._streamed("\0"))
        except ijson.JSONError:
            return False

    def _streamed(self, member: str) -> Iterator[Any]:
        with self.opened() as file:
            blocks = (block.encode() for block in iter(partial(file.read, _BLOCK), ""))
            yield from ijson.items(ijson.from_iter(blocks), f"{member}.item", use_float=True)

    def json_values(self) -> Iterator[tuple[int | None, Any]]:
        """Each line's value with its number, or the one document with None."""
        if self.document is not None:
            yield None, self.document
        else:
            yield from ((number, self._parse(number, text)) for number, text in self.lines())

    @contextmanager
    def _binary(self) -> Iterator[IO[bytes]]:
        with open(self.path, "rb") if self._data is None else io.BytesIO(self._data) as file:
            try:
                yield decompressed(file)
            except DAMAGE as error:
                raise self.error(None, f"it cannot be decompressed ({error}). Copy or download it again.") from error
            finally:
                if not file.closed:
                    self.bytes_read = file.tell()

    def _sample(self) -> bytes:
        """The words that are more than ASCII, from the first part that has any. Paths and numbers would drown them."""
        with self._binary() as file:
            blocks = islice(iter(partial(file.read, MIB), b""), _BLOCKS_IN_A_GLANCE if self.most_rows else None)
            first = next(blocks, b"")
            if b"\0" in first[:_HEAD_BYTES]:  # characters of several bytes, which cannot be cut into words yet
                return first[:_HEAD_BYTES]
            block = next((block for block in chain([first], blocks) if not block.isascii()), b"")
            while not block[-1:].isascii() and (more := file.read(4)):
                block += more
        words = dict.fromkeys(_BETWEEN_WORDS.split(block))
        return b"".join(word + b" " for word in words if not word.isascii())

    def _parse(self, line: int, text: str) -> Any:
        try:
            check_nesting(text.encode())
            return json.loads(text.strip("\x1a\ufeff"), object_pairs_hook=_without_repeats)
        except ValueError as error:
            where = line or getattr(error, "lineno", None)
            raise self.error(where, f"it is not valid JSON ({getattr(error, 'msg', error)}). Correct it.") from error


def _is_utf_8(word: bytes) -> bool:
    return word.decode(errors="ignore").encode() == word


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    for name, value in pairs:
        if members[name] is not value and members[name] != value:
            raise ValueError(f"{name!r} is given twice, with different values")
    return members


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

    def parsed(self, lines: Iterable[str], before: int, *, spaced: bool) -> Iterator[tuple[int, list[str]]]:
        """Rows, each with the number of its last line. With `spaced`, spaces after a delimiter are dropped."""
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=spaced, quoting=self._quoting)
        try:
            for cells in reader:
                yield before + reader.line_num, cells
        except csv.Error as error:
            message = f"it cannot be read as CSV ({error}). Correct it."
            raise self.file.error(before + reader.line_num, message) from error

    def plain_columns(self, lines: list[str], width: int) -> list[list[str]] | None:
        """Several times faster than `parsed`. None unless all lines have this width and no quote."""
        text = "".join(lines).replace("\r\n", "\n")
        if '"' in text or "\r" in text or set(map(str.count, lines, repeat(self.delimiter))) != {width - 1}:
            return None
        cells = text.removesuffix("\n").replace("\n", self.delimiter).split(self.delimiter)
        return [cells[at::width] for at in range(width)]

    def rows(self, *, spaced: bool = True) -> Iterator[Row]:
        """Those that hold anything."""
        if self.delimiter == SPACES:
            for line, text in self.file.lines():
                words = re.findall(r'"([^"]+)"(?=\s|$)|(\S+)', text) if '"' in text else None
                yield Row(line, [a or b for a, b in words] if words else text.split())
            return
        with self.file.opened(newline="") as lines:
            line = 1
            for last, cells in self.parsed(lines, 0, spaced=spaced):
                if not is_blank(cells) and not (line == 1 and cells[0].startswith("sep=")):
                    yield Row(line, cells)
                line = last + 1

    def with_quoting_settled(self) -> "Delimited":
        """Many programs write TSV without quoting, so that a quote is plain text. In CSV that is an error."""
        settled = Delimited(self.file, self.delimiter)
        with self.file.opened() as lines:
            most = self.file.most_rows
            pieces = islice(lines, most) if most else iter(partial(lines.read, _BLOCK), "")
            if self.delimiter == SPACES or not any('"' in piece for piece in pieces):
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
    # csv.Sniffer and CleverCSV choose a wrong delimiter for ordinary lists.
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
