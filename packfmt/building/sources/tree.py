"""A tree of files, in a folder or an archive: what it holds, and which of that is media."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import IO, Any, NamedTuple

from packfmt.base.arrays import NDArray

IMAGE, VIDEO, OTHER = "image", "video", "other"
HEAD_BYTES = 32
LEFTOVER = "left behind by an operating system or a tool"

_SUFFIXES = {
    **dict.fromkeys(
        [
            "jpg",
            "jpeg",
            "jpe",
            "jfif",
            "png",
            "bmp",
            "gif",
            "webp",
            "tif",
            "tiff",
            "avif",
            "ppm",
            "pgm",
            "pbm",
            "jp2",
            "mpo",
            "heic",
            "heif",
            "jxl",
        ],
        IMAGE,
    ),
    **dict.fromkeys("mp4 m4v mov avi webm mkv mpg mpeg wmv flv ogv 3gp mts m2ts".split(), VIDEO),  # noqa: SIM905
    **dict.fromkeys(["vob", "dv", "y4m", "ivf", "m2v", "h264", "h265", "hevc", "mjpeg", "mjpg"], VIDEO),
}
_SIGNATURES = {
    IMAGE: rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM....\0\0\0\0|RIFF....WEBP|II\*\0|MM\0\*|P[4-6]\s+[\d#]"
    rb"|\0\0\0\x0cjP  |....ftyp(avi[fs]|hei[cx]|mif1)",
    VIDEO: rb"....ftyp(?!M4A)|....moov|RIFF....AVI |\x1a\x45\xdf\xa3|FLV\x01|\0\0\x01\xba|G@[\0\x11][\x10-\x3f]",
}
# Cameras' raw files begin like a TIFF, and hold only a thumbnail that could be decoded.
_NEVER_MEDIA = ("cr2", "cr3", "nef", "arw", "dng", "orf", "rw2", "thm", "mka")
_LEFTOVER_FILE = re.compile(
    r"\._.*|\.ds_store|(eh)?thumbs\.db|desktop\.ini|icon\r|\.directory|\.git\w+|\.trashed-.*|.*:zone\.identifier|.*@syno\w+",
    re.I | re.S,
)
_LEFTOVER_FOLDER = re.compile(
    r"\..+|@eadir|@recycle|@recently-snapshot|@__thumb|#recycle|#snapshot|\$recycle\.bin|recycler|__macosx|__pycache__"
    r"|lost\+found|system volume information|network trash folder|temporary items",
    re.I | re.S,
)

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class Entry(NamedTuple):
    name: str
    """The path in the tree, with "/"."""
    kind: str
    size: int
    stamp: int
    where: Any = None


class Tree(ABC):
    name: str
    """For messages."""
    entries: list[Entry]
    top_folders: set[str]
    ignored: Counter[str]
    is_archive = False

    @abstractmethod
    def reading_order(self, entries: Sequence[Entry]) -> NDArray:
        """The indices that put entries in the order in which they lie."""

    @abstractmethod
    def stage(self, entries: Sequence[Entry], spool_folder: str | None) -> list[Opener]:
        """Get ready to read entries. Called on one thread, in reading order; the openers may go to others."""

    def close(self) -> None:  # noqa: B027
        """Release what `stage` opened."""


def suffix_of(name: str) -> str:
    base = name.rpartition("/")[2]
    return base.rpartition(".")[2].lower() if "." in base else ""


def kind_by_name(name: str) -> str | None:
    """What a file claims to be, so that it is bad if it is not. None if its first bytes must tell."""
    return OTHER if suffix_of(name) in _NEVER_MEDIA else _SUFFIXES.get(suffix_of(name))


def kind_by_content(head: bytes) -> str:
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, head, re.S)), OTHER)


def is_leftover(name: str, *, is_folder: bool) -> bool:
    return bool((_LEFTOVER_FOLDER if is_folder else _LEFTOVER_FILE).fullmatch(name))


def glob_matcher(pattern: str) -> Callable[[str], bool]:
    """A pattern with "/" is matched against the whole path, where * stays within a folder; others against the name."""
    tokens = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translate(token: str) -> str:
        if len(token) > 2 and token[0] == "[":
            return "[" + "^" * (token[1] == "!") + re.escape(token[1:-1].removeprefix("!")).replace(r"\-", "-") + "]"
        return tokens.get(token) or re.escape(token)

    parts = re.findall(r"\*\*/?|\[!?[^]!][^]]*\]|.", pattern.removeprefix("./"), re.S)
    regex = re.compile(("" if "/" in pattern else tokens["**/"]) + "".join(map(translate, parts)), re.S)
    return lambda name: bool(regex.fullmatch(name))
