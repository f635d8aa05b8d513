"""Appending to a pack whose fields lie in several column groups."""

from contextlib import closing
from dataclasses import replace

from packfmt.base.errors import PackError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.fields import Schema
from packfmt.format.manifest import ColumnGroup, Contents, Manifest
from packfmt.reading.copying import read_for_copy, stretches
from packfmt.reading.stored import StoredPack
from packfmt.writing.shards import ShardWriter, write_index

_STRETCH_BYTES = 32 * MIB


def check_appendable(base: StoredPack, schema: Schema) -> None:
    name = quoted(base.location)
    if lacking := [field for group in base.contents.groups[1:] for field in group.fields if field not in schema]:
        raise PackError(
            f"The new data lacks {some_of(lacking)}, which {name} gained after its build. Build the new data as a pack "
            "of its own, add the same fields to that, and `packfmt merge` the two."
        )
    for group in base.contents.groups:
        if media := [field for field in group.unused if field in group.contents.layout.in_extents]:
            raise PackError(
                f"{name} still holds the old values of {some_of(media)}, which new records cannot have. "
                f"Remove them first, with `packfmt merge {name} {name} --overwrite`."
            )


def append_to_groups(folder: str, pack: Contents, new: StoredPack, shard_size: int) -> Manifest:
    """Write the shards and the indexes of the longer pack, which takes its report and its runs from `new`."""
    pack = replace(pack, report=new.contents.report)
    first = replace(
        pack.groups[0].contents, classes=pack.classes, report=pack.report, mixed_runs=new.contents.mixed_runs
    )
    groups = [replace(pack.groups[0], contents=first), *pack.groups[1:]]
    longer = [_appended(folder, group, new, shard_size) for group in groups]
    return write_index(folder, pack.with_groups(pack.layout.schema, longer))


def _appended(folder: str, group: ColumnGroup, new: StoredPack, shard_size: int) -> ColumnGroup:
    """A field that is no longer used gets nulls."""
    contents = group.contents
    with closing(ShardWriter(folder, contents, shard_size)) as writer:
        for numbers in stretches(new.groups, _STRETCH_BYTES):
            records = read_for_copy(new, numbers, group.fields).raise_damage()
            for name in group.unused:
                records.columns[name] = contents.layout.schema.value_fields[name].column_of([None] * len(numbers))
            if contents.is_an_added_group:
                records.positions = contents.records + numbers
            writer.add(records)
        manifest = write_index(folder, writer.finish())
    return ColumnGroup(manifest.contents, manifest.index_digest, group.fields)
