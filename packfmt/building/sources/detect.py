"""Telling what a source is."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted
from packfmt.building.options import Options, Path
from packfmt.building.sources.archive import ARCHIVE_NAME, Archives
from packfmt.building.sources.arrays import ArraySource, npz_members
from packfmt.building.sources.containers import is_archive
from packfmt.building.sources.folder import Folder
from packfmt.building.sources.json_table import JsonReader
from packfmt.building.sources.media_listing import media_source
from packfmt.building.sources.source import Source
from packfmt.building.sources.tables import TableReader, TableSource
from packfmt.building.sources.text import TextFile
from packfmt.building.sources.tree import HEAD_BYTES, OTHER, Tree, glob_matcher, kind_by_content, kind_by_name
from packfmt.format.schema import Schema
from packfmt.reading.array_files import NPY_MAGIC
from packfmt.reading.manifests import is_pack
from packfmt.storage.files import open_regular
from packfmt.storage.paths import local_path

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")


def open_source(src: Path, options: Options, excluded: Sequence[str], base: Schema) -> Source:
    """`excluded` are folders that the build itself writes. `base` has the fields of a pack that is appended to."""
    local_path(src)
    path = os.fspath(src)
    kind = _kind_of_file(path, options) if os.path.isfile(path) else None
    if kind:
        options.check_against(kind)
        return (
            ArraySource(path, options)
            if kind == "array"
            else TableSource(path, _table_reader(path, options, base), options)
        )
    if options.kind in ("table", "array") and os.path.isdir(path):
        raise UsageError(
            f"{quoted(path)} is a folder, and --kind {options.kind} takes one file. Add further files with --append."
        )
    masks = None if options.masks is None else open_tree(os.fspath(options.masks), excluded)
    tree = open_tree(path, [*excluded, *([masks.name] if masks else [])])
    if not tree.is_archive and not any(entry.kind != OTHER for entry in tree.entries):
        shards = sorted(entry.name for entry in tree.entries if ARCHIVE_NAME.fullmatch(entry.name))
        if options.pattern and (chosen := list(filter(glob_matcher(options.pattern), shards))):
            shards, options = chosen, replace(options, pattern=None)
        tree = Archives(path, [os.path.join(path, name) for name in shards]) if shards else tree
    return media_source(tree, masks, options)


def open_tree(path: str, excluded: Sequence[str] = ()) -> Tree:
    """A folder, an archive, a folder inside an archive, or archives named with * or {0..9}."""
    if os.path.isdir(path):
        if is_pack(path):
            raise PackError(f"{quoted(path)} is a pack already. To mix it or change its shards, use `packfmt merge`.")
        return Folder(path, excluded)
    outer = path
    while outer and not os.path.lexists(outer) and outer != os.path.dirname(outer):
        outer = os.path.dirname(outer)
    if os.path.isfile(outer):
        return Archives(
            path, [outer], os.path.relpath(path, outer).replace(os.sep, "/").removeprefix(".") if path != outer else ""
        )
    if found := _RANGE.search(path):
        numbers = range(int(found[1]), int(found[2]) + 1)
        return Archives(path, [f"{path[: found.start()]}{n:0{len(found[1])}d}{path[found.end() :]}" for n in numbers])
    if shards := sorted(filter(os.path.isfile, glob.glob(path))):
        return Archives(path, shards)
    if os.path.exists(path):
        raise PackError(
            f"{quoted(path)} is a pipe or a device, and a source is read more than once. Save it to a file first."
        )
    raise PackError(f"{quoted(path)} does not exist. Check the path.")


def _kind_of_file(path: str, options: Options) -> str | None:
    """ "array" or "table"; None for an archive."""
    with open(open_regular(path), "rb") as file:
        head = file.read(HEAD_BYTES)
    if options.kind in ("table", "array"):
        return options.kind
    if options.shape is None and (kind_by_name(path) or kind_by_content(head)) != OTHER:
        raise PackError(
            f"{quoted(path)} is a single picture or video. Give its folder, with --pattern to choose files."
        )
    if (
        head.startswith(NPY_MAGIC)
        or options.shape is not None
        or path.lower().endswith((".bin", ".npz"))
        or npz_members(path)
    ):
        kind = "array"
    elif path.lower().endswith((".xlsx", ".xls", ".ods")):
        raise PackError(f"{quoted(path)} is a spreadsheet. Save it as CSV.")
    elif is_archive(path) or ARCHIVE_NAME.fullmatch(path):
        return None
    else:
        kind = "table"
    if options.kind:
        raise UsageError(
            f"--kind {options.kind} needs a folder or an archive, and {quoted(path)} is neither. "
            "A label list goes after --labels."
        )
    return kind


def _table_reader(path: str, options: Options, base: Schema) -> TableReader:
    with open(path, "rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    text = TextFile(path)
    if not is_parquet and not text.is_json:
        from packfmt.building.sources.csv_table import CsvReader

        known = {name: kind.__name__ for name, kind in base.items() if isinstance(kind, type) and kind is not bytes}
        if options.label or options.classes is not None:  # stored as numbers, whatever the file has
            known.pop("label", None)
        return CsvReader(text, options, known)
    if options.columns or options.types or options.decimal:
        raise UsageError(f"{quoted(path)} names and types its own columns. Leave out --columns, --types and --decimal.")
    if not is_parquet:
        return JsonReader(text)
    from packfmt.building.sources.parquet_table import ParquetReader

    return ParquetReader(path)
