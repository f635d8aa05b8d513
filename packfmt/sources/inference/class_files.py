"""Reading what --classes names: a pack, a list, or a file of names with or without their numbers."""

import os
import re
from collections import Counter
from typing import Any

import yaml

from packfmt.base.errors import PackError
from packfmt.base.text import quoted
from packfmt.reading.manifests import open_storage, read_manifest
from packfmt.sources.inference.classes import NUMBER, Classes
from packfmt.sources.probe import SourceProbe
from packfmt.sources.text.delimited import SPACES, Delimited, filled_width, ways_to_cut
from packfmt.sources.text.file import TextFile
from packfmt.storage.paths import is_remote

_HEADINGS = re.compile(r"(class|label|category)?[ _]?(e?s|ids?|idx|index|names?|number)?|categories", re.I)
_ID_AND_NAME = re.compile(r"""["']?([0-9]{1,18})["']?\s*[:=]\s*(\S.*)""")
_NO_NAME = re.compile(r"```.*|class(es)?|(class|label|category)[ _]?names?|id\W+name", re.I)
_PROTOBUF_ITEM = re.compile(r"^(?:item|label)\s*\{(.*?)\}", re.M | re.S)

Pairs = list[tuple[int, str]]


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
