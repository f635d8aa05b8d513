"""Which split of a dataset a file belongs to. Several are joined only if the user asks."""

import os
import re
from collections.abc import Iterable, Sequence

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.sources.command import Command

_WORDS = "train(?:ing|val)?|val(?:id(?:ation)?)?|test(?:ing)?|dev|eval(?:uation)?"
SPLIT_NAME = re.compile(rf"(\w+[_-])?({_WORDS})([_-]?(\d+|set|data|images))?", re.I)
"""Of a folder."""
_IN_A_NAME = re.compile(rf"(?<![a-z])({_WORDS})(?![a-z])")
_SHARD_OF_THE_HUB = re.compile(r"(.+)-\d{5}-of-\d{5}\b.*")
_MEANINGS = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}
_MEANINGS |= {"evaluation": "eval"}
ALL = "all"


def splits_of(paths: Sequence[str]) -> list[str | None]:
    """By their folders, or else by their names, if all of those tell."""
    folders = [path.rpartition("/")[0] for path in paths]
    of_folder = {folder: _of_folder(folder) for folder in set(folders)}
    if len(set(filter(None, of_folder.values()))) > 1 or not all(map(_of_name, paths)):
        return list(map(of_folder.__getitem__, folders))
    return list(map(_of_name, paths))


def without_split(path: str) -> str:
    top, _, rest = path.partition("/")
    return rest if rest and SPLIT_NAME.fullmatch(top) else path


def chosen_by(split: str | os.PathLike[str], found: Sequence[str | None], where: str) -> list[bool]:
    """Whether --split, which may name several, takes each of these."""
    names = [name.strip() for name in os.fspath(split).split(",")]
    known = set(filter(None, found))
    wanted = {name if name in known else meaning_of(name) for name in names}
    if not known or (names != [ALL] and not wanted <= known):
        has = f"the splits {some_of(sorted(known))}. Name one" if known else "no splits. Leave out --split"
        raise UsageError(f"--split is {os.fspath(split)!r}, and {quoted(where)} has {has}.")
    return [one in wanted or names == [ALL] for one in found]


def refuse_several(command: Command, found: Iterable[str | None], where: str) -> None:
    if len(splits := sorted(set(filter(None, found)))) > 1:
        raise split_choice(command, splits, where)


def split_choice(command: Command, splits: Sequence[str], where: str) -> PackError:
    readings = {name: {"split": name} for name in splits} | {"all of them in one pack": {"split": ALL}}
    return command.choice(f"{quoted(where)} holds the splits {some_of(splits)}. Pack each on its own.", readings)


def meaning_of(name: str) -> str:
    match = SPLIT_NAME.fullmatch(name)
    word = match[2].lower() if match else name
    return _MEANINGS.get(word, word)


def _of_folder(folder: str) -> str | None:
    return next((meaning_of(name) for name in folder.split("/") if SPLIT_NAME.fullmatch(name)), None)


def _of_name(path: str) -> str | None:
    name = path.rpartition("/")[2].lower()
    if shard := _SHARD_OF_THE_HUB.fullmatch(name):  # any name may stand there
        return _MEANINGS.get(shard[1], shard[1])
    words = _IN_A_NAME.findall(name)
    return meaning_of(words[-1]) if words else None
