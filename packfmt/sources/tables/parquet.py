"""Reading Parquet, and what Hugging Face says of its columns. Importing this needs the `tables` extra."""

import json
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Any

from packfmt.base.arrays import objects
from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.fields import Array, Boxes, Column, Declared, Image, ImageList, Json, Mask, OptionalImage, Video
from packfmt.fields.array import ARRAY_DTYPES
from packfmt.format.records import Records
from packfmt.sources.files.kinds import HEAD_BYTES, IMAGE, VIDEO, kind_by_content
from packfmt.sources.inference.boxes import BOX_COLUMN, find_boxes
from packfmt.sources.inference.files import FILES_TRIED, field_for_files, names_a_map
from packfmt.sources.probe import SourceProbe
from packfmt.sources.tables.arrow import (
    as_json,
    column_of,
    field_of,
    flattened,
    holds_bytes,
    members_of_list,
    opened,
    plain,
)
from packfmt.sources.tables.source import TableReader

_ROWS_TRIED = 200


class ParquetReader(TableReader):
    """Times and decimals become text."""

    def __init__(self, paths: Sequence[str], other_splits: Sequence[str], probe: SourceProbe) -> None:
        super().__init__()
        self._paths, self._other_splits, self._probe = paths, other_splits, probe
        self._with_nulls: set[str] = set()
        self._lists_of_files: set[str] = set()
        counts, schemas = [], []
        for path in paths:
            with opened(path) as file:
                counts.append(file.metadata.num_rows)
                schemas.append(file.schema_arrow)
                self._with_nulls |= _columns_with_nulls(file.metadata)
            if not schemas[-1].equals(schemas[0]) or _features(schemas[-1]) != _features(schemas[0]):
                raise PackError(f"{quoted(path)} has other columns or classes than {quoted(paths[0])}. Pack it apart.")
        self.count, self._top_names = sum(counts), schemas[0].names
        self.file_offsets = [0, *accumulate(counts[:-1])]
        self.schema = {}
        if not self.count:
            return
        _, first = next(self._tables(0, None))
        if len(set(first.column_names)) < first.num_columns:
            raise PackError(f"{quoted(paths[0])} has two columns of one name. Rename one.")
        features = _features(schemas[0])
        self._find_fields(first, features)
        class_names = {name: _class_names(features.get(name, {})) for name in self.schema}
        self.class_names = {name: names for name, names in class_names.items() if names}
        if probe.options.kind != "table":
            self._find_media(first, features)
        typed = {
            *map(_without_member, self.media),
            *(name for name, one in self.schema.items() if isinstance(one, Boxes)),
        }
        if unused := [name for name, kind in probe.options.types.items() if name not in typed and kind != "bytes"]:
            raise UsageError(
                f"In Parquet, --types is for columns of files or of boxes, unlike {some_of(unused)}. Correct it."
            )
        self.notes = [
            f"The bytes inside the column {name!r} are stored as hexadecimal text."
            for name, field in self.schema.items()
            if isinstance(field, Json) and holds_bytes(first[name].type)
        ]

    def read(self, memory: int, start: int = 0, names: Sequence[str] | None = None) -> Iterator[tuple[int, Records]]:
        for first, table in self._tables(start, names):
            yield (
                first,
                Records(len(table), {name: self._column(name, plain(table[name])) for name in names or self.schema}),
            )

    def labels_of_other_splits(self, column: str) -> list[Any]:
        labels: list[Any] = []
        for path in self._other_splits:
            with opened(path) as file:
                for table in map(flattened, file.iter_batches(columns=[self._top_name(column)], use_threads=False)):
                    labels += table[column].to_pylist() if column in table.column_names else []
        return labels

    def _top_name(self, column: str) -> str:
        return column if column in self._top_names else column.partition(".")[0]

    def _column(self, name: str, array: Any) -> Column:
        field = self.schema[name]
        if name in self._lists_of_files:
            files = ([(one or {}).get("bytes") or b"" for one in row or ()] for row in array.to_pylist())
            return Column(objects(files, len(array)))
        if isinstance(field, Json):
            return field.column_of(list(map(field.validate, as_json(array))))
        try:
            return column_of(field, array)
        except ValueError as error:
            raise PackError(
                f"{quoted(self._paths[0])}: the column {name!r} is {field}, and {error}. Correct it."
            ) from error

    def _find_fields(self, first: Any, features: dict[str, Any]) -> None:
        self.schema = {name: field_of(plain(first[name])) for name in first.column_names}
        lists = [name for name, field in self.schema.items() if isinstance(field, Array) and field.shape]
        if lists:
            for _, table in islice(self._tables(0, lists), 16 if self._probe.is_dry_run else None):
                self.schema |= {name: Json() for name in lists if isinstance(field_of(plain(table[name])), Json)}
        for name, feature in features.items():
            if name in self.schema and "shape" in feature and feature.get("dtype") in ARRAY_DTYPES:
                self.schema[name] = Array(feature["dtype"], feature["shape"])  # Array2D to Array5D

    def _find_media(self, first: Any, features: dict[str, Any]) -> None:
        """Hugging Face keeps each file as a struct of its bytes and its path. The primary image is called "image"."""
        kinds = {column: self._kind_of(column, first, features) for column in self.schema}
        kinds = {column: kind for column, kind in kinds.items() if kind[0] in (IMAGE, VIDEO, "mask", "frames", "list")}
        names = {column: _without_member(column) for column in kinds}
        single = [column for column, (kind, _) in kinds.items() if kind in (IMAGE, VIDEO, "frames")]
        primary = min(single, key=lambda one: (names[one] not in (IMAGE, VIDEO), names_a_map(names[one])), default=None)
        media: dict[str, Declared] = {}
        for column, (kind, examples) in kinds.items():
            is_declared = column == primary or names[column] in self._probe.options.types
            if kind == "list":
                media[column] = ImageList()
            else:
                media[column] = field_for_files(self._probe, names[column], kind, examples, is_declared=is_declared)
            if media[column] == Image() and column in self._with_nulls and not is_declared:
                media[column] = OptionalImage()
            if members_of_list(first[column].type):
                self._lists_of_files.add(column)
                self.schema[column] = bytes
        if primary:
            usual, path = VIDEO if isinstance(media[primary], Video) else IMAGE, f"{names[primary]}.path"
            if sum(not isinstance(one, Mask) for one in media.values()) == 1 and usual not in self.schema:
                names[primary] = usual
            if "key" not in self.schema and path in self.schema and not first[path].null_count:
                names[path] = "key"
            self.schema = {primary: bytes} | self.schema
        self.media, self.field_names = media, names
        if primary and kinds[primary][0] == IMAGE:
            self._find_boxes(primary)

    def _kind_of(self, column: str, first: Any, features: dict[str, Any]) -> tuple[str, list[bytes]]:
        """As --types names it, or "list" for several images. Also gives some files of the column."""
        name, is_list = _without_member(column), members_of_list(first[column].type).keys() == {"bytes", "path"}
        if not is_list and self.schema[column] is not bytes:
            return "", []
        cells = first[column].to_pylist()
        files = [(one or {}).get("bytes") for row in cells for one in row or ()] if is_list else cells
        examples, feature = list(islice(filter(None, files), FILES_TRIED)) or [b""], features.get(name, {})
        found = str(feature.get("feature", feature).get("_type", "")).lower() or kind_by_content(
            examples[0][:HEAD_BYTES]
        )
        declared = self._probe.options.types.get(name)
        if is_list:
            return "frames" if declared == "frames" else "list" if found == IMAGE else "", examples
        return declared or (found if f"{name}.path" in self.schema else ""), examples

    def _find_boxes(self, primary: str) -> None:
        lists = [
            name for name, field in self.schema.items() if isinstance(field, Json) or getattr(field, "shape", None)
        ]
        if not any(BOX_COLUMN.fullmatch(name) or name in self._probe.options.types for name in lists):
            return
        columns: dict[str, list[Any]] = {name: [] for name in (primary, *lists)}
        for _, table in self._tables(0, list(columns)):
            for name, rows in columns.items():
                rows += plain(table[name])[: _ROWS_TRIED - len(rows)].to_pylist()
            if len(columns[primary]) == _ROWS_TRIED:
                break
        images = columns.pop(primary)
        self.schema |= find_boxes(self._probe, columns, images)

    def _tables(self, start: int, names: Sequence[str] | None) -> Iterator[tuple[int, Any]]:
        """From the row group that holds the row `start` on."""
        wanted = names and list(dict.fromkeys(map(self._top_name, names)))
        for path, first in zip(self._paths, self.file_offsets, strict=True):
            with opened(path) as file:
                groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
                row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=1)
                has_files = not names or not self.media.keys().isdisjoint(names)
                step = min(max(4 * MIB // max(row_bytes, 1), 1), 16384) if has_files else 16384
                for number, group in enumerate(groups):
                    if first + group.num_rows <= start:
                        first += group.num_rows
                        continue
                    for batch in file.iter_batches(step, [number], wanted, use_threads=False):
                        yield first, flattened(batch)
                        first += len(batch)


def _without_member(column: str) -> str:
    return column.removesuffix(".bytes")


def _columns_with_nulls(metadata: Any) -> set[str]:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    return {chunk.path_in_schema for chunk in chunks if chunk.statistics and chunk.statistics.null_count}


def _features(schema: Any) -> dict[str, Any]:
    """What Hugging Face says of each column, under the names that `flattened` gives them."""
    try:
        return dict(_members("", json.loads(schema.metadata[b"huggingface"])["info"]["features"]))
    except (TypeError, KeyError, IndexError, ValueError, AttributeError):
        return {}


def _members(start: str, struct: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, given in struct.items():
        feature = given if isinstance(given, dict) else {"feature": given[0]}
        inner = feature.get("feature", feature)
        yield start + name, feature
        if isinstance(inner, dict) and not isinstance(inner.get("_type"), str):
            yield from _members(f"{start}{name}.", inner)


def _class_names(feature: dict[str, Any]) -> tuple[str, ...]:
    """Of a ClassLabel, or a list of those."""
    inner = feature.get("feature", feature)
    is_label = isinstance(inner, dict) and inner.get("_type") == "ClassLabel"
    return tuple(map(str, inner.get("names") or ())) if is_label else ()
