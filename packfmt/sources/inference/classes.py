"""Classes, and turning labels into class numbers."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from packfmt.base.errors import PackError, UsageError
from packfmt.base.properties import cached_property
from packfmt.base.text import some_of

NUMBER = re.compile(r"[0-9]{1,18}")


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
