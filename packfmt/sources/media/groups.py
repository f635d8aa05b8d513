"""The files that are named after an image and join its record: side files, as WebDataset has them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from packfmt.base.text import some_of
from packfmt.sources.files.kinds import IMAGE, OTHER
from packfmt.sources.files.tree import Entry
from packfmt.sources.inference.files import names_a_map, names_a_mask
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.media.templates import add_field
from packfmt.sources.probe import SourceProbe
from packfmt.sources.source import field_names_for

Files = dict[str, Entry]
"""By what follows their key, such as "json" or "left.png"."""
Groups = dict[tuple[int, str], Files]

_LIKE_THE_PRIMARY = re.compile(r"(image|img|rgb|colou?r|photo|video|input|source|left|lr)\.")
_PHOTOS = ("jpg", "jpeg", "webp", "avif")
_MOST_IMAGES = 16  # more, with nothing beside them, are no views of one scene


def group_files(listing: Listing, entries: Sequence[Entry], probe: SourceProbe) -> bool:
    """Make the listing's items from groups, if most records have several files, or with --side-files if any has."""
    always, wanted = probe.options.side_files, listing.primary
    if not probe.options.kind and all(entry.kind == OTHER for entry in entries):
        wanted = OTHER
    # WebDataset cuts names at the first dot, which breaks on names that hold dots. Take the cut that fits.
    groups = min((_groups(entries, cut) for cut in (str.rpartition, str.partition)), key=lambda g: _misfit(g, wanted))
    samples = {key: files for key, files in groups.items() if any(e.kind == wanted for e in files.values())}
    several = _with_several(samples, wanted)
    if not several or (
        not always and (2 * several < len(samples) or (wanted != OTHER and _may_be_chance(samples, wanted)))
    ):
        return False
    counts = Counter(suffix for files in samples.values() for suffix in files)
    if wanted == OTHER:
        listing.kind, listing.primary = "files", ""
    own_suffixes = []
    for key in sorted(samples):
        files = dict(samples[key])
        if wanted == OTHER:
            listing.items.append(Item(key[1], [], beside={suffix: [entry] for suffix, entry in files.items()}))
            continue
        ranks = sorted((_rank(suffix, counts[suffix]), suffix) for suffix in files if files[suffix].kind == wanted)
        if len(ranks) > 1 and ranks[0][0] == ranks[1][0]:  # nothing says which is the image, so none gets that name
            listing.primary = ranks[0][1]
        entry = files.pop(ranks[0][1])
        listing.items.append(Item(entry.name, [entry], beside={suffix: [one] for suffix, one in files.items()}))
        own_suffixes.append(ranks[0][1])
    _find_odd_records(listing, own_suffixes, wanted)
    alone = (entry for key, files in groups.items() if key not in samples for entry in files.values())
    listing.leave_out(alone, "side files without an image" if wanted == IMAGE else "side files without a video")
    listing.understood["record"] = "the files that share a name"
    _make_fields(listing, probe)
    return True


def _find_odd_records(listing: Listing, own_suffixes: Sequence[str], wanted: str) -> None:
    """Every record needs each further image. So where few have one, the fault is theirs, and it makes no field."""
    counts = Counter(suffix for item in listing.items for suffix, (one,) in item.beside.items() if one.kind == wanted)
    rare = {suffix for suffix, count in counts.items() if 2 * count < len(listing.items)}
    for item, own in zip(listing.items, own_suffixes, strict=False):
        if own in counts and own not in rare:
            item.problem = f"it has no {wanted} beside it"
        for suffix in sorted(rare & item.beside.keys()):
            item.problem = f"{item.beside.pop(suffix)[0].name} shares its name, and most records have no such file"


def add_side_files(listing: Listing, probe: SourceProbe) -> None:
    """To bursts, from the unused files that are named as they are."""
    items = {item.key: item for item in listing.items}
    for entry in list(listing.unused):
        folder, slash, name = entry.name.rpartition("/")
        key, _, suffix = name.partition(".")
        if item := items.get(folder + slash + key):
            item.beside[suffix.lower() or "data"] = [entry]
            listing.use([entry])
    _make_fields(listing, probe)


def _make_fields(listing: Listing, probe: SourceProbe) -> None:
    suffixes = sorted({suffix for item in listing.items for suffix in item.beside})
    label = next((suffix for suffix in ("cls", "class") if suffix in suffixes), None)
    names = field_names_for([s for s in suffixes if s != label], (listing.primary, "key", "label"), listing.report)
    if label:
        names[label] = "label"
    for item in listing.items:
        item.beside = {names[suffix]: entry for suffix, entry in item.beside.items()}
    for suffix in suffixes:
        add_field(listing, probe, names[suffix])
    if suffixes and listing.primary:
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
    first_part = suffix.partition(".")[0]
    number = int(first_part) if first_part.isdecimal() else 0
    return (
        names_a_map(suffix),
        "." in suffix,
        not _LIKE_THE_PRIMARY.match(suffix),
        -count,
        not suffix.endswith(_PHOTOS),
        number,
    )
