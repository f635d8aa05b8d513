"""Adding the columns of a table to a pack, whose records its rows name by their keys."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError, UsageError, file_errors
from packfmt.base.text import MIB, counted, quoted, some_of
from packfmt.building.fields import add_fields
from packfmt.fields import INT, Column, Schema
from packfmt.format.records import Records
from packfmt.reading.pack import Pack
from packfmt.reading.values import with_nulls
from packfmt.sources.command import Command
from packfmt.sources.options import Options
from packfmt.sources.probe import SourceProbe
from packfmt.sources.registry import open_source
from packfmt.sources.source import Workspace
from packfmt.sources.tables.source import TableSource
from packfmt.writing.changes import selection_to_change


class Added(NamedTuple):
    schema: Schema
    notes: list[str]


def add_table(path: str, table: str, *, key: str | None = None, may_replace: bool = False, **flags: Any) -> Added:
    """`key` is the table's column of keys. The pack has those in a field of the same name, or else in "key"."""
    pack, options = Pack(selection_to_change(path, "fields add")), Options.of(flags)
    source = _source(table, options)
    column = key or _key_column(source, pack, table)
    if column not in source.names:
        raise UsageError(f"{quoted(table)} has no column {column!r}. It has {some_of(list(source.names), 20)}.")
    name = source.names[column]
    field = name if name in pack.schema else "key"
    if field not in pack.schema:
        raise UsageError(f"{quoted(path)} has no keys. Name a column that both have, with --key, or use add_fields.")
    exact = _read_as_the_pack_is(options, source, pack, column, field)
    source = source if exact == options else _source(table, exact)
    schema = Schema(source.schema)
    if len(schema) == 1:
        raise UsageError(f"{quoted(table)} has only the keys. Give a table with a column for each new field.")
    records = Records.concat([piece.records for piece in source.read(range(source.count), Workspace("", 1, 64 * MIB))])
    values = {one: _loaded(schema, one, records.column(one)) for one in schema}
    rows = _rows_of(pack.column(field).tolist(), values.pop(name).tolist(), source)
    if "column_1" in values and values["column_1"].tolist() == list(range(source.count)) and len(values) > 1:
        del values["column_1"]  # the row numbers that pandas saves
    declared = {one: source.schema[one] for one in values}
    classes = source.classes if source.classes != pack.selection.classes else None
    add_fields(pack, {one: values[one][rows] for one in values}, schema=declared, replace=may_replace, classes=classes)
    ignored = [f"Ignored {count:,}: {what}" for what, count in source.report.ignored.items()]
    return Added(Schema(declared), [*source.report.notes, *ignored])


def _source(table: str, options: Options) -> TableSource:
    with file_errors(table):
        source = open_source(SourceProbe(Command(table, None, {}), options, [], None, False))
    if type(source) is not TableSource:
        raise UsageError(f"{quoted(table)} is no table of plain values. Give CSV, JSON or Parquet, or use add_fields.")
    return source


def _key_column(source: TableSource, pack: Pack, table: str) -> str:
    """Without a column called "key", it is the only one that has keys of the pack."""
    if "key" in source.names:
        return "key"
    keys = set(pack.column("key").tolist()) if pack.schema.get("key") is str else set()
    first = next(source.read(range(source.count), Workspace("", 1, MIB))).records
    texts = [column for column, name in source.names.items() if source.schema[name] is str]
    found = [column for column in texts if keys.intersection(first.column(source.names[column]).values)]
    if len(found) != 1:
        example = f", such as {min(keys)!r}" if keys else ", which is a field that both have"
        raise UsageError(
            f"Which column of {quoted(table)} has the keys of the records{example}? "
            f"It has {some_of(list(source.names), 20)}. Name one with --key."
        )
    return found[0]


def _read_as_the_pack_is(options: Options, source: TableSource, pack: Pack, column: str, field: str) -> Options:
    """A key such as 007 is a text, and labels are numbered by the pack's classes."""
    if pack.schema[field] is str and source.schema[source.names[column]] is not str:
        options = replace(options, types={**options.types, column: "str"})
    label = source.schema.get("label") if column != "label" else None
    if label in (str, int) and options.classes is not None:
        return replace(options, label="label")
    if label in (str, int) and pack.classes and pack.selection.schema.get("label") == INT:
        return replace(options, label="label", classes=pack.path)
    return replace(options, label="label") if label is str and not pack.classes else options


def _loaded(schema: Schema, name: str, column: Column) -> NDArray:
    values = column.values.copy()
    given = slice(None) if column.nulls is None else ~column.nulls
    values[given] = schema.value_fields[name].load(values[given])
    return values if column.nulls is None else with_nulls(values, column.nulls)


def _rows_of(wanted: list[Any], keys: list[Any], source: TableSource) -> NDArray:
    """For each record's key, its row."""
    row_of = {key: row for row, key in enumerate(keys)}
    known = set(wanted)
    if unknown := [row for row, key in enumerate(keys) if key not in known]:
        raise PackError(
            f"{source.place_of(unknown[0])}: no record has the key {keys[unknown[0]]!r}. The pack has keys such as "
            f"{some_of(wanted, 2)}. Correct or remove the {counted(len(unknown), 'row')} with an unknown key."
        )
    if len(row_of) < len(keys):
        repeated = next(key for key, count in Counter(keys).items() if count > 1)
        raise PackError(f"{source.place_of(row_of[repeated])}: {repeated!r} has had a row already. Keep one of them.")
    if missing := [key for key in wanted if key not in row_of]:
        raise PackError(
            f"The table has no row for {counted(len(missing), 'record')}: {some_of(missing)}. "
            "Add a row for each, with empty cells where there is no value."
        )
    return np.array([row_of[key] for key in wanted], np.int64)
