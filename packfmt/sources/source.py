"""What a build needs from a source of any kind."""

import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from threading import Event

from xxhash import xxh3_128

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadFilesError
from packfmt.base.text import counted, printable
from packfmt.fields import DeclaredSchema
from packfmt.fields.schema import RESERVED_NAMES
from packfmt.format.records import Records
from packfmt.format.report import Report
from packfmt.reading.stored import StoredPack

_BAD_FILES_IN_MESSAGE = 20
_MOST_NAMED = 100_000  # bad files in the report, since a manifest's size is limited


@dataclass(frozen=True)
class Workspace:
    folder: str
    workers: int
    memory: int
    stopped: Event = field(default_factory=Event)
    """Set once no more results are wanted."""


@dataclass
class Piece:
    """What some steps gave. `size` is the bytes read for them."""

    records: Records
    steps: int
    size: int
    report: Report = field(default_factory=Report)


class Source(ABC):
    """`count` steps, each of which gives one record or one bad file. A step's number is its record's position."""

    schema: DeclaredSchema
    classes: tuple[str, ...] | None = None
    count: int
    size: int
    """The bytes to read."""
    stored_size: int = 0
    """About what the pack will take, or 0 if that cannot be told."""
    report: Report
    """What listing the source found. Its bad files are not among the steps."""
    understood: dict[str, str]
    """For the summary: what makes a "record", where the "labels" come from, and which files are "unused"."""
    share_listed = 1.0
    """Less if a dry run has looked at only the start of a table."""
    fingerprint: str
    """Of the contents, as far as is known without reading them; the same on every machine."""
    stamp: str = ""
    """Changes when a file is touched."""
    signatures: NDArray | None = None
    """For each step, 16 bytes that stay the same for as long as its files and its labels do."""
    compress: str | None = None
    """The default, where the fields alone would suggest another."""
    shuffled_by_default = False
    seed: int | None = None
    """With which its records are shuffled already, if it joins the parts of a build."""
    one_record_per_step = True
    """And in order."""

    @abstractmethod
    def read(self, steps: Sequence[int], workspace: Workspace) -> Generator[Piece, None, None]:
        """Carry out one step or more. With `one_record_per_step`, they follow each other without a gap."""

    def trial(self, workspace: Workspace) -> Generator[Piece, None, None]:
        """For a dry run, which stops it soon. The pieces' sizes say how much of the source they stand for."""
        return self.read(range(self.count), workspace)

    def for_part(self, number: int, parts: int) -> "Source":
        """What to send to the worker that builds one part."""
        return self

    def check_appendable(self, base: StoredPack) -> None:  # noqa: B027
        """Raise if this source has been added to the pack already."""


def add_bad_file(report: Report, name: str, reason: str) -> None:
    """For one that the listing shows. It gets no step, so that the records' order does not depend on it."""
    if len(report.skipped) < _MOST_NAMED:
        report.skipped.append({"name": name, "reason": reason, "position": 0})
    else:
        report.ignored[f"bad files beyond the first {_MOST_NAMED:,}"] += 1


def bad_files(report: Report, remedy: str) -> BadFilesError:
    files = [(entry["name"], entry["reason"]) for entry in report.to_json()["skipped"]]
    lines = [printable(f"  {name}: {reason}") for name, reason in files[:_BAD_FILES_IN_MESSAGE]]
    if len(files) > len(lines):
        lines.append(f"  and {len(files) - len(lines):,} more, in this error's `files`")
    return BadFilesError(
        f"{counted(len(files), 'file')} cannot be used, so nothing was published. {remedy}\n" + "\n".join(lines), files
    )


def digest_of(values: Iterable[object]) -> str:
    digest = xxh3_128()
    for value in values:
        digest.update(ascii(value).encode())
    return digest.hexdigest()


def file_stamp(path: str | os.PathLike[str]) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def field_names_for(columns: Iterable[str], taken: Iterable[str], report: Report) -> dict[str, str]:
    """A field's name for each column. Names that batches or the build use get an underscore, and a note."""
    columns = list(columns)
    blocked = {*RESERVED_NAMES, *taken}
    names = {}
    for column in columns:
        name = column
        while name in blocked or (name != column and name in columns):
            name += "_"
        if name != column:
            report.notes.append(f"The column {column!r} is stored as {name!r}, because its name is reserved.")
        names[column] = name
        blocked.add(name)
    return names
