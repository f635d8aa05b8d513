"""What happens when a program sets an attribute that is named after an argument of a loader or a sampler."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from packfmt.base.errors import UsageError
from packfmt.reading.pack import Pack


class FixedArguments:
    """The arguments that a loader or a sampler takes only when it is made."""

    def __init__(self) -> None:
        self._given: dict[str, Any] = {}

    def add(self, arguments: Mapping[str, Any]) -> None:
        self._given |= arguments

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def refuse_a_change(self, owner: object, name: str, value: Any) -> None:
        """A subclass may well set what it has just passed on, or what the attribute says already."""
        given = self._given[name]
        if not _is_same(value, given) and not _is_same(value, getattr(owner, name, given)):
            kind = type(owner).__name__
            raise UsageError(
                f"`{name}` cannot be set: a {kind} takes it only when it is made. "
                f"Make a new {kind} with `{name}=`, and move the place with state_dict() if you need it."
            )


def _is_same(value: Any, other: Any) -> bool:
    if value is other:
        return True
    if isinstance(value, Pack) and isinstance(other, Pack):
        return value.selection is other.selection
    if isinstance(other, np.ndarray):
        return np.array_equal(value, other)
    return isinstance(value, int | float | str) and isinstance(other, int | float | str) and value == other
