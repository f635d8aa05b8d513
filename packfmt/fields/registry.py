"""The field types and the codecs that this process knows, by their stored names."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

from packfmt.base.limits import expect
from packfmt.fields.protocol import PER_FRAME, Declared, Field
from packfmt.fields.value import ValueField

FieldType = TypeVar("FieldType", bound=type[Field])

FIELDS: dict[str, type[Field]] = {}
CODECS: dict[str, Any] = {}
"""Classes that follow `Codec` in codecs/protocol.py. `register_codec` in codecs/registry.py adds them."""


def register_field(type_name: str, *, feature: str | None) -> Callable[[FieldType], FieldType]:
    """A class decorator, after which packs can hold the type.

    Packs with such a field require `feature`, so that a reader which lacks the type refuses them. Only the types
    of the format's first version have none.
    """

    def register(field_type: FieldType) -> FieldType:
        field_type.type_name, field_type.feature = type_name, feature
        FIELDS[type_name] = field_type
        return field_type

    return register


def field_from_json(entry: Mapping[str, Any]) -> Field:
    """Raises ValueError for a description that is not valid."""
    type_name = expect(entry.get("type"), str, "a field's type")
    if type_name not in FIELDS:
        raise ValueError(f"the field type {type_name[:40]!r} is not valid")
    field = FIELDS[type_name].from_json(entry)
    return for_each_frame(field) if expect(entry.get(PER_FRAME, False), bool, PER_FRAME) else field


def field_to_json(field: Field) -> dict[str, Any]:
    return field.to_json() | ({PER_FRAME: True} if field.per_frame else {})


def for_each_frame(field: Field) -> Field:
    """The same with `per_frame=True`. Raises ValueError for a type that has no such argument."""
    if not is_dataclass(field) or PER_FRAME not in (one.name for one in fields(field)):
        raise ValueError(f"{field!r} cannot be per frame")
    changed = copy.copy(field)
    vars(changed).update(per_frame=True)
    return changed


def as_field(declared: Declared) -> Field:
    """Python's own types are registered under their names."""
    return declared if isinstance(declared, Field) else FIELDS[declared.__name__]()


def value_field(declared: Declared) -> ValueField:
    field = as_field(declared)
    assert isinstance(field, ValueField)
    return field


def field_features() -> set[str]:
    """The required features that are known. A codec that a field can name is a feature of that name."""
    features = {feature for field_type in FIELDS.values() for feature in field_type.known_features()}
    return features | {PER_FRAME} | {name for name, codec in CODECS.items() if codec.field_types}
