"""A build's source, looked into as far as each layout asks, and what a layout is."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from packfmt.base.errors import PackError, UsageError
from packfmt.base.properties import cached_property
from packfmt.base.text import quoted
from packfmt.fields import DeclaredSchema
from packfmt.reading.array_files import NPY_MAGIC
from packfmt.reading.manifests import is_pack
from packfmt.reading.stored import StoredPack
from packfmt.sources.command import Command
from packfmt.sources.files.archive import ZIP_MAGICS, Archives
from packfmt.sources.files.folder import Folder
from packfmt.sources.files.kinds import ARCHIVE_SUFFIX, DAMAGE, HEAD_BYTES, decompressed
from packfmt.sources.files.tree import Entry, Tree, files_named
from packfmt.sources.options import Options, Path
from packfmt.sources.source import Source
from packfmt.sources.text.file import TextFile
from packfmt.storage.files import open_regular
from packfmt.storage.paths import local_path


class SourceProbe:
    """`excluded` are folders that the build itself writes. `base` is a pack that is appended to."""

    def __init__(
        self, command: Command, options: Options, excluded: Sequence[str], base: StoredPack | None, is_dry_run: bool
    ) -> None:
        self.command, self.src, self.options, self.is_dry_run = command, command.src, options, is_dry_run
        self.base: DeclaredSchema = base.layout.schema.declared() if base else {}
        self.base_keeps_as_is: list[str] = base.contents.report.get("keep_as_is", []) if base else []
        self.path = os.fspath(self.src) if isinstance(self.src, str | os.PathLike) else None
        self._excluded = excluded
        self.texts: dict[str, TextFile] = {}
        """All that have been opened, so that the summary can name their encodings."""
        self.notes: list[str] = []
        """From the layouts that do not apply."""
        self.has_read_text = False
        """Whether --encoding has a bearing on other files than those."""
        self.split_list: TextFile | None = None
        """If the split is a list of names."""
        if self.path is not None:
            local_path(self.path)

    @cached_property
    def files(self) -> list[str]:
        """The file that SRC is, or those that it matches. Empty for a folder, also one inside an archive."""
        if self.path is None or self.is_a_tree(self.path):
            return []
        return [self.path] if os.path.isfile(self.path) else files_named(self.path)

    @cached_property
    def head(self) -> bytes:
        """Of the first of `files`."""
        return head_of(self.files[0]) if self.files else b""

    @cached_property
    def is_archive(self) -> bool:
        """Of the first of `files`."""
        with contextlib.suppress(OSError, *DAMAGE), open(open_regular(self.files[0]), "rb") as file:
            if self.head.startswith(ZIP_MAGICS) or decompressed(file).read(HEAD_BYTES)[257:262] == b"ustar":
                return True
        return bool(ARCHIVE_SUFFIX.search(self.files[0]))

    @cached_property
    def masks(self) -> Tree | None:
        """None also if they lie among the images."""
        path = self.options.masks
        if path is None or os.path.realpath(path) == os.path.realpath(self.path or ""):
            return None
        return self.open_tree(path)

    @cached_property
    def tree(self) -> Tree:
        """Of SRC as it is. A folder's archives are not opened."""
        return self.open_tree(self.path or "", *([self.masks.name] if self.masks else []))

    @cached_property
    def label_text(self) -> TextFile | None:
        labels = self.options.labels
        is_file = isinstance(labels, str | os.PathLike) and not self.is_a_tree(labels)
        return self.text(labels) if is_file and not head_of(labels).startswith(NPY_MAGIC) else None

    @cached_property
    def label_tree(self) -> Tree | None:
        """With a label file for each image."""
        labels = self.options.labels
        is_tree = isinstance(labels, str | os.PathLike) and (
            self.is_a_tree(labels) or ARCHIVE_SUFFIX.search(os.fspath(labels))
        )
        return self.open_tree(labels) if is_tree else None

    @staticmethod
    def is_a_tree(path: Path) -> bool:
        return os.path.isdir(path) or bool(_archive_above(path))

    def only_file(self) -> str:
        """For the formats that are read one file at a time."""
        if len(self.files) != 1:
            what = f"matches {len(self.files)} files" if self.files else "is a folder"
            raise UsageError(f"{quoted(self.path or '')} {what}, and this takes one file. Add more with --append.")
        return self.files[0]

    def text(self, path: Path, data: bytes | None = None, *, is_glance: bool = False) -> TextFile:
        file = TextFile(path, self.options.encoding, data, is_glance=is_glance)
        return self.texts.setdefault(file.path, file)

    def text_in(self, tree: Tree, entry: Entry) -> TextFile:
        return self.text(f"{tree.name}/{entry.name}", tree.read(entry))

    def open_tree(self, where: Path, *excluded: str) -> Tree:
        """A folder, an archive, a folder inside an archive, or archives named with * or {0..9}."""
        path = os.fspath(where)
        if os.path.isdir(path):
            if is_pack(path):
                raise PackError(f"{quoted(path)} is a pack already. To shuffle it or change it, use `packfmt merge`.")
            return Folder(path, [*self._excluded, *excluded])
        if outer := _archive_above(path):
            return Archives(path, [outer], os.path.relpath(path, outer).replace(os.sep, "/").removeprefix("."))
        return Archives(path, [path] if os.path.isfile(path) else files_named(path))


class Layout(NamedTuple):
    """One way in which datasets are published. registry.py has the table of them."""

    name: str
    evidence: Callable[[SourceProbe], str | None]
    """Why it applies, for the summary. None if it does not."""
    options: tuple[str, ...]
    """Those that it takes, beside the ones that every build has. Any other is refused."""
    open: Callable[[SourceProbe], Source]


def head_of(path: Path) -> bytes:
    with open(open_regular(os.fspath(path)), "rb") as file:
        return file.read(HEAD_BYTES)


def _archive_above(where: Path) -> str | None:
    """The file through which a path goes on, as in data.tar/train."""
    outer = path = os.fspath(where)
    while outer and not os.path.lexists(outer) and outer != os.path.dirname(outer):
        outer = os.path.dirname(outer)
    return outer if outer != path and os.path.isfile(outer) else None
