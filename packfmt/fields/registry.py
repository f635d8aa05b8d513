"""The field types and the codecs that this process knows, by their stored names."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from packfmt.base.limits import expect
from packfmt.fields.protocol import Declared, Field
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
    return FIELDS[type_name].from_json(entry)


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
    return features | {name for name, codec in CODECS.items() if codec.field_types}
