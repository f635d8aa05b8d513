"""--masks and --mask-key: templates for the stems of images and of their masks."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace

from packfmt.base.errors import PackError
from packfmt.base.text import quoted, some_of
from packfmt.format.report import Report
from packfmt.sources.files.kinds import IMAGE, suffix_of, without_suffix
from packfmt.sources.files.tree import Entry
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.media.templates import shared_part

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


def pair_masks(listing: Listing, masks: Sequence[Entry], where: str, mask_key: str | None) -> None:
    """By the path or, failing that, by the name. Without a key, all masks may have an ending such as _mask."""
    report = listing.report
    report.ignored["beside the masks"] += sum(not _may_be_a_mask(entry) for entry in masks)
    masks = [entry for entry in masks if _may_be_a_mask(entry)]
    image_key, _, key = (mask_key or "{}={}" + _common_ending(masks, listing)).partition("=")
    by_path, by_name = defaultdict(list), defaultdict(list)
    for entry in masks:
        if shared := _shared(key, entry.name):
            by_path[shared].append(entry)
            by_name[shared[1:]].append(entry)
    matched = [(item, _shared(image_key, item.key)) for item in listing.items]
    keyed = [(item, shared) for item, shared in matched if shared]
    names = Counter(shared[1:] for shared in {shared for _, shared in keyed})
    used = set()
    for item, shared in keyed:
        found = by_path.get(shared) or (by_name.get(shared[1:], []) if names[shared[1:]] == 1 else [])
        if len(found) == 1:
            item.beside["mask"] = found
            used.add(found[0].name)
        elif found:
            item.problem = f"it has several masks: {some_of(sorted(entry.name for entry in found))}"
        else:
            item.problem = f"it has no mask called {(key.replace('{}', shared[1]) if key.count('{}') == 1 else key)!r}"
    if not used:
        example = f", and the masks are named like {masks[0].name!r}" if masks else ""
        raise PackError(
            f"No mask in {quoted(where)} goes with an image such as {listing.items[0].key!r}{example}. "
            "Check --masks, or say how the names match, as in --mask-key '{}_image={}_mask'."
        )
    report.ignored["masks without an image"] += len(masks) - len(used)
    report.ignored["images that --mask-key does not match"] += len(listing.items) - len(keyed)
    listing.items = [item for item, _ in keyed]
    first = next(item for item in listing.items if "mask" in item.beside)
    listing.understood["masks"] = f"paired by name, as {first.key!r} with {first.beside['mask'][0].name!r}"


def pair_frame_masks(listing: Listing, masks: list[Entry], where: str, mask_key: str | None) -> None:
    """Each frame of a burst is paired as an image is."""
    frames = {entry.name: Item(entry.name, [entry]) for item in listing.items for entry in item.files}
    paired = replace(listing, items=list(frames.values()), report=Report(), understood={})
    pair_masks(paired, masks, where, mask_key)
    listing.report.ignored += paired.report.ignored
    listing.understood["masks"] = f"one for each frame, {paired.understood['masks']}"
    for item in listing.items:
        own = [frames[entry.name] for entry in item.files]
        if lacking := next((frame for frame in own if "mask" not in frame.beside), None):
            item.problem = item.problem or f"{lacking.key}: {lacking.problem or '--mask-key does not match it'}"
        else:
            item.beside["mask"] = [frame.beside["mask"][0] for frame in own]


def _may_be_a_mask(entry: Entry) -> bool:
    return entry.kind == IMAGE or suffix_of(entry.name) == "npy"


def _format_rank(entry: Entry) -> int:
    suffix = suffix_of(entry.name)
    return _MASK_FORMATS.index(suffix) if suffix in _MASK_FORMATS else len(_MASK_FORMATS)


def _is_named_after_another(entry: Entry, formats: dict[str, list[int]]) -> bool:
    stem, rank = without_suffix(entry.name), _format_rank(entry)
    return rank < len(_MASK_FORMATS) and (rank < max(formats[stem]) or _is_named_after(stem, _ENDING, formats))


def _is_named_after(stem: str, ending: re.Pattern[str], stems: Container[str]) -> bool:
    shorter = ending.sub("", stem)
    return shorter != stem and shorter in stems


def _common_ending(masks: Sequence[Entry], listing: Listing) -> str:
    """None counts if the images have it too."""
    endings = {match and match[0] for match in (_ENDING.search(without_suffix(entry.name)) for entry in masks)}
    ending = endings.pop() if len(endings) == 1 else None
    return "" if not ending or all(without_suffix(item.key).endswith(ending) for item in listing.items) else ending


def _shared(template: str, path: str) -> tuple[str, ...] | None:
    """A file's folder, and what the {} stand for in its stem. A template with "/" is for the whole path."""
    stem = without_suffix(path)
    folder, _, name = ("", "", stem) if "/" in template else stem.rpartition("/")
    shared = shared_part(template, name)
    return None if shared is None else (folder, shared)
