"""Preparing records on threads, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from packfmt.base.errors import BadMediaError, MisalignedError, UsageError
from packfmt.base.text import MIB, printable
from packfmt.codecs.image.encode import EncodedImage
from packfmt.codecs.video.frames import EncodedVideo
from packfmt.fields import Schema
from packfmt.format.report import Report
from packfmt.sources.source import Piece, Workspace
from packfmt.writing.record_encoder import records_of

_MOST_READ_AHEAD = 128 * MIB
_MOST_TASKS_AHEAD = 256


class Step(NamedTuple):
    position: int
    name: str
    """For the report, if it is bad."""
    prepare: Callable[[], dict[str, Any]]
    """Gives the record's values, ready to store. Raises BadMediaError."""


def read_ahead_bytes(workspace: Workspace) -> int:
    return min(workspace.memory, _MOST_READ_AHEAD)


def in_order(tasks: Iterable[tuple[Callable[[], Piece], int]], workspace: Workspace) -> Generator[Piece, None, None]:
    """Each task comes with the memory that it may hold until its result is taken."""
    pool = ThreadPoolExecutor(workspace.workers, "packfmt-build")
    room = read_ahead_bytes(workspace)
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
