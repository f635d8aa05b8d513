"""Which files of a folder or an archive make which records."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, filterfalse

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.codecs.libraries import import_av
from packfmt.format.report import Report
from packfmt.sources.files.archive import Archives
from packfmt.sources.files.kinds import ARCHIVE_SUFFIX, IMAGE, OTHER, VIDEO, suffix_of, unread_format
from packfmt.sources.files.splits import chosen_by, splits_of, training_split
from packfmt.sources.files.tree import Entry, Tree, glob_matcher
from packfmt.sources.inference.classes import read_classes
from packfmt.sources.media.bursts import burst_items
from packfmt.sources.media.groups import add_side_files, group_files
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.media.masks import images_and_masks
from packfmt.sources.media.templates import fill_by_templates
from packfmt.sources.media.videos import with_videos_found
from packfmt.sources.options import Options
from packfmt.sources.probe import SourceProbe

_ONE_RECORD = {"images": "each image file", "videos": "each video file", "frames": "each folder of frames"}
_SHARD_NAME = re.compile(r"(^|[._-])(shard|part|chunk|batch)[._-][a-z]{2}$", re.I)  # as `split` counts
_SPARSEST_SHARDS = 10  # numbers that lie further apart are ids, as in ImageNet's n01440764.tar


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
    listing = Listing(tree, "files", [], Report(ignored=tree.ignored.copy()), {}, "")
    if isinstance(tree, Archives) and not options.fields and _count_archives_as_folders(tree, probe):
        listing.understood["archives"] = "shards, whose names are no labels; if they are, list them with --classes"
    entries, masks = tree.entries, list[Entry]()
    if options.has_masks and not probe.masks:
        entries, masks = images_and_masks(entries, options.mask_key)
    entries = _of_the_split(listing, _matching(tree, entries, pattern, listing.report), probe)
    if options.fields:
        fill_by_templates(listing, entries, probe)
    else:
        _fill(listing, _with_their_kind(listing, entries, probe), probe)
    options.check_against(listing.kind)
    if not listing.items:
        raise _nothing_found(tree, options)
    if listing.kind == "videos" or options.codec == "h264":
        import_av()
    return listing, masks


def splits_in(tree: Tree, entries: Sequence[Entry]) -> list[str | None]:
    """The names of archives count too."""
    inside = splits_of([entry.name for entry in entries])
    if not isinstance(tree, Archives) or len(set(filter(None, inside))) > 1:
        return inside
    of_archive = splits_of(tree.archive_names)
    return [of_archive[entry.where[0]] or own for entry, own in zip(entries, inside, strict=True)]


def _of_the_split(listing: Listing, entries: list[Entry], probe: SourceProbe) -> list[Entry]:
    split, tree = probe.options.split, listing.tree
    if split is not None and os.path.isfile(split):
        raise UsageError("These labels choose their own files, and --split is a list. Leave it out.")
    if split is None:
        splits = set(filter(None, splits_in(tree, entries))) if probe.options.labels is None else set()
        if len(splits) > 1:
            probe.command = replace(probe.command, split=training_split(splits))
        return entries
    listing.is_chosen = True
    chosen = list(compress(entries, chosen_by(split, splits_in(tree, entries), tree.name)))
    listing.report.ignored["of other splits"] += len(entries) - len(chosen)
    return chosen


def _with_their_kind(listing: Listing, entries: list[Entry], probe: SourceProbe) -> list[Entry]:
    """Settles the listing's kind, for which some files may prove to be images or videos."""
    options, tree = probe.options, listing.tree
    if options.kind in ("images", "frames") or options.channels:
        entries = _with_arrays_as_images(entries)
    counts = Counter(entry.kind for entry in entries)
    if options.kind == "videos" or (not options.kind and counts[IMAGE] <= counts[VIDEO]):
        entries = with_videos_found(tree, entries)
        counts = Counter(entry.kind for entry in entries)
    listing.kind = options.kind or ("videos" if counts[VIDEO] >= max(counts[IMAGE], 1) else "images")
    listing.primary = IMAGE if listing.kind == "images" else VIDEO
    listing.understood = {"record": _ONE_RECORD[listing.kind], **listing.understood}
    return entries


def _fill(listing: Listing, entries: Sequence[Entry], probe: SourceProbe) -> None:
    tree, kind, options = listing.tree, listing.kind, probe.options
    wanted = VIDEO if kind == "videos" else IMAGE
    may_group = options.side_files or (tree.is_archive and not options.has_masks)
    if may_group and kind != "frames" and group_files(listing, entries, probe):
        return

    def is_wanted(entry: Entry) -> bool:
        return entry.kind == wanted or (wanted == VIDEO and suffix_of(entry.name) == "gif")

    listing.leave_out(filterfalse(is_wanted, entries), f"not {wanted}s")
    media = list(filter(is_wanted, entries))
    media.sort(key=lambda entry: (entry.name.partition("/")[0], *entry.name.rpartition("/")[::2]))  # as torchvision
    if kind == "frames":
        listing.items = burst_items(media, listing, by_key=may_group, chosen_by_pattern=bool(options.pattern))
        if options.side_files or listing.understood["record"] != _ONE_RECORD[kind]:
            add_side_files(listing, probe)
    else:
        listing.items = [Item(entry.name, [entry]) for entry in media]
    if options.side_files and media and not listing.side_fields and kind != "frames":
        raise UsageError(f"No file in {quoted(tree.name)} shares its name with another. Leave out --side-files.")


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
    remedy = (
        "If each .npy file is an image, give --kind images"
        if has_arrays
        else "Check the path, or name the files with --field"
    )
    return PackError(f"{quoted(tree.name)} holds no {wanted}: {found}. {remedy}.")
