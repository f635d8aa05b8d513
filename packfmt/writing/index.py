"""The index: the arrays of every shard's footer, joined, so that opening a pack reads one file."""

import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.format.limits import expect
from packfmt.format.manifest import Contents, Manifest, Shard, damaged_file
from packfmt.format.table import INDEX_MAGIC, SHARD_MAGIC, Table, header, write_table
from packfmt.storage.durable import TEMPORARY, NewFile
from packfmt.storage.mapping import map_path


def read_footer(folder: str, shard: Shard, *, editable: bool = False) -> Table:
    """Map a shard, and check that it is the one that the manifest lists."""
    try:
        footer = Table(map_path(os.path.join(folder, shard.name), editable=editable), SHARD_MAGIC)
        if (footer.digest, len(footer.data)) != (shard.digest, shard.size):
            raise ValueError("it is not the shard that the manifest lists")
    except FileNotFoundError:
        raise damaged_file(folder, shard.name, "it is missing") from None
    except ValueError as error:
        raise damaged_file(folder, shard.name, error) from error
    return footer


def footer_contents(footer: Table, path: str) -> tuple[Contents, int]:
    """A shard as a pack of its own, and the number of its first record. Raises ValueError for damage."""
    records = expect(footer.facts.get("records"), int, "the count of records")
    shard = Shard(expect(footer.facts.get("number"), int, "the number"), footer.digest, len(footer.data), records)
    contents = Contents.from_json({**footer.facts, "shards": [shard.to_json()], "mixed_runs": 0, "report": {}}, path)
    return replace(contents, shards=(shard,)), expect(footer.facts.get("first_record"), int, "the first record")


def write_index(folder: str, contents: Contents) -> Manifest:
    footers = [read_footer(folder, shard) for shard in contents.shards]

    def joined(name: str) -> Iterator[NDArray]:
        first = 0
        for shard, footer in zip(contents.shards, footers, strict=True):
            if name == "position" and name not in footer:
                yield np.arange(first, first + shard.records, dtype="<i8")
            elif name.endswith(".null") and name not in footer:
                yield np.zeros(shard.records, np.uint8)
            else:
                try:
                    yield footer.array(name, np.uint8)
                except ValueError as error:
                    raise damaged_file(folder, shard.name, error) from error
            first += shard.records

    names = sorted({name for footer in footers for name in footer.facts["arrays"]})
    file = NewFile(os.path.join(folder, "index" + TEMPORARY))
    try:
        file.write(header(INDEX_MAGIC))
        digest = write_table(file, INDEX_MAGIC, ((name, joined(name)) for name in names), contents.to_json())
        manifest = Manifest(contents, digest)
        # A running reader holds its lock on the file itself, so an equal index must not be replaced.
        file.seal(os.path.join(folder, manifest.index_name), keep_equal=True)
    finally:
        file.discard()
    return manifest
