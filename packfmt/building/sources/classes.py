"""Class lists, and turning labels into class numbers."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.building.sources.text import SPACES, TextFile, filled_width
from packfmt.reading.manifests import open_storage, read_manifest

_HEADINGS = re.compile(r"(class|label|category)?[ _]?(e?s|ids?|idx|index|names?|number)?|categories", re.I)
_NUMBER = re.compile(r"[0-9]{1,18}")


@dataclass(frozen=True)
class Classes:
    """`ids` are the numbers that label lists use for the names, where those are not 0, 1, 2..."""

    names: tuple[str, ...]
    ids: tuple[int, ...] | None = None

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        ids = dict(zip(self.ids or range(len(self.names)), range(len(self.names)), strict=True))
        if not self.ids and all(map(_NUMBER.fullmatch, self.names)):
            ids = {int(name): number for number, name in enumerate(self.names)}  # folders called 0, 1, 10, 2...
        found: dict[Any, int] = dict(ids)
        for spell in (_loosely, str):  # exact spellings win
            counts = Counter(map(spell, self.names))
            found |= {spell(name): n for n, name in enumerate(self.names) if counts[spell(name)] == 1}
        return found

    def number_of(self, label: int | str) -> int | None:
        spellings = (
            [label, _tidy(label), _loosely(label), *([int(label)] if _NUMBER.fullmatch(label) else [])]
            if isinstance(label, str)
            else [label]
        )
        return next((self._numbers[spelling] for spelling in spellings if spelling in self._numbers), None)

    def numbered(self, labels: Sequence[Any], where: Callable[[int], str]) -> list[Any]:
        """Each label, or list of labels, as class numbers. `where` words the place of a label for the error."""
        numbers = {label: self.number_of(label) for label in each_label(labels)}
        if unknown := [label for label, number in numbers.items() if number is None]:
            at = next(at for at, label in enumerate(labels) if unknown[0] in each_label([label]))
            known = f"{min(self.ids or [0])} to {max(self.ids or [len(self.names) - 1])}: {some_of(self.names, 3)}"
            raise PackError(
                f"{where(at)}: the classes ({known}) do not include {some_of(unknown)}. "
                "Correct the label, or add it to --classes."
            )
        return [
            [numbers[one] for one in each_label([label])] if isinstance(label, list) else numbers.get(label)
            for label in labels
        ]


def number_labels(
    labels: Sequence[Any], given: Classes | None, where: Callable[[int], str]
) -> tuple[list[Any], Classes | None]:
    """Names are numbered in sorted order, as torchvision numbers folders. Numbers stay, unless classes are given."""
    if all(
        isinstance(label, float) and label.is_integer() for label in each_label(labels)
    ):  # as pandas saves whole numbers
        labels = [label if label is None or isinstance(label, list) else int(label) for label in labels]
    kinds = {type(label) for label in each_label(labels)}
    if not kinds <= {int, str}:
        if given:
            raise UsageError(
                "--classes needs labels that are names or whole numbers. Choose another column with --label."
            )
        return list(labels), None
    if not given and kinds == {int, str}:
        raise PackError(f"{where(0)}: the labels mix names and numbers. Use one kind, or give --classes.")
    classes = given or (Classes(tuple(sorted(set(map(_tidy, each_label(labels)))))) if str in kinds else None)
    return (classes.numbered(labels, where) if classes else list(labels)), classes


def each_label(labels: Iterable[Any]) -> Iterable[Any]:
    return (one for label in labels for one in (label if isinstance(label, list) else [label]) if one not in (None, ""))


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def alike_classes(classes: Classes | None) -> list[str]:
    """A note on names that may be one class spelled in two ways."""
    names = classes.names if classes else ()
    spellings = [re.sub(r"\W", "", unicodedata.normalize("NFKC", name).casefold()) or name for name in names]
    counts = Counter(spellings)
    alike = [name for spelling, name in sorted(zip(spellings, names, strict=True)) if counts[spelling] > 1]
    return [f"Some classes differ only in case or punctuation, and are kept apart: {some_of(alike)}."] * bool(alike)


def _loosely(name: str) -> str:
    """Something-Something writes a class as "Closing [something]" in one file and without brackets in another."""
    return "\0" + re.sub(r"[\[\]]", "", unicodedata.normalize("NFC", name)).strip().replace("_", " ").casefold()


def read_classes(given: Any) -> Classes | None:
    """From a pack, a list of names, or a file: names line by line, numbers with names, or JSON of those."""
    if given is None:
        return None
    if not isinstance(given, str | os.PathLike) and not hasattr(given, "selection"):
        return Classes(tuple(map(str, given)))
    if hasattr(given, "selection") or os.path.isdir(given):
        path = os.fspath(getattr(given, "path", given))
        packs = [stored.contents for stored in given.selection.packs] if hasattr(given, "selection") else []
        contents = max(packs or [read_manifest(open_storage(path)).contents], key=lambda pack: len(pack.classes or ()))
        if contents.classes is None:
            raise PackError(f"{quoted(path)} has no class names. Give --classes a list of names.")
        ids = tuple(contents.report.get("class_ids", ()))
        return Classes(contents.classes, ids if len(ids) == len(contents.classes) else None)
    file = TextFile(given)
    pairs = _json_pairs(file) if file.is_json else _text_pairs(file)
    if not pairs:
        raise file.error(None, "it lists no classes. Write one name on each line.")
    if repeated := [number for number, count in Counter(number for number, _ in pairs).items() if count > 1]:
        raise file.error(None, f"it gives the number {repeated[0]} to several classes. Correct it.")
    ids, names = zip(*sorted(pairs), strict=True)
    return Classes(names, None if ids == tuple(range(len(ids))) else ids)


def _json_pairs(file: TextFile) -> list[tuple[int, str]]:
    values = [value for _, value in file.json_values()]
    document = values[0] if len(values) == 1 else values
    try:
        if isinstance(document, list):
            return [
                (int(v["id"]), str(v["name"])) if isinstance(v, dict) else (n, str(v)) for n, v in enumerate(document)
            ]
        if all(_NUMBER.fullmatch(str(value)) for value in document.values()):
            return [(int(number), name) for name, number in document.items()]
        return [(int(number), str(name[0] if isinstance(name, list) else name)) for number, name in document.items()]
    except (ValueError, KeyError, TypeError, IndexError):
        raise file.error(
            None, "it is not a list of names, nor a map between names and numbers. Write one of those."
        ) from None


def _text_pairs(file: TextFile) -> list[tuple[int, str]]:
    for delimiter in (*file.delimiters(), SPACES):
        rows = [[cell.strip() for cell in row.cells[: filled_width(row.cells)]] for row in file.rows(delimiter)]
        rows = _under_header(rows)
        for number_at, name_at in ((0, slice(1, None)), (-1, slice(-1))):
            widths_fit = all(len(row) == 2 or (delimiter == SPACES and len(row) > 2) for row in rows)
            if rows and widths_fit and all(_NUMBER.fullmatch(row[number_at].removesuffix(".0")) for row in rows):
                pairs = [(int(row[number_at].removesuffix(".0")), " ".join(row[name_at])) for row in rows]
                if delimiter != SPACES or _are_numbered(pairs, at_end=number_at == -1):
                    return pairs
        if delimiter != SPACES and len(rows) > 1 and all(row and _NUMBER.fullmatch(row[0]) for row in rows[1:]):
            raise file.error(None, "it does not show which column holds the names. Give it the header id,name.")
    names = [text.rstrip(",;\t") for _, text in file.lines() if text.strip(",;\t") and not text.startswith("sep=")]
    names = [name[1:-1].replace('""', '"') if re.fullmatch('".*"', name) else name for name in names]
    if all(re.fullmatch(r"n\d{8} .*", name) for name in names):  # ImageNet's synsets, each with its words
        names = [name[:9] for name in names]
    return list(enumerate(names))


def _are_numbered(pairs: list[tuple[int, str]], at_end: bool) -> bool:
    """Or whether the numbers belong to the names, as in "Grade 2" and "BMW M3 2012"."""
    numbers, names = map(set, zip(*pairs, strict=True))
    return len(numbers) == len(pairs) and (not at_end or (2 * len(names) > len(pairs) and min(numbers) <= 1))


def _under_header(rows: list[list[str]]) -> list[list[str]]:
    """The rows below a header, cut down to the columns that it calls a number and a name. All rows if there is none."""
    for at, header in enumerate(rows[:10]):
        wanted = [column for column, heading in enumerate(header) if heading and _HEADINGS.fullmatch(heading)]
        if len(wanted) == 2:
            return [[row[column] for column in wanted if column < len(row)] for row in rows[at + 1 :]]
    return rows
