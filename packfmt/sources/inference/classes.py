"""Classes: reading them from what --classes names, and turning labels into their numbers."""

import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from packfmt.base.errors import PackError, UsageError
from packfmt.base.properties import cached_property
from packfmt.base.text import quoted, some_of
from packfmt.reading.manifests import open_storage, read_manifest
from packfmt.sources.probe import SourceProbe
from packfmt.sources.text.file import SPACES, Delimited, TextFile, filled_width, ways_to_cut
from packfmt.storage.paths import is_remote

NUMBER = re.compile(r"[0-9]{1,18}")
_HEADINGS = re.compile(r"(class|label|category)?[ _]?(e?s|ids?|idx|index|names?|number)?|categories", re.I)
_ID_AND_NAME = re.compile(r"""["']?([0-9]{1,18})["']?\s*[:=]\s*(\S.*)""")
_NO_NAME = re.compile(r"```.*|class(es)?|(class|label|category)[ _]?names?|id\W+name", re.I)
_CODE = re.compile(r"/\S+|[A-Za-z_-]{1,4}\d{2,}")
_PROTOBUF_ITEM = re.compile(r"^(?:item|label)\s*\{(.*?)\}", re.M | re.S)

Pairs = list[tuple[int, str]]


@dataclass(frozen=True)
class Classes:
    """`ids` are the numbers that label lists use for the names, where those are not 0, 1, 2..."""

    names: tuple[str, ...]
    ids: tuple[int, ...] | None = None

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        ids = dict(zip(self.ids or range(len(self.names)), range(len(self.names)), strict=True))
        if not self.ids and all(map(NUMBER.fullmatch, self.names)):
            ids = {int(name): number for number, name in enumerate(self.names)}  # folders called 0, 1, 10, 2...
        found: dict[Any, int] = dict(ids)
        for spell in (_loosely, str):  # exact spellings win
            counts = Counter(map(spell, self.names))
            found |= {spell(name): n for n, name in enumerate(self.names) if counts[spell(name)] == 1}
        return found

    def number_of(self, label: int | str) -> int | None:
        spellings: list[int | str] = [label, tidy(label), _loosely(label)] if isinstance(label, str) else [label]
        if isinstance(label, str) and NUMBER.fullmatch(label):
            spellings.append(int(label))
        return next((self._numbers[spelling] for spelling in spellings if spelling in self._numbers), None)

    def named(self, labels: Sequence[Any]) -> list[Any]:
        """Each number, or list of numbers, as names. One that has no name stays."""
        names = dict(zip(self.ids or range(len(self.names)), self.names, strict=True))
        return [[names.get(n, n) for n in one] if isinstance(one, list) else names.get(one, one) for one in labels]

    def numbered(self, labels: Sequence[Any], where: Callable[[int], str]) -> list[Any]:
        """Each label, or list of labels, as class numbers. `where` words the place of a label for the error."""
        numbers = {label: self.number_of(label) for label in dict.fromkeys(each_label(labels))}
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
    labels = [None if isinstance(label, float) and math.isnan(label) else label for label in labels]
    if all(isinstance(label, float) and label.is_integer() for label in each_label(labels)):  # as pandas saves ints
        labels = [label if label is None or isinstance(label, list) else int(label) for label in labels]
    kinds = {type(label) for label in each_label(labels)}
    if not kinds <= {int, str}:
        if given:
            raise UsageError("--classes needs names or whole numbers as labels. Choose another column with --label.")
        return list(labels), None
    if not given and kinds == {int, str}:
        raise PackError(f"{where(0)}: the labels mix names and numbers. Use one kind, or give --classes.")
    if not given and str not in kinds:
        return list(labels), None
    classes = given or Classes(tuple(sorted({tidy(name) for name in each_label(labels)})))
    return classes.numbered(labels, where), classes


def each_label(labels: Iterable[Any]) -> Iterable[Any]:
    return (one for label in labels for one in (label if isinstance(label, list) else [label]) if one not in (None, ""))


def tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def _loosely(name: str) -> str:
    """Something-Something writes a class as "Closing [something]" in one file and without brackets in another."""
    return "\0" + re.sub(r"[\[\]]", "", unicodedata.normalize("NFC", name)).strip().replace("_", " ").casefold()


def read_classes(probe: SourceProbe) -> Classes | None:
    classes = probe.options.classes
    if classes is None:
        return None
    if not isinstance(classes, str | os.PathLike) and not hasattr(classes, "selection"):
        return Classes(tuple(map(str, classes)))
    if hasattr(classes, "selection") or is_remote(classes) or os.path.isdir(classes):
        return _of_pack(classes)
    return classes_in(probe.text(classes))


def classes_in(file: TextFile) -> Classes:
    document = yaml_in(file)
    if document is not None:
        pairs = _document_pairs(file, document)
    elif file.is_json:
        pairs = _document_pairs(file, file.document or [value for _, value in file.json_values()])
    else:
        pairs = _protobuf_pairs(file) or _text_pairs(file)
    if not pairs:
        raise file.error(None, "it lists no classes. Write one name on each line.")
    if repeated := [number for number, count in Counter(number for number, _ in pairs).items() if count > 1]:
        raise file.error(None, f"it gives the number {repeated[0]} to several classes. Correct it.")
    ids, names = zip(*sorted(pairs), strict=True)
    return Classes(names, None if ids == tuple(range(len(ids))) else ids)


def yaml_in(file: TextFile) -> Any:
    """None for another kind of file. A dict as Python prints it is YAML too. Every value stays text, also "no"."""
    text = file.text()
    if not file.path.lower().endswith((".yaml", ".yml")) and not re.search(r"^names\s*:|\A\s*\{\s*\d+\s*:", text, re.M):
        return None
    try:
        return yaml.load(text, yaml.BaseLoader) or []
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "it cannot be parsed"
        raise file.error(mark and mark.line + 1, f"it is not valid YAML ({problem}). Correct it.") from error


def _of_pack(pack: Any) -> Classes:
    path = os.fspath(getattr(pack, "path", pack))
    packs = [stored.contents for stored in pack.selection.packs] if hasattr(pack, "selection") else []
    contents = max(packs or [read_manifest(open_storage(path)).contents], key=lambda one: len(one.classes or ()))
    if contents.classes is None:
        raise PackError(f"{quoted(path)} has no class names. Give --classes a list of names.")
    ids = tuple(contents.report.get("class_ids", ()))
    return Classes(contents.classes, ids if len(ids) == len(contents.classes) else None)


def _document_pairs(file: TextFile, document: Any) -> Pairs:
    for member in ("names", "id2label", "categories"):  # as YOLO, Hugging Face and COCO have them
        if isinstance(document, dict) and isinstance(document.get(member), list | dict):
            document = document[member]
    try:
        if isinstance(document, list):
            return [_entry_pair(number, entry) for number, entry in enumerate(document)]
        if not all(map(NUMBER.fullmatch, document)) or all(type(value) is int for value in document.values()):
            return [(int(number), name) for name, number in document.items()]
        return [(int(number), _name(name)) for number, name in document.items()]
    except (ValueError, KeyError, TypeError, IndexError, AttributeError):
        message = "it is not a list of names, nor a map between names and numbers. Write one of those."
        raise file.error(None, message) from None


def _entry_pair(number: int, entry: Any) -> tuple[int, str]:
    return (int(entry["id"]), _name(entry["name"])) if isinstance(entry, dict) else (number, _name(entry))


def _name(value: Any) -> str:
    """ImageNet's JSON has a list of names for each class."""
    name = value[0] if isinstance(value, list) else value
    if isinstance(name, list | dict | None):
        raise TypeError
    return str(name)


def _protobuf_pairs(file: TextFile) -> Pairs:
    """TensorFlow's label maps."""
    pairs = []
    for item in _PROTOBUF_ITEM.findall(file.text()):
        number = re.search(r"\b(?:label_)?id\s*:\s*(\d+)", item)
        names = dict(re.findall(r"""\b(name|display_name)\s*:\s*["'](.*?)["']\s*(?=$|\w+\s*:)""", item, re.M))
        if not number or not names:
            raise file.error(None, f"the item {' '.join(item.split())!r:.80} lacks an id or a name. Correct it.")
        pairs.append((int(number[1]), names.get("display_name") or names["name"]))
    return pairs


def _text_pairs(file: TextFile) -> Pairs:
    lines, numbered = [], {}
    for line, written in file.lines():
        if written.strip(",;\t") and not written.startswith("sep="):
            text = written.rstrip(",;\t")
            text = text[1:-1].replace('""', '"') if re.fullmatch('".*"', text) else text
            lines.append((line, text))
            if match := _ID_AND_NAME.fullmatch(text):
                numbered[line] = match
    if 2 * len(numbered) >= len(lines) > 0 and len({match[1] for match in numbered.values()}) > len(numbered) // 2:
        if strays := [line for line, text in lines if line not in numbered and line > min(numbered) and text[0] != "#"]:
            raise file.error(strays[0], "this line is not `id: name`, as the others are. Correct it.")
        return [(int(match[1]), match[2].strip("\"'")) for match in numbered.values()]
    for way in (*ways_to_cut(file), Delimited(file, SPACES)):
        if pairs := _column_pairs(way):
            return pairs
    if lines and _NO_NAME.fullmatch(lines[0][1]):  # it would shift every label
        raise file.error(lines[0][0], "this line does not look like a class. Remove it, or write the names as JSON.")
    names = [text for _, text in lines]
    if all(re.fullmatch(r"n\d{8} .*", name) for name in names):  # ImageNet's synsets, each with its words
        names = [name[:9] for name in names]
    return list(enumerate(names))


def _column_pairs(text: Delimited) -> Pairs:
    rows = _under_header([[cell.strip() for cell in row.cells[: filled_width(row.cells)]] for row in text.rows()])
    is_spaced = text.delimiter == SPACES
    for number_at, name_at in ((0, slice(1, None)), (-1, slice(-1))):
        widths_fit = all(len(row) == 2 or (is_spaced and len(row) > 2) for row in rows)
        if rows and widths_fit and all(NUMBER.fullmatch(row[number_at].removesuffix(".0")) for row in rows):
            pairs = [(int(row[number_at].removesuffix(".0")), " ".join(row[name_at])) for row in rows]
            if not is_spaced or _are_numbered(pairs, at_end=number_at == -1):
                return pairs
    coded = rows[1:] if rows and not _CODE.fullmatch(rows[0][0]) else rows  # as Open Images has them, under a header
    if not is_spaced and coded and all(len(row) == 2 and _CODE.fullmatch(row[0]) for row in coded):
        return list(enumerate(row[0] for row in coded))
    if not is_spaced and len(rows) > 1 and all(row and NUMBER.fullmatch(row[0]) for row in rows[1:]):
        raise text.file.error(None, "it does not show which column holds the names. Give it the header id,name.")
    return []


def _are_numbered(pairs: Pairs, at_end: bool) -> bool:
    """Or whether the numbers belong to the names, as in "Grade 2" and "BMW M3 2012"."""
    numbers, names = {number for number, _ in pairs}, {name for _, name in pairs}
    return len(numbers) == len(pairs) and (not at_end or (2 * len(names) > len(pairs) and min(numbers) <= 1))


def _under_header(rows: list[list[str]]) -> list[list[str]]:
    """The rows below a header, cut down to the columns that it calls a number and a name. All rows if there is none."""
    for at, header in enumerate(rows[:10]):
        wanted = [column for column, heading in enumerate(header) if heading and _HEADINGS.fullmatch(heading)]
        if len(wanted) == 2:
            return [[row[column] for column in wanted if column < len(row)] for row in rows[at + 1 :]]
    return rows
