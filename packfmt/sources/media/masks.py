"""--masks and --mask-key: templates for the stems of images and of their masks."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted
from packfmt.fields import Mask
from packfmt.sources.files.kinds import IMAGE, suffix_of, without_suffix
from packfmt.sources.files.splits import SPLIT_NAME, USUAL_NAMES, usual_name
from packfmt.sources.files.tree import Entry, glob_matcher
from packfmt.sources.media.items import Listing
from packfmt.sources.media.templates import filled_in, shared_part
from packfmt.sources.probe import SourceProbe

Key = tuple[str, str]
"""A folder, and what the {} of a template stand for."""
Masks = dict[Key, list[Entry]]

_ENDING = re.compile(r"[._-][A-Za-z]+$")
# Of two files with one name, the mask is the one whose format comes first.
_MASK_FORMATS = ("npy", "png", "gif", "bmp", "pgm", "pbm", "tif", "tiff", "ppm", "webp")


def images_and_masks(entries: Sequence[Entry], mask_key: str | None) -> tuple[list[Entry], list[Entry]]:
    """For a folder that holds both. Without a key, a mask is a lossless file that is named after another image."""
    image_key, _, key = (mask_key or "").partition("=")
    if image_key != key:
        are_masks = [_may_be_a_mask(entry) and _shared(key, entry.name) is not None for entry in entries]
        if key.replace("{}", "") in image_key:  # as in {}_sat={}, where every image fits the mask's side too
            are_masks = [is_so and not _shared(image_key, e.name) for e, is_so in zip(entries, are_masks, strict=True)]
    else:
        formats: dict[str, list[int]] = defaultdict(list)
        for entry in filter(_may_be_a_mask, entries):
            formats[without_suffix(entry.name)].append(_format_rank(entry))
        are_masks = [_may_be_a_mask(entry) and _is_named_after_another(entry, formats) for entry in entries]
    images = [entry for entry, is_mask in zip(entries, are_masks, strict=True) if not is_mask]
    return images, [entry for entry, is_mask in zip(entries, are_masks, strict=True) if is_mask]


def add_masks(listing: Listing, probe: SourceProbe, among_the_images: Sequence[Entry]) -> None:
    """To each image or frame. Without a key, the masks may have an ending such as _mask."""
    if "mask" in listing.side_fields:
        raise UsageError("Both the side files and --masks give a field 'mask'. Leave one out.")
    where, files = (probe.masks.name, probe.masks.entries) if probe.masks else (listing.tree.name, among_the_images)
    masks, images = list(filter(_may_be_a_mask, files)), [one.name for item in listing.items for one in item.files]
    own, _, template = (probe.options.mask_key or "{}={}" + _common_ending(masks, images)).partition("=")
    # The images that are not packed count too, since a mask may be theirs.
    in_source = {entry.name for entry in listing.tree.entries if entry.kind == IMAGE}
    in_source -= {entry.name for entry in among_the_images}
    keys = {name: key for name in in_source.union(images) if (key := _shared(own, name))}
    masks_by_key: Masks = defaultdict(list)
    for entry in masks:
        if key := _shared(template, entry.name):
            masks_by_key[key].append(entry)
    if masks_by_key.keys().isdisjoint(keys.values()):
        is_taken = glob_matcher(probe.options.pattern or "*")
        root_name = os.path.basename(os.path.abspath(listing.tree.name))
        masks_by_key = _across_folders(masks_by_key, {key for path, key in keys.items() if is_taken(path)}, root_name)
    matched = [item for item in listing.items if listing.kind == "frames" or item.key in keys]
    for item in matched:
        for entry in item.files:
            if key := keys.get(entry.name):
                item.attach("mask", masks_by_key[key], f"mask {filled_in(template, key[1])!r}")
            else:
                item.problem = f"--mask-key does not match {entry.name}"
    used = {entry for item in matched for entry in item.beside.get("mask", ())}
    if not used:
        example = f", and the masks are named like {masks[0].name!r}" if masks else ""
        raise PackError(
            f"No mask in {quoted(where)} goes with an image such as {images[0]!r}{example}. "
            "Give --masks their own folder, or say how the names match, as in --mask-key '{}_image={}_mask'."
        )
    listing.report.ignored["beside the masks"] += len(files) - len(masks)
    listing.report.ignored["masks without an image"] += len(masks) - len(used)
    listing.report.ignored["images that --mask-key does not match"] += len(listing.items) - len(matched)
    listing.items, listing.side_fields["mask"] = matched, Mask(per_frame=listing.kind == "frames")
    first = next(item for item in matched if "mask" in item.beside)
    pair = f"paired by name, as {first.files[0].name!r} with {first.beside['mask'][0].name!r}"
    listing.understood["masks"] = f"one for each frame, {pair}" if listing.kind == "frames" else pair


def _across_folders(masks: Masks, images: Collection[Key], root_name: str) -> Masks:
    """Where no mask has an image's path. Two folders go together by the words that both sides use, as cat and cat_gt.

    No image may get the mask of its namesake, so folders that share no word go together only if one is a root.
    """
    of_images = {folder: _words(f"{root_name}/{folder}") for folder in {folder for folder, _ in images}}
    of_masks = {folder: _words(folder) for folder in {folder for folder, _ in masks}}
    here, there = set[str]().union(*of_images.values()), set[str]().union(*of_masks.values())
    common = here & there | (USUAL_NAMES if here & USUAL_NAMES and there & USUAL_NAMES else set())
    by_words: dict[tuple[frozenset[str], str], list[tuple[str, Entry]]] = defaultdict(list)
    for (folder, name), entries in masks.items():
        by_words[of_masks[folder] & common, name] += [(folder, entry) for entry in entries]
    namesakes = Counter((of_images[folder] & common, name) for folder, name in images)
    found: Masks = defaultdict(list)
    for folder, name in images:
        words = of_images[folder] & common
        if namesakes[words, name] == 1:
            found[folder, name] = [entry for own, entry in by_words[words, name] if words or not (own and folder)]
    return found


def _words(folder: str) -> frozenset[str]:
    words = re.findall(r"[^\W_]+", folder.casefold())
    return frozenset(usual_name(word).rstrip("0123456789") if SPLIT_NAME.fullmatch(word) else word for word in words)


def _may_be_a_mask(entry: Entry) -> bool:
    return entry.kind == IMAGE or suffix_of(entry.name) == "npy"


def _format_rank(entry: Entry) -> int:
    suffix = suffix_of(entry.name)
    return _MASK_FORMATS.index(suffix) if suffix in _MASK_FORMATS else len(_MASK_FORMATS)


def _is_named_after_another(entry: Entry, formats: dict[str, list[int]]) -> bool:
    stem, rank = without_suffix(entry.name), _format_rank(entry)
    shorter = _ENDING.sub("", stem)
    return rank < len(_MASK_FORMATS) and (rank < max(formats[stem]) or (shorter != stem and shorter in formats))


def _common_ending(masks: Sequence[Entry], images: Sequence[str]) -> str:
    """That of most masks. None counts if the images have it too."""
    endings = Counter(match[0] for entry in masks if (match := _ENDING.search(without_suffix(entry.name))))
    ending = next((one for one, count in endings.items() if 2 * count > len(masks)), None)
    return "" if not ending or all(without_suffix(name).endswith(ending) for name in images) else ending


def _shared(template: str, path: str) -> Key | None:
    """A file's folder, and what the {} stand for in its stem. A template with "/" is for the whole path."""
    stem = without_suffix(path)
    folder, _, name = ("", "", stem) if "/" in template else stem.rpartition("/")
    shared = shared_part(template, name)
    return None if shared is None else (folder, shared)
