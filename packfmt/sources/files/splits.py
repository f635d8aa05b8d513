"""Which split of a dataset a file belongs to. Several are joined only if the user asks."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.sources.command import Command

_WORDS = "test-dev|train(?:ing|val)?|val(?:id(?:ation)?)?|test(?:ing)?|dev|eval(?:uation)?"
SPLIT_NAME = re.compile(rf"(\w+[_-])??({_WORDS})(?:[ _-]?(?:(20\d\d)|\d+|set|data|images))?", re.I)
"""Of a folder."""
_IN_A_NAME = re.compile(rf"(?<![a-zA-Z])((?i:{_WORDS}))(?![a-z])")
SHARD_OF_THE_HUB = re.compile(r"(.+)-\d{5}-of-(\d{5})\b.*")
_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test", "evaluation": "eval"}
USUAL_NAMES = {"train", "val", "test", "dev", "eval"}
ALL = "all"


def splits_of(paths: Sequence[str]) -> list[str | None]:
    """By their folders, or else by their names, if all of those tell."""
    folders = [path.rpartition("/")[0] for path in paths]
    known = split_folders({name for folder in set(folders) for name in folder.split("/")})
    of_folder = {folder: next(filter(None, map(known.get, folder.split("/"))), None) for folder in set(folders)}
    if len(set(filter(None, of_folder.values()))) > 1 or not all(map(_of_name, paths)):
        return list(map(of_folder.__getitem__, folders))
    return list(map(_of_name, paths))


def split_folders(names: Iterable[str]) -> dict[str, str]:
    """The split of each name that has one. A name such as train_HR needs a twin, since test_tube may be a class."""
    found, twins = {}, defaultdict[str, dict[str, str]](dict)
    for name in names:
        if SPLIT_NAME.fullmatch(name):
            found[name] = usual_name(name)
        elif word := _IN_A_NAME.search(name):
            twins[name[: word.start()] + name[word.end() :]][name] = usual_name(word[0])
    return found | {name: one for own in twins.values() if len(set(own.values())) > 1 for name, one in own.items()}


def chosen_by(split: str | os.PathLike[str], found: Sequence[str | None], where: str) -> list[bool]:
    """Whether --split, which may name several, takes each of these."""
    names, known, wanted = os.fspath(split).split(","), set(filter(None, found)), set()
    if names == [ALL]:
        return [True] * len(found)
    if not known:
        raise UsageError(
            f"--split is {os.fspath(split)!r}. That is no file, and no name in {quoted(where)} shows a split. "
            "Check both."
        )
    for name in map(str.strip, names):
        usual = usual_name(name)
        fitting = known & {name} or known & {usual} or {one for one in known if usual in _may_mean(one)}
        if len(fitting) != 1:
            splits = some_of(sorted(known), 20)
            raise UsageError(f"--split has {name!r}, and {quoted(where)} has the splits {splits}. Give their names.")
        wanted |= fitting
    return [one in wanted for one in found]


def refuse_several(command: Command, found: Iterable[str | None], where: str) -> None:
    if len(splits := sorted(set(filter(None, found)))) > 1:
        raise split_choice(command, splits, where)


def split_choice(command: Command, splits: Sequence[str], where: str) -> PackError:
    readings = {name: {"split": name} for name in splits} | {"all of them in one pack": {"split": ALL}}
    return command.choice(f"{quoted(where)} holds the splits {some_of(splits)}. Pack each on its own.", readings)


def training_split(splits: Iterable[str]) -> str:
    """Or else the first."""
    return min(splits, key=lambda one: (not one.startswith("train"), one))


def usual_name(name: str) -> str:
    """Validation_set is val, and val2017 keeps its year."""
    match = SPLIT_NAME.fullmatch(name)
    return _SPELLINGS.get(match[2].lower(), match[2].lower()) + (match[3] or "") if match else name


def _may_mean(name: str) -> set[str]:
    """What else a user may call a split."""
    word = name.rstrip("0123456789")
    return {"val", "dev"} if word in ("val", "dev") else {word}


def _of_name(path: str) -> str | None:
    name = path.rpartition("/")[2].lower()
    if shard := SHARD_OF_THE_HUB.fullmatch(name):  # any name may stand there
        return _SPELLINGS.get(shard[1], shard[1])
    words = _IN_A_NAME.findall(name)
    return usual_name(words[-1]) if words else None
