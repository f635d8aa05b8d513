"""Images, bursts and video files as a source: read in the order in which they lie, prepared on threads."""

import copy
import errno
import json
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from threading import Event
from typing import Any, TypeVar

import numpy as np
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, PackError
from packfmt.base.text import MIB, counted, quoted, some_of
from packfmt.building.options import Options
from packfmt.building.sources.items import Item
from packfmt.building.sources.side_files import side_value
from packfmt.building.sources.source import Piece, Source, Workspace, digest_of
from packfmt.building.sources.tree import Opener, Tree
from packfmt.codecs.deep import prepare_deep
from packfmt.codecs.masks import prepare_mask
from packfmt.codecs.prepare import Picture, prepare_image
from packfmt.codecs.video import EncodedVideo, collect_frames, frame_encoder
from packfmt.codecs.video_cuts import WHOLE, prepare_ranges
from packfmt.format.limits import MAX_VALUE_BYTES
from packfmt.format.report import Tally
from packfmt.format.schema import Image, Json, Mask, Schema, fixed_bytes, is_media, raw_array
from packfmt.reading.stored import StoredPack
from packfmt.storage.files import with_retries
from packfmt.writing.columns import checked_value, records_of
from packfmt.writing.coordinates import has_coordinates, stored_coordinates
from packfmt.writing.stale import seems_to_hold_coordinates, stale_note

_TASK_BYTES, _TASK_ITEMS = 2 * MIB, 64
_MOST_READ_AHEAD, _MOST_TASKS_AHEAD = 128 * MIB, 256

Result = TypeVar("Result")
Staged = tuple[int, Item, list[Opener]]


class MediaSource(Source):
    """The first field of `schema` is the image or the video. `masks` is where the field "mask" lies, if elsewhere.

    `suspects` names the fields that would be stale if a picture were turned (True), or only resized (False).
    """

    mixed_by_default = True
    one_record_per_step = False

    def __init__(
        self,
        kind: str,
        trees: tuple[Tree, Tree | None],
        items: list[Item],
        schema: Schema,
        classes: Sequence[str] | None,
        options: Options,
        tally: Tally,
        suspects: Mapping[bool, list[str]],
    ) -> None:
        self._suspects = suspects
        self._kind, (self._tree, self._masks), self._items = kind, trees, items
        self._encoding, self._fps = options.encoding, options.fps
        self._first = 0
        self.schema, self.classes, self.tally = schema, None if classes is None else tuple(classes), tally
        self.count, self.size = len(items), sum(item.size for item in items)
        self._raw_bytes = fixed_bytes(raw) if (raw := raw_array(next(iter(schema.values())))) else 0
        if kind != "videos" and options.raw:
            self.stored_size = self._raw_bytes * sum(len(item.files) for item in items)
        elif kind != "videos" and not (
            options.max_side or options.short_side or options.quality or options.codec == "h264"
        ):
            self.stored_size = self.size
        files = [entry for item in items for entry in (*item.files, *item.beside.values())]
        values = ((item.key, len(item.files), [_exact(value) for value in item.values.values()]) for item in items)
        self.fingerprint = digest_of([kind, digest_of(values), digest_of((e.name, e.size) for e in files)])
        self.signatures = _signatures(kind, items)
        self.stamp = xxh3_128_hexdigest(self.signatures.tobytes())
        for tree in filter(None, trees):
            tree.entries = []

    def for_part(self, number: int, parts: int) -> Source:
        part = copy.copy(self)
        part.signatures = None  # a worker's files are those of this listing
        part._first = self.count * number // parts
        part._items = self._items[part._first : self.count * (number + 1) // parts]
        part._tree, part._masks = copy.copy(self._tree), copy.copy(self._masks)
        return part

    def check_appendable(self, base: StoredPack) -> None:
        has_keys = base.layout.schema.get("key") is str and "key" in base.layout.columns
        keys = base.column("key", np.arange(base.count)).values if has_keys else ()
        if again := sorted(set(keys) & {item.key for item in self._items}):
            raise PackError(
                f"{quoted(base.location)} already has {counted(len(again), 'key')} of this source: {some_of(again)}. "
                "Append only new files, or use --overwrite. To keep both, build another pack and `packfmt merge` them."
            )

    def read(self, steps: Sequence[int], workspace: Workspace) -> Generator[Piece, None, None]:
        items = [self._items[step - self._first] for step in steps]
        order = self._tree.reading_order([item.files[0] for item in items])
        pool, stopped = ThreadPoolExecutor(workspace.workers, "packfmt-build"), Event()
        running: deque[tuple[Future[Piece], int]] = deque()
        room = min(workspace.memory, _MOST_READ_AHEAD)
        try:
            in_order = [(steps[at], items[at]) for at in order.tolist()]
            for task in _tasks(in_order, min(_TASK_BYTES, room // 4), self._kind == "videos"):
                staged = [
                    (position, item, self._stage(item, workspace.folder, at > 0 and item.range != WHOLE))
                    for at, (position, item) in enumerate(task)
                ]
                running.append((pool.submit(self._prepare_all, staged, workspace.folder, stopped), self._weight(task)))
                room -= running[-1][1]
                while running and (
                    running[0][0].done()
                    or (len(running) > workspace.workers and (room < 0 or len(running) > _MOST_TASKS_AHEAD))
                ):
                    room += running[0][1]
                    yield running.popleft()[0].result()
            while running:
                yield running.popleft()[0].result()
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
            for tree in filter(None, (self._tree, self._masks)):
                tree.close()

    def _weight(self, task: list[tuple[int, Item]]) -> int:
        """The memory that a task may hold until its result is taken."""
        if self._kind == "videos":
            return 8 * MIB
        return sum(max(item.size, self._raw_bytes * len(item.files)) for _, item in task)

    def _stage(self, item: Item, folder: str, shares_its_file: bool) -> list[Opener]:
        if item.problem or any(entry.size > MAX_VALUE_BYTES for entry in item.files if self._kind != "videos"):
            item.problem = item.problem or "it is larger than the limit of 2 GiB"
            return []
        files = [] if shares_its_file else item.files
        if not self._masks:
            return self._tree.stage([*files, *item.beside.values()], folder)
        return self._tree.stage(files, folder) + self._masks.stage(list(item.beside.values()), folder)

    def _prepare_all(self, staged: list[Staged], folder: str, stopped: Event) -> Piece:
        rows, positions, tally = [], [], Tally()
        staged = [(position, item, [_guarded(one, stopped) for one in openers]) for position, item, openers in staged]
        videos = cache(partial(self._videos, staged, folder))
        for at, (position, item, openers) in enumerate(staged):
            try:
                if item.problem:
                    raise BadMediaError(item.problem)
                media = _unless_unreadable(partial(self._media, item, openers, folder, videos, at))
                rows.append(_unless_unreadable(partial(self._row, item, openers, media)))
                positions.append(position)
                tally.converted += (
                    media.conversions if isinstance(media, EncodedVideo) else Counter(filter(None, [media.conversion]))
                )
                tally.notes += [note for note in self._stale_notes(item, rows[-1], media) if note not in tally.notes]
            except BadMediaError as error:
                tally.skipped.append({"name": item.key, "reason": str(error), "position": position})
        values = {
            name: [row[name] if name in row else checked_value(field, None) for row in rows]
            for name, field in self.schema.items()
        }
        records = records_of(self.schema, values, np.array(positions, np.int64))
        return Piece(records, len(staged), sum(item.size for _, item, _ in staged), tally)

    def _videos(self, staged: list[Staged], folder: str) -> list[EncodedVideo | BadMediaError]:
        """The items of a task are ranges of one file."""
        with staged[0][2][0]() as file:
            return prepare_ranges(file, [item.range for _, item, _ in staged], self._encoding, self._fps, folder)

    def _media(
        self, item: Item, openers: list[Opener], folder: str, videos: Callable[[], list[Any]], at: int
    ) -> Picture | EncodedVideo:
        if self._kind == "images":
            prepare = prepare_image if self._encoding.dtype == "uint8" else prepare_deep
            return prepare(_contents(openers[0]), self._encoding)
        if self._kind == "frames":
            return collect_frames(self._frames(item, openers), self._encoding, self._fps, folder)
        video: EncodedVideo | BadMediaError = videos()[at]
        if isinstance(video, BadMediaError):
            raise video
        return video

    def _row(self, item: Item, openers: list[Opener], media: Picture | EncodedVideo) -> dict[str, Any]:
        row = {next(iter(self.schema)): media, **item.values, "key": item.key}
        for (name, entry), opener in zip(item.beside.items(), openers[len(openers) - len(item.beside) :], strict=True):
            try:
                row[name] = self._side_file(name, _contents(opener), media)
            except (ValueError, EOFError, RecursionError) as error:
                raise BadMediaError(f"{entry.name}: {error}") from error
        for name, field in self.schema.items():
            if is_media(field) and name not in row:
                raise BadMediaError(f"it has no {name} file beside it")
        try:
            return row | stored_coordinates(self.schema, row) if has_coordinates(self.schema) else row
        except ValueError as error:
            raise BadMediaError(str(error)) from error

    def _stale_notes(self, item: Item, row: Mapping[str, Any], media: Picture | EncodedVideo) -> list[str]:
        is_turned = getattr(media, "orientation", 1) != 1
        if not is_turned and media.size == media.original_size:
            return []
        groups = [self._suspects[is_turned]]
        for name in item.beside:
            value = json.loads(row[name]) if isinstance(self.schema[name], Json) else row[name]
            if not is_media(self.schema[name]) and seems_to_hold_coordinates([name], value, also_relative=is_turned):
                groups.append([name])
        return [stale_note(names) for names in groups if names]

    def _side_file(self, name: str, data: bytes, media: Picture | EncodedVideo) -> Any:
        field = self.schema[name]
        if isinstance(field, Mask):
            return prepare_mask(data, media if isinstance(media, Picture) else None)
        if isinstance(field, Image):
            return prepare_image(data, replace(self._encoding, raw=None, channels=3, dtype="uint8"))
        value = side_value(field, data)
        if name == "label" and self.classes is not None and not 0 <= value < len(self.classes):
            raise ValueError(f"its label {value} is not among the {len(self.classes)} classes")
        return checked_value(field, value)

    def _frames(self, item: Item, openers: list[Opener]) -> Iterator[tuple[Picture, int]]:
        encode = frame_encoder(self._encoding)
        for entry, number, opener in zip(item.files, item.numbers, openers, strict=False):
            try:
                picture = encode(_contents(opener))
            except BadMediaError as error:
                raise BadMediaError(f"{entry.name}: {error}") from error
            yield picture, number


def _signatures(kind: str, items: list[Item]) -> NDArray:
    signatures, seen = [], Counter[str]()
    for item in items:
        files = [(entry.name, entry.size, entry.stamp) for entry in (*item.files, *item.beside.values())]
        seen[item.key] += 1  # a label list may name a file twice, in equal rows
        facts = (kind, item.key, seen[item.key], item.problem, files, list(map(_exact, item.values.values())))
        signatures.append(xxh3_128_digest(ascii(facts).encode()))
    return np.array(signatures, "S16")


def _tasks(items: list[tuple[int, Item]], most_bytes: int, are_videos: bool) -> Iterator[list[tuple[int, Item]]]:
    """A task has one video file. Its ranges stay together, since each would otherwise decode it from the start."""
    task: list[tuple[int, Item]] = []
    size = 0
    for position, item in items:
        if task and (
            (size >= most_bytes and not _are_ranges_of_one_file(task[-1][1], item)) or len(task) == _TASK_ITEMS
        ):
            yield task
            task, size = [], 0
        task.append((position, item))
        size += most_bytes if are_videos else item.size
    if task:
        yield task


def _are_ranges_of_one_file(first: Item, second: Item) -> bool:
    return first.files == second.files and WHOLE not in (first.range, second.range)


def _guarded(opener: Opener, stopped: Event) -> Opener:
    def guarded() -> Any:
        if stopped.is_set():
            raise BadMediaError("the build has stopped")
        try:
            return opener()
        except (FileNotFoundError, PermissionError) as error:
            raise BadMediaError(f"it cannot be opened ({error.strerror})") from error

    return guarded


def _contents(opener: Opener) -> bytes:
    with opener() as file:
        return file.read()


def _unless_unreadable(prepare: Callable[[], Result]) -> Result:
    """A bad sector makes a bad file. Any other failure says nothing about the file, and stops the build."""
    try:
        return with_retries(prepare)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        raise BadMediaError(f"it cannot be read ({error.strerror})") from error


def _exact(value: Any) -> Any:
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value
