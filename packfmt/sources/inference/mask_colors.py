"""The table that --mask-colors names: from the colours or the values in masks to class ids."""

import re
from typing import Any

from packfmt.sources.text.file import TextFile

_VOID, _IGNORED = (224, 224, 192), 255  # VOC's rim round each object, which no label map lists
_OF_CVAT = re.compile(r"([^:]+):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:.*)?")
_HEX_COLOUR = re.compile(r"#([0-9a-f]{6})\b", re.I)
_NUMBER = re.compile(r"-?\d{1,9}(\.0*)?")
_HEADINGS = ("r", "red", "g", "green", "b", "blue", "value")
_FORMS = "Write `value id`, `red green blue id`, `#rrggbb id` or CVAT's `name:red,green,blue::` on each line."


def read_mask_colors(file: TextFile) -> tuple[dict[Any, int], tuple[str, ...]]:
    """Also gives the classes' names, where the rows have those in the place of ids."""
    table: dict[Any, int] = {}
    names: list[str] = []
    kinds, order = set(), None
    for line, text in file.lines():
        name, numbers = _row(text)
        if not numbers and not table and not text.startswith("#"):
            order = _order_of(name.lower().split()) or order
        if (text.startswith("#") and not _HEX_COLOUR.match(text)) or not (numbers or (name and table)):
            continue
        if order and len(order) == len(numbers):
            numbers = [numbers[at] for at in order]
        if len(numbers) == 3 and name:
            numbers.append(len(names))
            names.append(name)
        elif len(numbers) not in (2, 4) or not 0 <= numbers[-1] < 2**16:
            raise file.error(line, f"{text!r:.60} is not a value or a colour, and an id up to 65535. {_FORMS}")
        key = numbers[0] if len(numbers) == 2 else tuple(numbers[:3])
        kinds.add(type(key))
        if table.setdefault(key, numbers[-1]) != numbers[-1]:
            raise file.error(line, f"{key} has had another id, so a mask could not tell the two apart. Correct it.")
    if len(kinds) != 1:
        raise file.error(None, f"it must list either values or colours. {_FORMS}")
    return ({_VOID: _IGNORED} if tuple in kinds else {}) | table, tuple(names)


def _order_of(headings: list[str]) -> list[int] | None:
    """Where a header has the colour's parts, or the value, and then the id."""
    initials = [word[0] if word in _HEADINGS else "i" for word in headings if word in _HEADINGS or word.endswith("id")]
    wanted = next((one for one in ("rgbi", "rgb", "vi") if sorted(one) == sorted(initials)), None)
    return [initials.index(letter) for letter in wanted] if wanted else None


def _row(text: str) -> tuple[str, list[int]]:
    if match := _OF_CVAT.fullmatch(text):
        return match[1].strip(), list(map(int, match.group(2, 3, 4)))
    text = _HEX_COLOUR.sub(lambda match: " ".join(map(str, bytes.fromhex(match[1]))), text)
    words = re.findall(r"""[^\s,;:=|"'()\[\]]+""", text)
    numbers = [int(float(word)) for word in words if _NUMBER.fullmatch(word)]
    return " ".join(word for word in words if not _NUMBER.fullmatch(word)), numbers
