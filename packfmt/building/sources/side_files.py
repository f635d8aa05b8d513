"""WebDataset's convention: the files of an archive that share a name are the fields of one record."""

import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from packfmt.building.sources.items import Item
from packfmt.building.sources.source import field_names_for
from packfmt.building.sources.tree import IMAGE, VIDEO, Entry, Tree
from packfmt.format.report import Tally
from packfmt.format.schema import Array, Field, Image, Json, Mask, Schema

Groups = dict[tuple[int, str], dict[str, Entry]]

_TYPES: dict[str, Field] = {
    **dict.fromkeys(("cls", "cls2", "class", "count", "index", "inx", "id"), int),
    **dict.fromkeys(("txt", "text", "transcript", "caption"), str),
    **dict.fromkeys(("json", "jsn"), Json()),
}


def grouped_items(tree: Tree, entries: Sequence[Entry], kind: str, tally: Tally) -> tuple[list[Item], Schema] | None:
    """Items with their side files, and the fields that those make; None if the archive has no such files."""
    wanted = VIDEO if kind == "videos" else IMAGE
    # WebDataset cuts names at the first dot, which breaks on names that hold dots. Take the cut that fits.
    groups = min((_groups(entries, cut) for cut in (str.rpartition, str.partition)), key=lambda g: _misfit(g, wanted))
    samples = {key: files for key, files in groups.items() if any(e.kind == wanted for e in files.values())}
    if not samples or 2 * sum(_has_side_file(files, wanted) for files in samples.values()) < len(samples):
        return None
    counts = Counter(suffix for files in samples.values() for suffix in files)
    items: list[Item] = []
    examples: dict[str, Entry] = {}
    for key in sorted(samples):
        files = dict(samples[key])
        main = min(
            (s for s, e in files.items() if e.kind == wanted), key=lambda s: (_is_mask(s), "." in s, -counts[s], s)
        )
        entry = files.pop(main)
        items.append(Item(entry.name, [entry], beside=files))
        examples = files | examples
    suffixes = sorted(examples)
    label = next((suffix for suffix in ("cls", "class") if suffix in examples), None)
    names = field_names_for([s for s in suffixes if s != label], ("image", "video", "key", "label"), tally)
    names |= {label: "label"} if label else {}
    for item in items:
        item.beside = {names[suffix]: entry for suffix, entry in item.beside.items()}
    tally.ignored[f"side files without a {wanted}".replace("a i", "an i")] += len(entries) - sum(
        map(len, samples.values())
    )
    return items, {names[suffix]: _field(tree, suffix, examples[suffix]) for suffix in suffixes}


def side_value(field: Field, data: bytes) -> Any:
    """A side file's value. Raises ValueError."""
    if isinstance(field, Array):
        return np.load(io.BytesIO(data), allow_pickle=False)
    if isinstance(field, Json):
        return json.loads(data)
    return data if field is bytes else int(data.decode("utf-8-sig")) if field is int else data.decode("utf-8-sig")


def _groups(entries: Sequence[Entry], cut: Callable[[str, str], tuple[str, str, str]]) -> Groups:
    groups: Groups = defaultdict(dict)
    for entry in entries:
        folder, slash, name = entry.name.rpartition("/")
        stem, dot, suffix = cut(name, ".")
        groups[entry.where[0], folder + slash + (stem if dot else name)][suffix.lower() if dot else "data"] = entry
    return groups


def _has_side_file(files: dict[str, Entry], wanted: str) -> bool:
    return len(files) > 1 and any(entry.kind != wanted or _is_mask(suffix) for suffix, entry in files.items())


def _misfit(groups: Groups, wanted: str) -> int:
    suffixes = {suffix for files in groups.values() for suffix in files}
    return len(suffixes) + sum(not _has_side_file(files, wanted) for files in groups.values())


def _is_mask(suffix: str) -> bool:
    return bool(re.search("mask|seg", suffix))


def _field(tree: Tree, suffix: str, example: Entry) -> Field:
    if example.kind == IMAGE:
        return Mask() if _is_mask(suffix) else Image()
    ending = suffix.rpartition(".")[2]
    if ending != "npy":
        return _TYPES.get(ending, bytes)
    try:
        (opener,) = tree.stage([example], None)
        with opener() as file:
            array = np.load(io.BytesIO(file.read()), allow_pickle=False)
        return Array(array.dtype, (None,) * array.ndim)
    except (ValueError, EOFError):
        return bytes
    finally:
        tree.close()
