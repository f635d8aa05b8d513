"""Writing the index: the arrays of every shard's footer, joined, so that opening a pack reads one file."""

import os
from collections.abc import Iterator

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.format.damage import damaged_file
from packfmt.format.layout import DISPLAY_ARRAYS, SEEK_ARRAYS
from packfmt.format.manifest import Contents, Manifest
from packfmt.format.table import INDEX_MAGIC, header, write_table
from packfmt.reading.stored import read_footer
from packfmt.storage.durable import TEMPORARY, NewFile
from packfmt.storage.local import LocalStorage


def write_index(folder: str, contents: Contents) -> Manifest:
    footers = [read_footer(LocalStorage(folder), shard) for shard in contents.shards]

    def joined(name: str) -> Iterator[NDArray]:
        field, _, part = name.partition(".")
        first = 0
        for shard, footer in zip(contents.shards, footers, strict=True):
            if name == "position" and name not in footer:
                yield np.arange(first, first + shard.records, dtype="<i8")
            elif name.endswith(".null") and name not in footer:
                yield np.zeros(shard.records, np.uint8)
            elif part in DISPLAY_ARRAYS and name not in footer:
                yield np.zeros(shard.records, DISPLAY_ARRAYS[part])
            elif part in SEEK_ARRAYS and name not in footer:
                yield np.zeros(len(footer.array(f"{field}.size", "<u4", check=False)), SEEK_ARRAYS[part])
            else:
                try:
                    yield footer.array(name, np.uint8)
                except ValueError as error:
                    raise damaged_file(folder, shard.name, error) from error
            first += shard.records

    # Shards that are appended to may have arrays of a feature that this release does not know.
    names = sorted({name for footer in footers for name in footer.metadata["arrays"]} & contents.layout.array_names())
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
