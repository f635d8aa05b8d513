"""Folders of numbered frames."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from packfmt.base.errors import BadMediaError
from packfmt.base.text import counted, some_of
from packfmt.codecs.image.decode import opened, rgb_of
from packfmt.format.report import Report
from packfmt.sources.files.kinds import without_suffix
from packfmt.sources.files.tree import Entry, Tree
from packfmt.sources.media.items import Item, Listing

_DIGITS = re.compile(r"([0-9]+)")
_NUMBERED_PART = re.compile(r"(.*[^/])\.[0-9]+\.\w+", re.S)
_SHORTEST_BURST = 4
_ALIKE_GREY_LEVELS = 16


def _by_folder(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    folders: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        folders[entry.name.rpartition("/")[0]].append(entry)
    return folders


def burst_items(entries: Sequence[Entry], listing: Listing, *, by_key: bool, chosen_by_pattern: bool) -> list[Item]:
    """With `by_key`, a folder may hold several videos, as in a.0.jpg, a.1.jpg and b.0.jpg."""
    videos = _by_folder(entries)
    parts = [_NUMBERED_PART.fullmatch(entry.name) for entry in entries] if by_key else []
    if parts and all(parts):
        keyed: dict[str, list[Entry]] = defaultdict(list)
        for part, entry in zip(filter(None, parts), entries, strict=True):
            keyed[part[1]].append(entry)
        has_side_files = any(without_suffix(entry.name) in keyed for entry in listing.unused)
        if len(entries) > len(keyed) and (len(keyed) > len(videos) or has_side_files):
            videos = keyed
            listing.understood["record"] = "the numbered images that share a name"
    return [burst_of(key or ".", frames, chosen_by_pattern) for key, frames in videos.items()]


def burst_of(key: str, frames: list[Entry], chosen_by_pattern: bool) -> Item:
    parts = [_DIGITS.split(without_suffix(entry.name.rpartition("/")[2])) for entry in frames]
    series = sorted({"*".join(part[::2]) for part in parts})
    if len(series) > 1:
        problem = f"it mixes the series {some_of(series)}; choose one, as with --pattern '{series[0]}.*'"
        return Item(key, frames, problem=problem)
    ordered = sorted(zip(([int(d) for d in part[1::2]] for part in parts), frames, strict=True))
    frames = [entry for _, entry in ordered]
    fields = list(zip(*(digits for digits, _ in ordered), strict=True))
    varying = [values for values in fields if len(set(values)) > 1] or fields[-1:]
    # With several numbers in a name, the frame's is one that rises all the way.
    rising = [values for values in varying if len(varying) == 1 or all(a < b for a, b in pairwise(values))]
    best = min(rising, key=lambda values: values[-1] - values[0], default=None)
    if best and max(best) < 2**63:
        return Item(key, frames, best)
    if varying and len(set(varying[-1])) < len(frames) and not chosen_by_pattern:
        names = some_of([frames[0].name.rpartition("/")[2], frames[-1].name.rpartition("/")[2]])
        problem = f"it seems to mix series, as in {names}; choose one with --pattern, or give --pattern '*' for all"
        return Item(key, frames, problem=problem)
    return Item(key, frames, range(len(frames)))


def note_irregular_numbers(items: Sequence[Item], report: Report) -> None:
    gaps, repeats = [], []
    for item in items:
        steps = np.diff(item.numbers)
        if (steps == 0).any():
            repeats.append(f"{item.key}: {item.numbers[int(np.argmax(steps == 0))]}")
        if (steps > 1).any():
            at = int(np.argmax(steps))
            gaps.append(f"{item.key}: {item.numbers[at]} to {item.numbers[at + 1]}")
    if gaps:
        report.notes.append(f"Frame numbers have gaps in {counted(len(gaps), 'folder')}: {some_of(gaps)}.")
    if repeats:
        folders = counted(len(repeats), "folder")
        report.notes.append(f"Frame numbers are repeated in {folders}, and all are kept: {some_of(repeats)}.")


def look_like_bursts(tree: Tree, entries: Sequence[Entry]) -> bool:
    """Numbered files are common in class folders too, so the names must say more, or the images be alike."""
    folders = list(_by_folder(entries).values())
    sample = folders[:: max(1, len(folders) // 8)]
    items = [burst_of("", frames, chosen_by_pattern=False) for frames in sample]
    bursts = [item for item in items if _is_numbered(item)]
    if 2 * len(bursts) <= len(sample):
        return False
    if all("frame" in item.files[0].name.lower() for item in bursts):
        return True
    return all(_alike(tree, item.files[1:3]) for item in bursts[: 1 if tree.is_archive else 3])


def _is_numbered(item: Item) -> bool:
    return len(item.numbers) >= _SHORTEST_BURST and item.numbers[-1] - item.numbers[0] == len(item.numbers) - 1


def _alike(tree: Tree, pair: Sequence[Entry]) -> bool:
    images = []
    try:
        for entry in pair:
            with opened(tree.read(entry)) as image:
                images.append(rgb_of(image).astype(np.int16))
    except (BadMediaError, OSError):
        return False
    first, second = images
    limit = min(_ALIKE_GREY_LEVELS, first.std() / 2)
    return first.shape == second.shape and bool(0 < np.abs(first - second).mean() < limit)
