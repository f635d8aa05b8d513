"""The stored packs behind a job's argument, which may be open or a path."""

import os
from typing import Any

from packfmt.base.errors import UsageError
from packfmt.base.text import quoted
from packfmt.reading.manifests import StorageOptions
from packfmt.reading.pack import Pack, open_pack
from packfmt.reading.stored import StoredPack

PackOrPath = Pack | str | os.PathLike[str]


def packs_behind(dataset: Any) -> list[StoredPack]:
    """Those of a Pack, or of a dataset that wraps one, as packfmt's own do and torch's Subset or ConcatDataset."""
    if isinstance(dataset, Pack):
        return list(dataset.selection.packs)
    attributes = getattr(dataset, "__dict__", {})
    several = attributes.get("datasets", ())
    wrapped = [attributes[name] for name in ("pack", "dataset") if name in attributes]
    if isinstance(several, dict | list | tuple):
        wrapped += several.values() if isinstance(several, dict) else several
    return [stored for one in wrapped for stored in packs_behind(one)]


def one_whole_pack(job: str, pack: PackOrPath, options: StorageOptions) -> StoredPack:
    selection = open_pack(pack, storage_options=options).selection
    if selection.chosen is not None:
        raise UsageError(
            f"{job} takes a whole pack, and this is a subset of {quoted(selection.packs[0].location)} or repeats it. "
            "Give its `path` for all of the records, or save these records as a pack with `merge`."
        )
    if len(selection.packs) > 1:
        raise UsageError(f"{job} takes one pack, and this is a concatenation. Give each, or join them with `merge`.")
    return selection.packs[0]
