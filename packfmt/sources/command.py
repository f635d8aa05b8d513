"""The command that a user gave, to be printed again with what settles a doubt."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import quoted
from packfmt.sources.options import Options, flag

_REPEATED = ("fields", "stack", "interpolation", "keep_as_is")
_SWITCHES = ("apply_exif", "shuffle")


@dataclass(frozen=True)
class Command:
    src: Any
    dst: Any
    given: Mapping[str, Any]
    split: str | None = None
    """One of several that the source has, if the user has yet to choose."""

    def line(self, **changes: Any) -> str:
        """`changes` are options, `src` or `dst`. Types are added to those given, and None leaves an option out."""
        parts = {"src": self.src, "dst": self.dst, **self.given, **changes}
        if "types" in changes:
            parts["types"] = Options(types=self.given.get("types")).types | changes["types"]
        words = [_word(parts.pop("src")), _word(parts.pop("dst"))]
        words += [word for name, value in parts.items() for word in _words(name, value)]
        return f"`packfmt build {' '.join(words)}`"

    def choice(self, doubt: str, readings: Mapping[str, Mapping[str, Any]]) -> PackError:
        """Each reading completes "For ...", and has the changes that choose it."""
        sentences = [doubt]
        for reading, changes in readings.items():
            split = {"split": self.split} if self.split and "src" not in changes else {}
            sentences.append(f"For {reading}: {self.line(**split | dict(changes))}.")
        return PackError(" ".join(sentences))


def _words(name: str, value: Any) -> Iterator[str]:
    if value is False and name in _SWITCHES:
        yield flag("no_" + name)
    elif value is True:
        yield flag(name)
    elif isinstance(value, Mapping | list | tuple):
        texts = [_pair(*entry) for entry in value.items()] if isinstance(value, Mapping) else list(map(str, value))
        for text in texts if name in _REPEATED else filter(None, [",".join(texts)]):
            yield from (flag(name), quoted(text))
    elif value is not None and value is not False and not (name == "memory" and value == Options.memory):
        yield from (flag(name), _word(value))


def _pair(name: str, value: Any) -> str:
    text = ",".join(value) if isinstance(value, list | tuple) else getattr(value, "__name__", value)
    return name if value is None else f"{name}={text}"


def _word(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return quoted(value)
    return str(value) if isinstance(value, int | float) else quoted(value.path) if hasattr(value, "path") else "..."
