"""Any value that JSON can hold. It is stored as its text."""

import json
from dataclasses import dataclass
from itertools import compress
from typing import Any

from packfmt.base.arrays import NDArray, objects
from packfmt.base.limits import check_nesting, parse_json
from packfmt.fields.registry import register_field
from packfmt.fields.value import ValueField


@register_field("json", feature=None)
@dataclass(frozen=True, repr=False, kw_only=True)
class Json(ValueField):
    """Any value that JSON can hold."""

    per_frame: bool = False
    may_be_companion = True

    def __repr__(self) -> str:
        return self._call()

    def validate_one(self, value: Any) -> bytes:
        """None is JSON's own null."""
        try:
            text = json.dumps(value, separators=(",", ":"), default=_as_list).encode()
        except (TypeError, RecursionError) as error:
            raise ValueError(f"JSON cannot hold it ({error})") from error
        check_nesting(text)
        return text

    def load(self, values: NDArray) -> NDArray:
        return objects(map(parse_json, values), len(values))

    def join_rows(self, values: list[Any]) -> list[Any]:
        return [row for value in values for row in value]

    def keep_rows(self, values: NDArray, kept: NDArray) -> NDArray:
        return objects(map(list, map(compress, values, kept)), len(values))


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise ValueError(f"JSON cannot hold {type(value).__name__}")
    return value.tolist()
