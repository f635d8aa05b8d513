"""manifest.json: the list of a pack's files. Writing it is what publishes a pack."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from xxhash import xxh3_64_hexdigest

from packfmt.base.errors import PackError
from packfmt.base.limits import MAX_RECORDS, check_document_size, expect, expect_list, parse_json
from packfmt.base.text import quoted, some_of
from packfmt.fields import Field, Schema
from packfmt.fields.registry import field_to_json
from packfmt.format.layout import COLUMN_GROUPS, Layout, unknown_features
from packfmt.format.report import checked_report
from packfmt.format.table import VERSION

MANIFEST = "manifest.json"
SHARD_NAME = re.compile(r"shard-(\d{5,})-([0-9a-f]{16})\.bin")
INDEX_NAME = re.compile(r"index-([0-9a-f]{16})\.bin")

MANIFEST_START = b'{"packfmt":'
_FIRST_LINE = re.compile(rb'\{"packfmt": (\d{1,9}), "checksum": "([0-9a-f]{16})",\n')


@dataclass(frozen=True)
class Shard:
    number: int
    digest: str
    size: int
    records: int

    @property
    def name(self) -> str:
        return f"shard-{self.number:05d}-{self.digest}.bin"

    def to_json(self) -> dict[str, Any]:
        return {"digest": self.digest, "size": self.size, "records": self.records}


@dataclass(frozen=True)
class ColumnGroup:
    """Some fields of all the records, with shards and an index of their own."""

    contents: "Contents"
    index_digest: str
    fields: tuple[str, ...]
    """Those that the pack takes from it. It may also hold some that were dropped or replaced."""

    @property
    def unused(self) -> list[str]:
        return [name for name in self.contents.layout.schema if name not in self.fields]

    def to_json(self) -> dict[str, Any]:
        contents = replace(self.contents, classes=None, report={})  # the pack has its own
        return {"index": self.index_digest, "used": list(self.fields), **contents.to_json()}

    @classmethod
    def from_json(cls, entry: dict[str, Any], path: str) -> "ColumnGroup":
        if COLUMN_GROUPS in entry:
            raise ValueError("a column group has column groups")
        fields = tuple(expect_list(entry.get("used"), str, "a field's name"))
        return cls(Contents.from_json(entry, path), _digest(entry.get("index")), fields)


@dataclass(frozen=True)
class Contents:
    """What a pack or a column group holds. The index repeats it, so that a lost manifest can be made again."""

    layout: Layout
    shards: tuple[Shard, ...] = ()
    classes: tuple[str, ...] | None = None
    nullable: tuple[str, ...] = ()
    mixed_runs: int = 0
    """How many separately shuffled stretches the records form; 0 if any stretch is not shuffled."""
    compress: str = "none"
    report: dict[str, Any] = field(default_factory=dict)
    required_features: tuple[str, ...] = ()
    ignorable_features: tuple[str, ...] = ()
    groups: tuple[ColumnGroup, ...] = ()
    """In place of `shards`, once fields have been added, replaced or dropped. The first is the pack as it was built."""

    @property
    def records(self) -> int:
        return self.groups[0].contents.records if self.groups else sum(shard.records for shard in self.shards)

    @property
    def all_shards(self) -> list[Shard]:
        return [*self.shards, *(shard for group in self.groups for shard in group.contents.shards)]

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.all_shards)

    @property
    def is_an_added_group(self) -> bool:
        return COLUMN_GROUPS in self.required_features and not self.groups

    def with_groups(self, schema: Schema, groups: Sequence[ColumnGroup]) -> "Contents":
        """The same pack with these fields, which these groups hold."""
        columns = {name for group in groups for name in group.contents.layout.columns if name in group.fields}
        nullable = {name for group in groups for name in group.contents.nullable if name in group.fields}
        required = {feature for group in groups for feature in group.contents.required_features}
        ignorable = {feature for group in groups for feature in group.contents.ignorable_features}
        return replace(
            self,
            layout=Layout(schema, tuple(name for name in schema if name in columns)),
            shards=(),
            nullable=tuple(name for name in schema if name in nullable),
            mixed_runs=groups[0].contents.mixed_runs,
            required_features=tuple(sorted({*required, COLUMN_GROUPS})),
            ignorable_features=tuple(sorted(ignorable)),
            groups=tuple(groups),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "required_features": list(self.required_features),
            "ignorable_features": list(self.ignorable_features),
            "records": self.records,
            "fields": self.layout.to_json(),
            "classes": None if self.classes is None else list(self.classes),
            "nullable": list(self.nullable),
            "mixed_runs": self.mixed_runs,
            "compress": self.compress,
            "shards": [shard.to_json() for shard in self.shards],
            "report": self.report,
            **({COLUMN_GROUPS: [group.to_json() for group in self.groups]} if self.groups else {}),
        }

    @classmethod
    def from_json(cls, document: dict[str, Any], path: str) -> "Contents":
        """Raises ValueError for a description that is not valid."""
        required = tuple(expect_list(document.get("required_features"), str, "a feature"))
        if lacking := unknown_features(required):
            raise PackError(f"{quoted(path)} needs {some_of(lacking)}, which this packfmt lacks. Upgrade packfmt.")
        shards = []
        for number, entry in enumerate(expect_list(document.get("shards"), dict, "a shard")):
            size = expect(entry.get("size"), int, "a shard's size")
            records = expect(entry.get("records"), int, "a shard's count")
            shards.append(Shard(number, _digest(entry.get("digest")), size, records))
        classes = document.get("classes")
        has_groups = COLUMN_GROUPS in required
        groups = expect_list(document.get(COLUMN_GROUPS, []), dict, "a column group") if has_groups else []
        contents = cls(
            layout=Layout.from_json(document.get("fields"), is_part=has_groups and not groups),
            shards=tuple(shards),
            classes=None if classes is None else tuple(expect_list(classes, str, "a class")),
            nullable=tuple(expect_list(document.get("nullable"), str, "a nullable field")),
            mixed_runs=expect(document.get("mixed_runs"), int, "mixed_runs"),
            compress=expect(document.get("compress"), str, "compress"),
            report=checked_report(document.get("report")),
            required_features=required,
            ignorable_features=tuple(expect_list(document.get("ignorable_features", []), str, "a feature")),
            groups=tuple(ColumnGroup.from_json(entry, path) for entry in groups),
        )
        if contents.records != document.get("records") or contents.records > MAX_RECORDS or contents.size >= 1 << 62:
            raise ValueError("its count of records is wrong or past the limit")
        if groups:
            contents._check_groups()
        return contents

    def _check_groups(self) -> None:
        schema = self.layout.schema
        if sorted(name for group in self.groups for name in group.fields) != sorted(schema):
            raise ValueError("its column groups do not hold each field once")
        for group in self.groups:
            stored = group.contents.layout.schema
            if any(name not in stored or _stored_as(stored[name]) != _stored_as(schema[name]) for name in group.fields):
                raise ValueError("a column group has another type for a field")
            if group.contents.records != self.records:
                raise ValueError("its column groups differ in their records")
        expected = self.with_groups(schema, self.groups)
        if (self.shards, self.layout, self.nullable) != ((), expected.layout, expected.nullable):
            raise ValueError("it contradicts its column groups")


@dataclass(frozen=True)
class Manifest:
    contents: Contents
    index_digest: str
    """Depends on every byte of the pack, so it also serves as the pack's identity."""

    @property
    def index_name(self) -> str:
        return index_name(self.index_digest)

    @property
    def groups(self) -> tuple[ColumnGroup, ...]:
        """A pack whose fields were never changed is its own only column group."""
        contents = self.contents
        return contents.groups or (ColumnGroup(contents, self.index_digest, tuple(contents.layout.schema)),)

    @property
    def index_digests(self) -> list[str]:
        return list(dict.fromkeys([*(group.index_digest for group in self.groups), self.index_digest]))

    @property
    def files(self) -> set[str]:
        """The shards and the indexes that it lists."""
        return {*map(index_name, self.index_digests), *(shard.name for shard in self.contents.all_shards)}

    @classmethod
    def from_bytes(cls, text: bytes, location: str) -> "Manifest":
        """Raises ValueError for damage."""
        first = _FIRST_LINE.match(text)
        if not first or xxh3_64_hexdigest(text[first.end() :], seed=int(first[1])).encode() != first[2]:
            raise ValueError("it fails its checksum, so it was edited or damaged")
        if int(first[1]) != VERSION:
            raise PackError(f"{quoted(location)} has format version {int(first[1])}, which is newer. Upgrade packfmt.")
        document = parse_json(text)
        return cls(Contents.from_json(document, location), _digest(document.get("index")))

    def to_bytes(self) -> bytes:
        rest = json.dumps({"index": self.index_digest, **self.contents.to_json()}, indent=1)[2:].encode() + b"\n"
        check_document_size(len(rest) + 64)
        return f'{{"packfmt": {VERSION}, "checksum": "{xxh3_64_hexdigest(rest, seed=VERSION)}",\n'.encode() + rest


def _stored_as(field: Field) -> dict[str, Any]:
    """Boxes lose a companion that is dropped, and their bytes stay."""
    return field_to_json(field) | {"companions": None}


def _digest(value: Any) -> str:
    if not re.fullmatch("[0-9a-f]{16}", expect(value, str, "a digest")):
        raise ValueError("a digest is not 16 hexadecimal digits")
    return str(value)


def index_name(digest: str) -> str:
    return f"index-{digest}.bin"


def is_pack_file(name: str) -> bool:
    """Whether a file is a shard or an index, of whichever manifest."""
    return bool(SHARD_NAME.fullmatch(name) or INDEX_NAME.fullmatch(name))


def common_classes(packs: Sequence[tuple[str, Contents]]) -> tuple[str, ...] | None:
    """The classes of packs that are to be joined. Refuses packs whose fields or class numbers disagree."""
    first_name, first = max(packs, key=lambda pack: len(pack[1].classes or ()))
    for name, contents in packs:
        if contents.layout.schema != first.layout.schema:
            has_same_videos = contents.layout.videos == first.layout.videos
            differ_in_codec = has_same_videos and contents.layout.with_key_frames != first.layout.with_key_frames
            raise PackError(
                f"{quoted(name)} has the fields {contents.layout.schema}, but {quoted(first_name)} "
                f"has {first.layout.schema}. Build them with the same options, or add or drop fields."
                + (" `packfmt merge --codec` joins videos of two codecs." if differ_in_codec else "")
            )
        ours, theirs = contents.classes or (), first.classes or ()
        if ours != theirs[: len(ours)] or bool(ours) != bool(theirs):
            number = next((n for n, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), 0)
            raise PackError(
                f"The classes are numbered differently: {number} is {theirs[number]!r} in {quoted(first_name)} but "
                f"{repr(ours[number]) if ours else 'unnamed'} in {quoted(name)}. "
                "Build one with `--classes` naming the other, or both with one class list."
            )
    return first.classes
