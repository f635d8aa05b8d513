"""What all sources share: what a build needs from them, and preparing their pieces on threads."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadFilesError, BadMediaError, MisalignedError, UsageError
from packfmt.base.text import MIB, counted, printable
from packfmt.codecs.image.encode import EncodedImage
from packfmt.codecs.video.frames import EncodedVideo
from packfmt.fields import DeclaredSchema, Schema
from packfmt.fields.schema import RESERVED_NAMES
from packfmt.format.records import Records
from packfmt.format.report import Report
from packfmt.reading.stored import StoredPack
from packfmt.writing.encoded import records_of

NOTHING_LEFT = "Nothing else is left to pack. Check the source and the flags against the reasons below."
_BAD_FILES_IN_MESSAGE = 20
_MOST_NAMED = 100_000  # bad files in the report, since a manifest's size is limited
_MOST_READ_AHEAD = 128 * MIB
_MOST_TASKS_AHEAD = 256


@dataclass(frozen=True)
class Workspace:
    folder: str
    workers: int
    memory: int
    stopped: Event = field(default_factory=Event)
    """Set once no more results are wanted."""

    @property
    def read_ahead_bytes(self) -> int:
        return min(self.memory, _MOST_READ_AHEAD)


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
    bad_files: Sequence[dict[str, Any]] = ()
    """Those of the report that fail the build, unless they may be skipped."""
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


class Step(NamedTuple):
    position: int
    name: str
    """For the report, if it is bad."""
    prepare: Callable[[], dict[str, Any]]
    """Gives the record's values, ready to store. Raises BadMediaError."""


def in_order(tasks: Iterable[tuple[Callable[[], Piece], int]], workspace: Workspace) -> Generator[Piece, None, None]:
    """In bounded memory: each task comes with the memory that it may hold until its result is taken."""
    pool = ThreadPoolExecutor(workspace.workers, "packfmt-build")
    room = workspace.read_ahead_bytes
    running: deque[tuple[Future[Piece], int]] = deque()
    try:
        for task, weight in tasks:
            running.append((pool.submit(task), weight))
            room -= weight
            while running:
                is_full = len(running) > workspace.workers and (room < 0 or len(running) > _MOST_TASKS_AHEAD)
                if not is_full and not running[0][0].done():
                    break
                room += running[0][1]
                yield running.popleft()[0].result()
        while running:
            yield running.popleft()[0].result()
    finally:
        workspace.stopped.set()
        pool.shutdown(cancel_futures=True)


def piece_of(schema: Schema, steps: list[Step], size: int) -> Piece:
    """Bad steps go into the report. A field that a record lacks is null."""
    rows, positions, report = [], [], Report()
    for step in steps:
        try:
            rows.append(step.prepare())
        except BadMediaError as error:
            report.skipped.append({"name": step.name, "reason": str(error), "position": step.position})
            continue
        except MisalignedError as error:
            raise UsageError(f"{printable(step.name)}: {error}") from error
        positions.append(step.position)
        for value in rows[-1].values():
            if isinstance(value, EncodedVideo):
                report.converted += value.conversions
            elif isinstance(value, EncodedImage) and value.conversion:
                report.converted[value.conversion] += 1
    values = {
        name: [row[name] if name in row else schema.value_fields[name].validate(None) for row in rows]
        for name in schema
    }
    return Piece(records_of(schema, values, np.array(positions, np.int64)), len(steps), size, report)
