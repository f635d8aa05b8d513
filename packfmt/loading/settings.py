"""What happens when a program sets an attribute that is named after one of a loader's arguments."""

from collections.abc import Mapping
from typing import Any

from packfmt.base.errors import warn


class FixedArguments:
    """The arguments that a loader takes only when it is made."""

    def __init__(self) -> None:
        self._given: dict[str, Any] = {}

    def add(self, arguments: Mapping[str, Any]) -> None:
        """Arrays, such as weights, are not kept alive."""
        self._given |= {name: ... if hasattr(value, "shape") else value for name, value in arguments.items()}

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def warn_if_changed(self, name: str, value: Any) -> None:
        """A subclass may well set what it has just passed on."""
        given = self._given[name]
        if value is not given and not (isinstance(value, int | float | str) and value == given):
            remedy = "Make a new loader, and move the place with state_dict() if you need it."
            warn(f"Setting `{name}` does nothing: a loader takes it only when it is made. {remedy}")
