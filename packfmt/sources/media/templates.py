"""Templates such as depth/{}.png, in which {} is what a record's files share, and the fields that those files make."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from statistics import mode

from packfmt.base.errors import PackError, UsageError, one_of
from packfmt.base.text import quoted, some_of
from packfmt.fields import Mask
from packfmt.sources.files.kinds import IMAGE, OTHER, VIDEO, kind_by_name, suffix_of, without_suffix
from packfmt.sources.files.tree import Entry
from packfmt.sources.inference.files import FILES_TRIED, field_for_files, names_a_mask, type_by_suffix
from packfmt.sources.media.bursts import burst_of
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.options import CELL_TYPES, FILE_TYPES
from packfmt.sources.probe import SourceProbe

_KINDS = {IMAGE: "images", VIDEO: "videos", "frames": "frames"}


@cache
def _pattern_of(template: str) -> re.Pattern[str]:
    parts = (re.escape(part).replace(r"\*", "[^/]*") for part in template.removeprefix("./").split("{}"))
    return re.compile("(.+)".join(parts), re.S)


def shared_part(template: str, path: str) -> str | None:
    """What the {} stand for in a path, with / between several. None if it does not fit."""
    match = _pattern_of(template).fullmatch(path)
    return "/".join(match.groups()) if match else None


def filled_in(template: str, key: str) -> str:
    """For messages."""
    return template.replace("{}", key) if template.count("{}") == 1 else template


def add_field(listing: Listing, probe: SourceProbe, name: str, kind: str | None = None) -> None:
    """For the files that the items have under this name. Without a `kind`, --types or a few of them decide."""
    tried = listing.tree.sample((item.beside[name][0] for item in listing.items if name in item.beside), FILES_TRIED)
    declared = kind or probe.options.types.get(name)
    one_of(f"The type of {name!r}", declared or "bytes", (*FILE_TYPES, *CELL_TYPES))
    kind = declared or mode(map(_type_of, tried))
    if kind == VIDEO and listing.kind == "images" and not declared:  # nothing says how its frames go with an image
        kind = "bytes"
    files = listing.tree.look_into(tried if kind in (IMAGE, "frames", "array") else [], lambda file: file.read())
    listing.side_fields[name] = field_for_files(probe, name, kind, list(files.values()), is_declared=bool(declared))


def fill_by_templates(listing: Listing, entries: Sequence[Entry], probe: SourceProbe) -> None:
    """The first image or video is the items' own. A record that lacks a file is a bad one."""
    templates, types = _parsed(probe.options.fields, probe.options.types)
    has_frames = any(
        types[name] in (VIDEO, "frames") or kind_by_name(text) == VIDEO for name, text in templates.items()
    )
    several = {
        name
        for name, text in templates.items()
        if types[name] == "frames" or (has_frames and types[name] == "mask" and ("*" in text or not suffix_of(text)))
    }
    found = _files_by_key(listing, entries, templates, several)
    kinds = {name: types[name] or _type_of(next(iter(found[name].values()))[0]) for name in templates}
    media = [name for name in templates if kinds[name] in _KINDS and (types[name] or not names_a_mask(name))]
    listing.primary, listing.kind = (media[0], _KINDS[kinds[media[0]]]) if media else ("", "files")
    for key in sorted({key for files in found.values() for key in files}):
        bursts = {name: burst_of(key, found[name][key], False) for name in several if key in found[name]}
        item = Item(key, (), bursts[listing.primary].numbers if listing.primary in bursts else ())
        for name, template in templates.items():
            if name in bursts:
                _attach_frames(item, name, bursts[name], are_masks=types[name] == "mask")
            else:
                item.attach(name, found[name].get(key, []), filled_in(template, key))
        item.files = item.beside.pop(listing.primary, ())
        listing.items.append(item)
    if all(item.problem for item in listing.items):
        keys = ", and ".join(f"{templates[name]!r} has {min(files)!r}" for name, files in found.items())
        raise PackError(f"No record has one file for each field: for {{}}, {keys}. Correct the templates.")
    for name in templates:
        if name in several and types[name] == "mask":
            listing.side_fields[name] = Mask(per_frame=True)
        elif name != listing.primary:
            add_field(listing, probe, name, types[name])
    example = [entry.name for entry in next(item for item in listing.items if not item.problem).all_files]
    listing.understood["record"] = f"the files that --field names, such as {some_of(example, 3)}"


def _attach_frames(item: Item, name: str, burst: Item, *, are_masks: bool) -> None:
    """Their places pair them with the item's frames, so their numbers must agree. A video file has no gaps."""
    item.beside[name], item.problem = burst.files, item.problem or burst.problem
    if item.problem:
        return
    numbers = burst.numbers
    own = item.numbers or range(numbers[0], numbers[0] + len(numbers))
    odd = set(own) ^ set(numbers)
    if not are_masks:  # such as optical flow, which may start later, or a camera with a rate of its own
        is_regular = all(len({b - a for a, b in pairwise(one)}) < 2 for one in (own, numbers)) or not item.numbers
        odd = {n for n in odd if not is_regular and max(own[0], numbers[0]) <= n <= min(own[-1], numbers[-1])}
    if odd:
        item.problem = f"the files of {name!r} are numbered unlike its frames: only one of the two has {min(odd)}"


def _parsed(fields: Mapping[str, str | None], types: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str | None]]:
    templates, kinds = {}, {}
    for name, text in fields.items():
        template, colon, kind = (text or "").rpartition(":")
        if not colon or "{}" in kind:
            template, kind = text or "", ""
        if "{}" not in template or name == "key":
            raise UsageError(
                f"--field {name} needs a name other than key, and a path under SRC with {{}} for what a record's files "
                "share, as in --field depth='depth/{}.png'."
            )
        one_of(f"The type of --field {name}", kind or "bytes", (*FILE_TYPES, *CELL_TYPES))
        templates[name], kinds[name] = template.rstrip("/"), kind or types.get(name)
    return templates, kinds


def _files_by_key(
    listing: Listing, entries: Sequence[Entry], templates: Mapping[str, str], several: set[str]
) -> dict[str, dict[str, list[Entry]]]:
    """A file that fits two templates, as a_mask.png fits {}.png and {}_mask.png, goes to the one that says more."""
    found: dict[str, dict[str, list[Entry]]] = {name: defaultdict(list) for name in templates}
    for entry in entries:
        keys = {name: key for name, text in templates.items() if (key := _key_of(entry, text, name in several))}
        for name, key in keys.items():
            if len(key) == min(map(len, keys.values())):
                found[name][key].append(entry)
        if not keys:
            listing.leave_out([entry], "not named by --field")
    for name, files in found.items():
        if not files:
            names = some_of(sorted(entry.name for entry in entries), 3) or "nothing"
            raise PackError(
                f"No file in {quoted(listing.tree.name)} fits {templates[name]!r}. It holds {names}. Correct it."
            )
    return found


def _key_of(entry: Entry, template: str, are_frames: bool) -> str | None:
    """Without a suffix, a template stands for a folder of frames, or else for files with any suffix."""
    if suffix_of(template.rpartition("{}")[2]):
        return shared_part(template, entry.name)
    if not are_frames:
        return shared_part(template, without_suffix(entry.name))
    is_frame = entry.kind == IMAGE or suffix_of(entry.name) == "npy"
    return shared_part(template.removesuffix("/*"), entry.name.rpartition("/")[0]) if is_frame else None


def _type_of(entry: Entry) -> str:
    return entry.kind if entry.kind != OTHER else type_by_suffix(suffix_of(entry.name))
