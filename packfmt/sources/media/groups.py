"""The files that are named after an image and join its record: side files, as WebDataset has them, and masks."""

import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from packfmt.base.errors import BadMediaError, PackError
from packfmt.base.text import counted, quoted, some_of
from packfmt.fields import Array, Declared, Json, Video
from packfmt.sources.files.kinds import IMAGE, VIDEO, suffix_of, without_suffix
from packfmt.sources.files.tree import Entry
from packfmt.sources.inference.fields import image_field, names_a_mask
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.source import field_names_for

Files = dict[str, Entry]
"""By what follows their key, such as "json" or "left.png"."""
Groups = dict[tuple[int, str], Files]

_TYPES: dict[str, Declared] = {
    **dict.fromkeys(("cls", "cls2", "class", "count", "index", "inx", "id"), int),
    **dict.fromkeys(("txt", "text", "transcript", "caption"), str),
    **dict.fromkeys(("json", "jsn"), Json()),
}
_LIKE_THE_PRIMARY = re.compile(r"(image|img|rgb|colou?r|photo|video|input|source|left|lr)\.")
_LIKE_A_MAP = re.compile("depth|disp|normal|flow|label|annot|target|alpha")
_PHOTOS = ("jpg", "jpeg", "webp", "avif")
_MASK_ENDING = re.compile(r"[._-](mask|seg|segmentation|label|gt)s?$", re.I)
_MOST_IMAGES = 16  # more, with nothing beside them, are no views of one scene
_ENDING = re.compile(r"[._-][A-Za-z]+$")
# Of two files with one name, the mask is the one whose format comes first.
_MASK_FORMATS = ("npy", "png", "gif", "bmp", "pgm", "pbm", "tif", "tiff", "ppm", "webp")


def group_files(listing: Listing, entries: Sequence[Entry], wanted: str, *, always: bool) -> bool:
    """Make the listing's items from groups, if most records have several files, or with `always` if any has."""
    # WebDataset cuts names at the first dot, which breaks on names that hold dots. Take the cut that fits.
    groups = min((_groups(entries, cut) for cut in (str.rpartition, str.partition)), key=lambda g: _misfit(g, wanted))
    samples = {key: files for key, files in groups.items() if any(e.kind == wanted for e in files.values())}
    several = _with_several(samples, wanted)
    if not several or (not always and (2 * several < len(samples) or _may_be_chance(samples, wanted))):
        return False
    counts = Counter(suffix for files in samples.values() for suffix in files)
    for key in sorted(samples):
        files = dict(samples[key])
        ranks = sorted((_rank(suffix, counts[suffix]), suffix) for suffix in files if files[suffix].kind == wanted)
        if len(ranks) > 1 and ranks[0][0] == ranks[1][0]:  # nothing says which is the image, so none gets that name
            listing.primary = ranks[0][1]
        entry = files.pop(ranks[0][1])
        listing.items.append(Item(entry.name, [entry], beside=files))
    listing.unused = [entry for key, files in groups.items() if key not in samples for entry in files.values()]
    reason = "side files without an image" if wanted == IMAGE else "side files without a video"
    listing.report.ignored[reason] += len(listing.unused)
    listing.understood["record"] = "the files that share a name"
    _make_fields(listing)
    return True


def add_side_files(listing: Listing) -> None:
    """To bursts, from the unused files that are named as they are."""
    items, unused = {item.key: item for item in listing.items}, []
    for entry in listing.unused:
        folder, slash, name = entry.name.rpartition("/")
        key, _, suffix = name.partition(".")
        if item := items.get(folder + slash + key):
            item.beside[suffix.lower() or "data"] = entry
        else:
            unused.append(entry)
    listing.unused = unused
    _make_fields(listing)


def side_file_notes(media: Sequence[Entry], others: Sequence[Entry]) -> list[str]:
    """For files that would make one record, and do not."""
    stems, notes = Counter(map(without_suffix, {entry.name for entry in media})), []
    beside = Counter(f".{suffix_of(entry.name)}" for entry in others if without_suffix(entry.name) in stems)
    if beside and 2 * max(beside.values()) >= len(stems):
        notes.append(
            f"{counted(beside.total(), 'file')} with the names of records are left out: {some_of(sorted(beside))}. "
            "--side-files makes them fields. For YOLO's boxes, give their folder as --labels."
        )
    masks = sum(count > 1 or _is_named_after(stem, _MASK_ENDING, stems) for stem, count in stems.items())
    if masks and 3 * masks >= len(media) and media[0].kind == IMAGE:
        notes.append(
            "Many images are named after another, and each is a record of its own. "
            "To pair them, give --side-files, or for masks --mask-key."
        )
    return notes


def side_value(field: Declared, data: bytes, encoding: str | None) -> Any:
    """A side file's value. Raises ValueError."""
    if isinstance(field, Array):
        return np.load(io.BytesIO(data), allow_pickle=False)
    if isinstance(field, Json):
        return json.loads(data)
    if field is bytes:
        return data
    try:
        text = data.decode(encoding or "utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"it is not {encoding or 'UTF-8'}; give its encoding with --encoding") from error
    return int(text) if field is int else text


def _make_fields(listing: Listing) -> None:
    examples: Files = {}
    for item in listing.items:
        examples = item.beside | examples
    suffixes = sorted(examples)
    label = next((suffix for suffix in ("cls", "class") if suffix in examples), None)
    names = field_names_for([s for s in suffixes if s != label], (listing.primary, "key", "label"), listing.report)
    if label:
        names[label] = "label"
    for item in listing.items:
        item.beside = {names[suffix]: entry for suffix, entry in item.beside.items()}
    listing.side_fields = {names[suffix]: _field(listing, suffix, examples[suffix]) for suffix in suffixes}
    if suffixes:
        first = listing.items[0]
        listing.understood["record"] += f"; {first.key!r} is {listing.primary!r}, beside {some_of(suffixes, 10)}"


def _groups(entries: Sequence[Entry], cut: Callable[[str, str], tuple[str, str, str]]) -> Groups:
    groups: Groups = defaultdict(dict)
    for entry in entries:
        folder, slash, name = entry.name.rpartition("/")
        stem, dot, suffix = cut(name, ".")
        archive = entry.where[0] if isinstance(entry.where, tuple) else 0
        groups[archive, folder + slash + (stem if dot else name)][suffix.lower() if dot else "data"] = entry
    return groups


def _with_several(groups: Groups, wanted: str) -> int:
    """Images alone count if a few words tell them apart. cat.0.jpg and cat.1.jpg are two records."""
    suffixes = {suffix for files in groups.values() for suffix, entry in files.items() if entry.kind == wanted}
    are_views = len(suffixes) <= _MOST_IMAGES and not any(suffix[:1].isdigit() for suffix in suffixes)
    return sum(
        len(files) > 1 and (are_views or any(e.kind != wanted or names_a_mask(suffix) for suffix, e in files.items()))
        for files in groups.values()
    )


def _may_be_chance(groups: Groups, wanted: str) -> bool:
    """Unrelated images can share a name, as cat/0.jpg and cat/0.png do, or St.Louis.jpg and St.Bernard.jpg."""
    if any(e.kind != wanted or names_a_mask(suffix) for files in groups.values() for suffix, e in files.items()):
        return False
    ((suffixes, count),) = Counter(map(frozenset, groups.values())).most_common(1)
    in_classes = len({key.rpartition("/")[0] for _, key in groups}) > 1
    return 2 * count <= len(groups) or (in_classes and not any("." in suffix for suffix in suffixes))


def _misfit(groups: Groups, wanted: str) -> int:
    suffixes = {suffix for files in groups.values() for suffix in files}
    return len(suffixes) + len(groups) - _with_several(groups, wanted)


def _rank(suffix: str, count: int) -> tuple[Any, ...]:
    """The lowest is the primary image."""
    is_map = names_a_mask(suffix) or bool(_LIKE_A_MAP.search(suffix))
    first_part = suffix.partition(".")[0]
    number = int(first_part) if first_part.isdecimal() else 0
    return is_map, "." in suffix, not _LIKE_THE_PRIMARY.match(suffix), -count, not suffix.endswith(_PHOTOS), number


def _field(listing: Listing, suffix: str, example: Entry) -> Declared:
    if example.kind == VIDEO and listing.kind == "videos":
        return Video()
    ending = suffix.rpartition(".")[2]
    if example.kind != IMAGE and ending != "npy":
        return _TYPES.get(ending, bytes)
    try:
        data = listing.tree.read(example)
    except (BadMediaError, FileNotFoundError, PermissionError):  # the build will name it
        data = b""
    if example.kind == IMAGE:
        return image_field(suffix, data)
    try:
        array = np.load(io.BytesIO(data), allow_pickle=False)
        return Array(array.dtype, (None,) * array.ndim)
    except (ValueError, EOFError):
        return bytes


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
            item.beside["mask"] = found[0]
            used.add(found[0].name)
        elif found:
            item.problem = f"it has several masks: {some_of(sorted(entry.name for entry in found))}"
        else:
            item.problem = f"it has no mask called {key.replace('{}', '%s') % shared[1:]!r}"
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
    listing.understood["masks"] = f"paired by name, as {first.key!r} with {first.beside['mask'].name!r}"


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
    """A file's folder, and what each {} stands for in its stem. A template with "/" is for the whole path."""
    stem = without_suffix(path)
    folder, _, name = ("", "", stem) if "/" in template else stem.rpartition("/")
    match = re.fullmatch("(.+)".join(map(re.escape, template.split("{}"))), name, re.S)
    return (folder, *match.groups()) if match else None
