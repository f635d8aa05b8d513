"""Which keypoints change places in a flip, from their names."""

import re
from collections.abc import Mapping, Sequence

from packfmt.base.errors import UsageError
from packfmt.base.text import some_of
from packfmt.sources.probe import SourceProbe

Pairs = list[tuple[int, ...]]

# left anywhere, l as a word of its own, or l before or after a word.
_SIDES = (("left", "right"), (r"(?<![a-z])l(?![a-z])", "r"), ("^l", "r"), ("l$", "r"))


def flip_pairs_of(categories: Mapping[str, Sequence[str]], probe: SourceProbe) -> Pairs:
    """One list serves all categories, which are given with the names of their points."""
    if probe.options.flip_pairs is not None:
        count = max(map(len, categories.values()))
        if any(max(pair) >= count for pair in probe.options.flip_pairs):
            raise UsageError(f"--flip-pairs counts the {count} points from 0 to {count - 1}. Correct it.")
        return list(probe.options.flip_pairs)
    own = {category: _pairs(names) for category, names in categories.items()}
    pairs = sorted({pair for found in own.values() for pair in found})
    if any(own[one] != [pair for pair in pairs if min(pair) < len(names)] for one, names in categories.items()):
        readings = {f"those of {one!r}": ",".join(f"{a}-{b}" for a, b in found) for one, found in own.items() if found}
        raise probe.command.choice(
            f"A flip would swap other keypoints in each of {some_of(list(categories))}, "
            "and a field has one list of pairs.",
            {what: {"flip_pairs": text} for what, text in (readings | {"no swaps": "none"}).items()},
        )
    return pairs


def _pairs(names: Sequence[str]) -> Pairs:
    names = [re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", str(name)).casefold() for name in names]
    pairs: Pairs = []
    for point, name in enumerate(names):
        mirrored = (re.sub(left, right, name) for left, right in _SIDES)
        other = next((names.index(one) for one in mirrored if one != name and one in names), None)
        if other is not None and not any(point in pair or other in pair for pair in pairs):
            pairs.append((min(point, other), max(point, other)))
    return sorted(pairs)
