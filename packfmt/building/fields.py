"""`add_fields` and `drop_fields`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, file_errors
from packfmt.base.text import MIB, counted, quoted, some_of
from packfmt.fields import Declared
from packfmt.format.records import Records
from packfmt.reading.whole import PackOrPath
from packfmt.sources.inference.values import field_for_values
from packfmt.writing.added_values import AddedValues
from packfmt.writing.changes import Change, as_it_is_now, selection_to_change
from packfmt.writing.validator import check_classes, length_of

_SLAB_BYTES, _FIRST_SLAB = 8 * MIB, 4


def add_fields(
    pack: PackOrPath,
    values: Mapping[str, Any],
    *,
    schema: Mapping[str, Declared] | None = None,
    replace: bool = False,
    classes: Sequence[str] | None = None,
    **options: Any,
) -> None:
    """Add fields to a pack, and rewrite nothing else. Each has an array or a list, in the order of `pack.column`.

    Types follow from the values, unless `schema` gives them. The other keywords are those of FieldWriter for how
    values are stored: `coordinates`, `quality`, `fps`, `gop` and `crf`.
    """
    selection = selection_to_change(pack, "add_fields")
    stored = as_it_is_now(selection.packs[0])
    columns = _columns_of(values, len(selection))
    if unused := [name for name in schema or {} if name not in columns]:
        raise UsageError(f"schema has {some_of(unused)}, for which there are no values. Give them, or leave it out.")
    check_classes(classes)
    old, has_classes = stored.layout.schema, bool(classes or stored.contents.classes)
    declared = {
        name: (schema or {}).get(name) or field_for_values(name, column, old, has_classes)
        for name, column in columns.items()
    }
    change = Change(stored, declared, may_replace=replace, classes=classes)
    added = AddedValues(stored, change, **options)
    places, firsts = np.unique(selection.places(np.arange(len(selection))), return_index=True)
    if len(places) < stored.count:
        raise UsageError(
            f"This subset leaves out {counted(stored.count - len(places), 'record')} of {quoted(stored.location)}, "
            "and each needs a value. Give the whole pack, with None where there is no value."
        )
    with file_errors(stored.location), change.staged() as staging:
        change.publish(staging, _slabs(added, columns, firsts, staging.work))


def drop_fields(pack: PackOrPath, names: Sequence[str] | str) -> None:
    """Take fields out of a pack. Where one lies in a file with others, its bytes stay until the pack is merged."""
    selection = selection_to_change(pack, "drop_fields")
    dropped = [names] if isinstance(names, str) else list(names)
    if selection.chosen is not None or not dropped:
        raise UsageError("drop_fields takes a whole pack, and the names of one or more of its fields.")
    change = Change(as_it_is_now(selection.packs[0]), dropped=dropped)
    with file_errors(selection.packs[0].location), change.staged() as staging:
        change.publish(staging)


def _columns_of(values: Mapping[str, Any], count: int) -> dict[str, Any]:
    if not isinstance(values, Mapping) or not values:
        raise UsageError(f'Give a dict of one or more fields, such as {{"score": scores}}, not {values!r:.60}.')
    for name, column in values.items():
        if (length := length_of(column)) != count:
            has = "no list of values" if length is None else counted(length, "value")
            raise UsageError(
                f"{name!r} has {has}, and the pack has {counted(count, 'record')}. Give one for each, in their order."
            )
    return {name: _by_number(column) for name, column in values.items()}


def _by_number(column: Any) -> Any:
    """A column of pandas is indexed by its own labels, and one of Arrow gives values of its own types."""
    if hasattr(column, "to_pylist"):
        return column.to_pylist()
    return column.to_numpy() if hasattr(column, "to_numpy") else column


def _slabs(added: AddedValues, columns: Mapping[str, Any], numbers: NDArray, folder: str) -> Iterator[Records]:
    """`numbers` says where each record of the pack lies in the columns. Slabs grow to a few megabytes."""
    start, count = 0, _FIRST_SLAB
    while start < len(numbers):
        own = numbers[start : start + count]
        slab = {name: _taken(column, own) for name, column in columns.items()}
        records = added.records(slab, np.arange(start, start + len(own)), folder)
        start, count = start + len(own), min(4 * count, max(_SLAB_BYTES * len(own) // records.memory(), 1))
        yield records


def _taken(column: Any, numbers: NDArray) -> Any:
    is_array = isinstance(column, np.ndarray) or hasattr(column, "detach")
    return column[numbers] if is_array else [column[number] for number in numbers.tolist()]
