"""Which files of a folder or an archive make which records."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from packfmt.base.errors import BadMediaError, PackError, UsageError
from packfmt.base.text import counted, quoted, some_of
from packfmt.codecs.image.decode import opened, rgb_of
from packfmt.codecs.libraries import import_av
from packfmt.format.report import Report
from packfmt.sources.files.archive import Archives
from packfmt.sources.files.kinds import ARCHIVE_SUFFIX, IMAGE, OTHER, VIDEO, suffix_of, unread_format, without_suffix
from packfmt.sources.files.tree import Entry, Tree, glob_matcher
from packfmt.sources.inference.classes import read_classes
from packfmt.sources.media.groups import add_side_files, group_files, images_and_masks, side_file_notes
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.media.videos import with_videos_found
from packfmt.sources.options import Options
from packfmt.sources.probe import SourceProbe

_ONE_RECORD = {"images": "each image file", "videos": "each video file", "frames": "each folder of frames"}
_SHARD_NAME = re.compile(r"(^|[._-])(shard|part|chunk|batch)[._-][a-z]{2}$", re.I)  # as `split` counts
_SPARSEST_SHARDS = 10  # numbers that lie further apart are ids, as in ImageNet's n01440764.tar
_DIGITS = re.compile(r"([0-9]+)")
_NUMBERED_PART = re.compile(r"(.*[^/])\.[0-9]+\.\w+", re.S)
_SHORTEST_BURST = 4
_ALIKE_GREY_LEVELS = 16


def _media_tree(probe: SourceProbe) -> tuple[Tree, str | None]:
    """A folder of archives stands for their contents. Also gives --pattern, unless that has chosen the archives."""
    tree, pattern = probe.tree, probe.options.pattern
    if tree.is_archive or any(entry.kind != OTHER for entry in tree.entries):
        return tree, pattern
    names = sorted(entry.name for entry in tree.entries if ARCHIVE_SUFFIX.search(entry.name))
    chosen = list(filter(glob_matcher(pattern), names)) if pattern else []
    if chosen:
        names, pattern = chosen, None
    if not names:
        return tree, pattern
    archives = Archives(tree.name, [os.path.join(tree.name, name) for name in names])
    archives.ignored["beside the archives"] += len(tree.entries) - len(names)
    return archives, pattern


def list_media(probe: SourceProbe) -> tuple[Listing, list[Entry]]:
    """Also gives the masks that lie among the images."""
    options = probe.options
    tree, pattern = _media_tree(probe)
    report = Report(ignored=tree.ignored.copy())
    masks: list[Entry] = []
    are_shards = isinstance(tree, Archives) and _count_archives_as_folders(tree, probe)
    entries = tree.entries
    if (options.masks is not None or options.mask_key) and not probe.masks:
        entries, masks = images_and_masks(entries, options.mask_key)
    entries = _matching(tree, entries, pattern, report)
    if options.kind in ("images", "frames") or options.channels:
        entries = _with_arrays_as_images(entries)
    counts = Counter(entry.kind for entry in entries)
    if options.kind == "videos" or (not options.kind and counts[IMAGE] <= counts[VIDEO]):
        entries = with_videos_found(tree, entries)
        counts = Counter(entry.kind for entry in entries)
    kind = options.kind or ("videos" if counts[VIDEO] >= max(counts[IMAGE], 1) else "images")
    if counts[VIDEO] and counts[IMAGE] and not options.kind:
        found = f"{counted(counts[IMAGE], 'image')} and {counted(counts[VIDEO], 'video')}"
        report.notes.append(f"The source holds {found}; the {kind} are packed. Choose with --kind.")
    options.check_against(kind)
    listing = Listing(tree, kind, [], report, {"record": _ONE_RECORD[kind]}, IMAGE if kind == "images" else VIDEO)
    _fill(listing, entries, options)
    if are_shards:
        listing.understood["archives"] = "shards, whose names are no labels; if they are, list them with --classes"
    if not listing.items:
        raise _nothing_found(tree, options)
    if kind == "videos" or options.codec == "h264":
        import_av()
    return listing, masks


def _fill(listing: Listing, entries: Sequence[Entry], options: Options) -> None:
    tree, kind, report = listing.tree, listing.kind, listing.report
    wanted = VIDEO if kind == "videos" else IMAGE
    has_masks = options.masks is not None or options.mask_key
    may_group = options.side_files or (tree.is_archive and not has_masks)
    if may_group and kind != "frames" and group_files(listing, entries, wanted, always=options.side_files):
        return
    media: list[Entry] = []
    for entry in entries:
        is_wanted = entry.kind == wanted or (wanted == VIDEO and suffix_of(entry.name) == "gif")
        (media if is_wanted else listing.unused).append(entry)
    media.sort(key=lambda entry: (entry.name.partition("/")[0], *entry.name.rpartition("/")[::2]))  # as torchvision
    if kind == "frames":
        listing.items = _burst_items(media, listing, by_key=may_group, chosen_by_pattern=bool(options.pattern))
        if options.side_files or listing.understood["record"] != _ONE_RECORD[kind]:
            add_side_files(listing)
    else:
        listing.items = [Item(entry.name, [entry]) for entry in media]
    if options.side_files and media and not listing.side_fields and kind != "frames":
        raise UsageError(f"No file in {quoted(tree.name)} shares its name with another. Leave out --side-files.")
    report.ignored[f"not {wanted}s"] += len(listing.unused)
    if kind != "frames" and not has_masks and options.labels is None and not options.pattern:
        report.notes += side_file_notes(media, listing.unused)
        if kind == "images" and not options.kind and _looks_like_bursts(tree, media):
            report.notes.append("These images look like the frames of videos. To pack them as such, add --kind frames.")


def _count_archives_as_folders(tree: Archives, probe: SourceProbe) -> bool:
    """As in ImageNet's tar for each class, or a tar of frames for each video. True if only their names forbid it."""
    options, names, media = probe.options, tree.archive_names, [e for e in tree.entries if e.kind != OTHER]
    if len(names) < 2 or not media:
        return False
    is_loose = all("/" not in entry.name for entry in media)
    is_repeated = len({entry.name for entry in media}) < len(media)
    has_side_files = 3 * len(media) <= 2 * len(tree.entries)
    if options.kind == "frames" and is_repeated:
        tree.put_in_folders(names)
    elif is_loose and not has_side_files and (options.labels is None or is_repeated or options.kind == "frames"):
        classes = read_classes(probe)
        are_classes = classes and set(names) <= set(classes.names)
        are_shards = not are_classes and _are_shards([name.rpartition("/")[2] for name in names])
        tree.put_in_folders([name.rpartition("/")[0] for name in names] if are_shards else names)
        return are_shards and options.labels is None
    return False


def _are_shards(names: Sequence[str]) -> bool:
    if all(map(_SHARD_NAME.search, names)):
        return True
    if len({re.sub(r"\d+", "0", name) for name in names}) > 1:
        return False
    for numbers in zip(*([int(digits) for digits in re.findall(r"\d+", name)] for name in names), strict=True):
        if max(numbers) - min(numbers) >= _SPARSEST_SHARDS * len(names) and min(numbers) > 0:
            return False
    return True


def _with_arrays_as_images(entries: list[Entry]) -> list[Entry]:
    """Beside images or videos, .npy files are side files."""
    if any(entry.kind != OTHER for entry in entries):
        return entries
    return [entry._replace(kind=IMAGE) if suffix_of(entry.name) == "npy" else entry for entry in entries]


def _matching(tree: Tree, entries: list[Entry], pattern: str | None, report: Report) -> list[Entry]:
    if pattern is None:
        return entries
    matches = glob_matcher(pattern)
    found = [entry for entry in entries if matches(entry.name)]
    if entries and not found:
        names = some_of(sorted(entry.name for entry in entries), 3)
        raise PackError(f"No file in {quoted(tree.name)} matches {pattern!r}. It holds {names}. Change --pattern.")
    report.ignored["not matching --pattern"] += len(entries) - len(found)
    return found


def _nothing_found(tree: Tree, options: Options) -> PackError:
    if tree.entries:
        largest = max(tree.entries, key=lambda entry: entry.size)
        if error := unread_format(f"{tree.name}/{largest.name}"):
            return error
    found = f"only {some_of(sorted(entry.name for entry in tree.entries), 3)}" if tree.entries else "it is empty"
    wanted = options.kind or "images or videos"
    has_arrays = any(suffix_of(entry.name) == "npy" for entry in tree.entries)
    remedy = "If each .npy file is an image, give --kind images" if has_arrays else "Check the path and --kind"
    return PackError(f"{quoted(tree.name)} holds no {wanted}: {found}. {remedy}.")


def _by_folder(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    folders: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        folders[entry.name.rpartition("/")[0]].append(entry)
    return folders


def _burst_items(entries: Sequence[Entry], listing: Listing, *, by_key: bool, chosen_by_pattern: bool) -> list[Item]:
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
    return [_burst(key or ".", frames, chosen_by_pattern) for key, frames in videos.items()]


def _burst(key: str, frames: list[Entry], chosen_by_pattern: bool) -> Item:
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


def _looks_like_bursts(tree: Tree, entries: Sequence[Entry]) -> bool:
    """Numbered files are common in class folders too, so the names must say more, or the images be alike."""
    folders = list(_by_folder(entries).values())
    sample = folders[:: max(1, len(folders) // 8)]
    items = [_burst("", frames, chosen_by_pattern=False) for frames in sample]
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
    return first.shape == second.shape and bool(np.abs(first - second).mean() < limit)
