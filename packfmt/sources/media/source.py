"""Images, bursts and video files as a source: read in the order in which they lie, prepared on threads."""

import copy
import errno
import io
import json
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from threading import Event
from typing import Any

import numpy as np
from xxhash import xxh3_128, xxh3_128_digest, xxh3_128_hexdigest

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, PackError
from packfmt.base.text import MIB, counted, quoted, some_of
from packfmt.codecs.encoding import Encoded, encode_frames
from packfmt.codecs.video.frames import EncodedVideo
from packfmt.codecs.video.ranges import WHOLE, Range, prepare_ranges
from packfmt.fields import STR, Array, Declared, ImageList, Json
from packfmt.reading.stored import StoredPack
from packfmt.sources.files.kinds import VIDEO
from packfmt.sources.files.tree import Entry, Opener, Tree
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.media.videos import abridged
from packfmt.sources.options import Options
from packfmt.sources.source import Piece, Source, Step, Workspace, in_order, piece_of
from packfmt.storage.files import with_retries
from packfmt.writing.per_frame import of_stored_frames
from packfmt.writing.record_encoder import RecordEncoder

_TASK_BYTES, _TASK_ITEMS = 2 * MIB, 64
_TRIED = {"images": 256, "files": 256, "frames": 16, "videos": 8}
_FRAMES_TRIED = 32
_MORE_IN_AN_ARCHIVE = 64  # so that the time to reach the first counts for little

Openers = dict[str, list[Opener]]
"""By field."""
Staged = tuple[int, Item, Openers]


class MediaSource(Source):
    """The first field is the image or the video, if any. `masks` is where the field "mask" lies, if elsewhere."""

    shuffled_by_default = True
    one_record_per_step = False

    def __init__(self, listing: Listing, masks: Tree | None, encoder: RecordEncoder, options: Options) -> None:
        kind, items = listing.kind, listing.items
        self._kind, self._items, self._tree, self._masks = kind, items, listing.tree, masks
        self._encoder, self._fields, self._primary = encoder, encoder.schema, listing.primary
        self._encoding, self._fps = encoder.encodings.get(listing.primary, options.image_encoding), options.fps
        self._placing, self._annotations, self._text_encoding = listing.placing, options.annotations, options.encoding
        self._first, self._by_frame = 0, listing.by_frame
        self.schema, self.classes = encoder.schema.declared(), listing.classes
        self.report, self.bad_files, self.understood = listing.report, listing.report.skipped, listing.understood
        self.count, self.size = len(items), sum(item.size for item in items)
        raw_type = self._encoding.field.raw_type
        self._raw_bytes = raw_type.nbytes if raw_type else 0
        names_a_codec = self._encoding.field.codec_name != self._encoding.field.default_codec
        is_encoded_anew = options.max_side or options.short_side or options.quality or names_a_codec
        if kind != "videos" and options.raw:
            self.stored_size = self._raw_bytes * sum(len(item.files) for item in items)
        elif kind != "videos" and not is_encoded_anew:
            self.stored_size = self.size
        self.fingerprint, self.signatures = _identities(kind, items)
        self.stamp = xxh3_128_hexdigest(self.signatures.tobytes())
        for tree in filter(None, (listing.tree, masks)):
            tree.entries = []

    def for_part(self, number: int, parts: int) -> Source:
        part = copy.copy(self)
        part.signatures = None  # a worker's files are those of this listing
        part._first = self.count * number // parts
        part._items = self._items[part._first : self.count * (number + 1) // parts]
        part._tree, part._masks = copy.copy(self._tree), copy.copy(self._masks)
        return part

    def check_appendable(self, base: StoredPack) -> None:
        has_keys = base.layout.schema.get("key") == STR and "key" in base.layout.columns
        keys = base.group_of["key"].column("key", np.arange(base.count)).values if has_keys else ()
        if again := sorted(set(keys) & {item.key for item in self._items}):
            raise PackError(
                f"{quoted(base.location)} already has {counted(len(again), 'key')} of this source: {some_of(again)}. "
                "Append only new files, or use --overwrite. To keep both, build another pack and `packfmt merge` them."
            )

    def read(self, steps: Sequence[int], workspace: Workspace) -> Generator[Piece, None, None]:
        return self._read([(step, self._items[step - self._first]) for step in steps], workspace)

    def trial(self, workspace: Workspace) -> Generator[Piece, None, None]:
        """The first records and some from all over, with only the start of each video. An archive cannot be skipped."""
        most = _TRIED[self._kind]
        if self._tree.is_archive:
            spread = range(most if self._kind == "videos" else most * _MORE_IN_AN_ARCHIVE)
        else:
            spread = range(0, self.count, max(self.count // most, 1))
        tried = [(step, self._items[step]) for step in sorted({0, 1, 2, *spread}) if step < self.count]
        if self._kind == "videos":
            tried = [(step, abridged(self._tree, item)) for step, item in tried]
        return self._read([(step, _first_frames(item)) for step, item in tried], workspace)

    def _read(self, items: list[tuple[int, Item]], workspace: Workspace) -> Generator[Piece, None, None]:
        items = [items[at] for at in self._tree.reading_order([item.all_files[0] for _, item in items]).tolist()]
        tasks = _tasks(items, min(_TASK_BYTES, workspace.read_ahead_bytes // 4), self._kind == "videos")
        try:
            yield from in_order(((self._staged(task, workspace), self._weight(task)) for task in tasks), workspace)
        finally:
            for tree in filter(None, (self._tree, self._masks)):
                tree.close()

    def _staged(self, task: list[tuple[int, Item]], workspace: Workspace) -> Callable[[], Piece]:
        staged = [
            (position, item, self._stage(item, workspace, shares_its_file=at > 0 and item.range != WHOLE))
            for at, (position, item) in enumerate(task)
        ]
        return partial(self._prepare_all, staged, workspace.folder)

    def _weight(self, task: list[tuple[int, Item]]) -> int:
        """The memory that a task may hold until its result is taken."""
        if self._kind == "videos":
            return 8 * MIB
        return sum(max(item.size, self._raw_bytes * len(item.files)) for _, item in task)

    def _stage(self, item: Item, workspace: Workspace, *, shares_its_file: bool) -> Openers:
        def staged(tree: Tree, entries: Iterable[Entry]) -> Iterator[Opener]:
            return iter([_guarded(one, workspace.stopped) for one in tree.stage(list(entries), workspace.folder)])

        files = {self._primary: item.files[shares_its_file:], **item.beside}
        masks = {"mask": list(staged(self._masks, files.pop("mask")))} if self._masks else {}
        openers = staged(self._tree, chain.from_iterable(files.values()))
        return {name: list(islice(openers, len(own))) for name, own in files.items()} | masks

    def _prepare_all(self, staged: list[Staged], folder: str) -> Piece:
        @cache
        def videos() -> list[EncodedVideo | BadMediaError]:
            _, _, openers = staged[0]  # the items of a task are ranges of one file
            with openers[self._primary][0]() as file:
                return prepare_ranges(file, [item.range for _, item, _ in staged], self._encoding, self._fps, folder)

        def encode(at: int, item: Item, openers: list[Opener]) -> Encoded | None:
            if self._kind == "files":
                return None
            if self._kind == "images":
                return self._encoder.encode(self._primary, _contents(openers[0]), folder, {})
            if self._kind == "frames":
                burst = encode_frames(_frames(item, openers), self._encoding, self._fps, folder)
                places = item.first_frame + np.arange(len(burst.frames))
                return replace(burst, source_frames=item.source_frames, places=places)
            video = videos()[at]
            if isinstance(video, BadMediaError):
                raise video
            return video

        def prepare(at: int, item: Item, openers: Openers) -> dict[str, Any]:
            try:
                return with_retries(lambda: self._row(item, openers, folder, encode(at, item, openers[self._primary])))
            except OSError as error:
                if error.errno != errno.EIO:  # only a bad sector says something about the file
                    raise
                raise BadMediaError(f"it cannot be read ({error.strerror})") from error

        steps = [
            Step(position, item.key, partial(prepare, at, item, openers))
            for at, (position, item, openers) in enumerate(staged)
        ]
        return piece_of(self._fields, steps, sum(item.size for _, item, _ in staged))

    def _row(self, item: Item, openers: Openers, folder: str, media: Encoded | None) -> dict[str, Any]:
        values, lie_on = item.values, None
        if self._placing and media:
            values, lie_on = self._placing(item, self._encoder.sides_of(media), self._annotations)
        if self._by_frame and isinstance(media, EncodedVideo):
            values = values | self._by_frame(item, media)
        row = {self._primary: media, **values, "key": item.key}
        if lacking := [name for name in self._encoder.media if name not in (self._primary, *item.beside)]:
            raise BadMediaError(f"it has no {lacking[0]} file beside it")
        for name in sorted(item.beside, key=lambda name: name != self._fields.primary):
            first, *others = item.beside[name]
            try:
                row[name] = self._side_value(name, item, list(map(_contents, openers[name])), folder, row)
            except (ValueError, EOFError, RecursionError) as error:
                where = f"among the files from {first.name} on," if others else f"{first.name}:"
                raise BadMediaError(f"{where} {error}") from error
        return self._encoder.aligned(row, lie_on)

    def _side_value(self, name: str, item: Item, files: list[bytes], folder: str, row: dict[str, Any]) -> Any:
        if name in self._fields.media:
            field, primary = self._fields.media[name], row[self._primary]
            are_frames = field.has_frames and (field.holds_ids or item.beside[name][0].kind != VIDEO)
            wanted = _in_seconds(item.range, primary)
            image = self._encoder.encode(name, files if are_frames else files[0], folder, row, wanted)
            must_fit = primary and field.holds_ids and (self._kind == "images" or field.per_frame)
            if must_fit and image.original_size != primary.original_size:
                (height, width), (image_height, image_width) = image.original_size, primary.original_size
                raise BadMediaError(f"its mask is {width}x{height}, but the image is {image_width}x{image_height}")
            return image
        value = _side_value(self.schema[name], files, self._text_encoding)
        if name == "label" and self.classes is not None and not 0 <= value < len(self.classes):
            raise ValueError(f"its label {value} is not among the {len(self.classes)} classes")
        stored = self._fields.value_fields[name].validate(value)
        try:
            if name in self._fields.series:
                of_stored_frames(stored, row[self._primary])
        except BadMediaError as error:
            raise ValueError(f"{error}; give it a row for each frame, or give --keep-as-is {quoted(name)}") from error
        return stored


def _side_value(field: Declared, files: list[bytes], encoding: str | None) -> Any:
    """Raises ValueError."""
    if isinstance(field, Array):
        return np.load(io.BytesIO(files[0]), allow_pickle=False)
    if isinstance(field, Json) or field is bool:
        return json.loads(files[0])
    if field not in (str, int, float):
        return files if isinstance(field, ImageList) else files[0]
    try:
        return field(files[0].decode(encoding or "utf-8-sig"))
    except UnicodeError as error:
        raise ValueError(f"it is not {encoding or 'UTF-8'}; give its encoding with --encoding") from error


def _in_seconds(wanted: Range, first: Encoded | None) -> Range:
    """For a further video, which may have another rate than the first."""
    if wanted == WHOLE or wanted.in_seconds or not isinstance(first, EncodedVideo):
        return wanted
    return Range(first.times[0], first.times[-1] + 1 / first.fps, True)


def _first_frames(item: Item) -> Item:
    return replace(
        item, files=item.files[:_FRAMES_TRIED], beside={name: own[:_FRAMES_TRIED] for name, own in item.beside.items()}
    )


def _frames(item: Item, openers: list[Opener]) -> Iterator[tuple[bytes, int, str]]:
    for entry, number, opener in zip(item.files, item.numbers, openers, strict=False):
        try:
            yield _contents(opener), number, entry.name
        except BadMediaError as error:
            raise BadMediaError(f"{entry.name}: {error}") from error


def _identities(kind: str, items: list[Item]) -> tuple[str, NDArray]:
    """The source's fingerprint, and the items' signatures, which also change when a file is touched."""
    fingerprint, signatures, seen = xxh3_128(), [], Counter[str]()
    for item in items:
        seen[item.key] += 1  # a label list may name a file twice, in equal rows
        files, values = item.all_files, list(map(_exact, item.values.values()))
        sizes = [(entry.name, entry.size) for entry in files]
        text = ascii((kind, item.key, seen[item.key], item.stated_size, sizes, values, *item.frame_of_rows))
        fingerprint.update(text.encode())
        signatures.append(xxh3_128_digest(f"{text}{[entry.stamp for entry in files]}".encode()))
    return fingerprint.hexdigest(), np.array(signatures, "S16")


def _tasks(items: list[tuple[int, Item]], most_bytes: int, are_videos: bool) -> Iterator[list[tuple[int, Item]]]:
    """A task has one video file. Its ranges stay together, since each would otherwise decode it from the start."""
    task: list[tuple[int, Item]] = []
    size = 0
    for position, item in items:
        last = task[-1][1] if task else None
        is_same_file = last and last.files == item.files and WHOLE not in (last.range, item.range)
        if task and ((size >= most_bytes and not is_same_file) or len(task) == _TASK_ITEMS):
            yield task
            task, size = [], 0
        task.append((position, item))
        size += most_bytes if are_videos else item.size
    if task:
        yield task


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


def _exact(value: Any) -> Any:
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value
