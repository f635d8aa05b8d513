"""Giving a pack's contents back as files."""

import contextlib
import errno
import io
import json
import os
import re
import shutil
import stat
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, offsets_of, pieces, stretch_offsets
from packfmt.base.bfloat16 import portable_dtype
from packfmt.base.errors import BadMediaError, PackError, file_errors
from packfmt.base.progress import Progress, progress_display
from packfmt.base.text import MIB, quoted
from packfmt.codecs.image.bands import NPY_START
from packfmt.codecs.image.decode import TIFF_STARTS, opened
from packfmt.codecs.registry import codec_for
from packfmt.codecs.video.h264_streams import write_mp4
from packfmt.fields import INT, STR, ArrayType, ImageFiles
from packfmt.fields.instance_masks import Runs
from packfmt.fields.pixels import TILES
from packfmt.format.records import Records
from packfmt.reading.copying import read_for_copy
from packfmt.reading.manifests import readers_of_packs
from packfmt.reading.pack import Pack, open_pack
from packfmt.reading.selection import Selection
from packfmt.reading.values import loaded_column, loaded_values, record_dicts, stored_frames
from packfmt.storage.access import Readers
from packfmt.storage.durable import replace_file, try_lock
from packfmt.storage.paths import local_path

_TABLE = "records.jsonl"
_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "JPEG2000": ".jp2"}
_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".webp", ".avif")
# Windows drops a dot or a space at the end of a name, and takes names such as aux.jpg for devices.
_BEFORE_A_DEVICE = r"(?<![^/])(?=(con|prn|aux|nul|com\d|lpt\d) *([./]|$))"
_UNSAFE_ON_WINDOWS = rf'[\0-\37\\:*?"<>|]|(?<=[^/])[. ](?=/|$)|{_BEFORE_A_DEVICE}'
_UNSAFE = re.compile(_UNSAFE_ON_WINDOWS if os.name == "nt" else r"\0", re.I)
_SUFFIX = re.compile(r"\.(3gp|[a-z][a-z0-9]{1,3})$", re.I)
_LONGEST_NAME, _LONGEST_PATH, _MOST_FOLDERS = 255, 2000, 64
_STEP_BYTES = 32 * MIB


def extract(pack: Pack | str | os.PathLike[str], folder: str | os.PathLike[str], *, progress: bool = False) -> int:
    """Write a pack's contents into a new or empty folder. Returns the number of files.

    Images go under their keys with their stored bytes, videos as folders of frames or as MP4 files, fixed-shape
    arrays as NAME.npy, and whatever the paths do not tell as records.jsonl. No file appears before all are whole.
    """
    selection = open_pack(pack).selection
    readers = readers_of_packs((stored.storage for stored in selection.packs), [folder])
    with file_errors(folder, "run the same command again"), progress_display(progress) as display:
        return _fill_folder(local_path(folder), selection, readers, display)


def _fill_folder(folder: str, selection: Selection, readers: Readers, progress: Progress) -> int:
    """The work lies inside `folder`, which may be a mount point, and nothing outside the work is ever removed."""
    is_new = not os.path.isdir(folder)
    work = os.path.join(folder, f"extract-{selection.identity}.partial")
    files, count_file = os.path.join(work, "files"), os.path.join(work, "count")
    os.makedirs(folder, exist_ok=True)
    if is_new:
        readers.limit(folder)
    if set(os.listdir(folder)) - {os.path.basename(work), "lost+found"} and not os.path.exists(count_file):
        raise PackError(f"{quoted(folder)} is not empty. Extract into a new folder, so that nothing is replaced.")
    os.makedirs(work, exist_ok=True)
    readers.limit(work)
    with open(os.path.join(work, "lock"), "ab") as lock:
        if not try_lock(lock.fileno()):
            raise PackError(f"Another extract is writing {quoted(folder)}. Wait for it, or choose another folder.")
        if not os.path.exists(count_file):  # otherwise an earlier run was stopped while it moved the files
            try:
                replace_file(count_file, str(_write_files(selection, progress, files)).encode())
            except BaseException:
                shutil.rmtree(work, ignore_errors=True)  # the disk may be full
                raise
        with open(count_file) as file:
            count = int(file.read())
        if os.path.isdir(files):
            _move_all(files, folder, readers)
    shutil.rmtree(work)
    return count


def _move_all(files: str, folder: str, readers: Readers) -> None:
    for name in os.listdir(files):
        source, target = os.path.join(files, name), os.path.join(folder, name)
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, "It is in the way of an extracted file", target)
        readers.limit(source)
        os.rename(source, target)


def _write_files(selection: Selection, progress: Progress, folder: str) -> int:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder)
    os.mkdir(folder)
    output = _Output(folder, selection)
    progress.stage("Extracting", len(selection))
    every = np.arange(len(selection))
    steps = offsets_of(selection.record_memory())[:-1] // _STEP_BYTES
    for numbers in pieces(every, stretch_offsets(steps)):
        records = selection.gather(numbers, lambda part: read_for_copy(part.pack, part.records))
        output.add(numbers, records.raise_damage())
        progress.advance(len(numbers))
    return output.files


class _Output:
    def __init__(self, folder: str, selection: Selection) -> None:
        self._folder, self._selection = folder, selection
        schema = selection.schema
        self._media = list(schema.media)
        self._arrays = {
            name: field.fixed
            for name, field in schema.value_fields.items()
            if field.fixed and field.fixed.shape and name not in selection.nullable and not field.per_frame
        }
        self._others = [name for name in schema if name not in self._media and name not in self._arrays]
        self.files = 0
        self._last_numbers: dict[tuple[str, str, bool], int] = {}
        self._array_paths = {
            name: self._create(_safe(name.replace("/", "_")) + ".npy", _npy_header(kind, len(selection)))
            for name, kind in self._arrays.items()
        }
        self._table = self._create(_TABLE, b"") if self._others and not self._paths_tell_all() else None

    def _paths_tell_all(self) -> bool:
        """Whether each file is named as its key, and the labels are the class folders that the keys start with."""
        selection = self._selection
        types = {name: selection.schema[name] for name in self._others}
        if not self._media or selection.nullable or types not in ({"key": STR}, {"key": STR, "label": INT}):
            return False
        records = selection.read(np.arange(len(selection)), self._others)
        keys = records.column("key").values.tolist()
        if len(set(keys)) < len(keys) or any(key != _safe(key) for key in keys):
            return False
        if selection.schema.media[self._media[0]].has_key_frames and any(key != _mp4_name(key) for key in keys):
            return False
        if "label" not in self._others:
            return True
        names = dict(enumerate(selection.classes or ()))
        pairs = zip(keys, records.column("label").values.tolist(), strict=True)
        return all(key.split("/")[0] == names.get(label) for key, label in pairs)

    def add(self, numbers: NDArray, records: Records) -> None:
        selection, schema = self._selection, self._selection.schema
        with_files = {name: field for name, field in schema.items() if isinstance(field, ImageFiles)}
        others = [name for name in self._others if name not in (*schema.instance_masks, *schema.series, *with_files)]
        rows = record_dicts(selection, numbers, records, others, decode=False) or [{} for _ in numbers]
        for name in set(schema.instance_masks).difference(schema.series):
            for row, stored in zip(rows, records.column(name).values, strict=True):
                row[name] = _as_coco(stored)
        for at, row in enumerate(rows):
            key = row.get("key")
            stem = _safe(key) if isinstance(key, str) else f"{numbers[at]:09d}"
            for name, field in with_files.items():
                start, files = (
                    f"{_safe(name)}/{os.path.splitext(stem)[0]}",
                    field.files_in(records.column(name).values[at]),
                )
                row[name] = [self._create(f"{start}.{n}{_suffix(file)}", file) for n, file in enumerate(files)]
            for name in schema.series:
                row[name] = self._write_series(numbers[at : at + 1], name, stem)
            for name in self._media:
                try:
                    row[name] = self._write_media(records, at, name, stem)
                except BadMediaError as error:
                    raise self._selection.damage(numbers[at], name, error).error() from error
        for name, path in self._array_paths.items():
            self._append(path, _npy_bytes(loaded_column(self._selection, records.column(name), name)))
        if self._table:
            self._append(self._table, "".join(json.dumps(row, default=_jsonable) + "\n" for row in rows).encode())

    def _write_series(self, number: NDArray, name: str, stem: str) -> Any:
        """Gives what the table is to hold: the path of an array, or else a value for each frame."""
        selection, records = self._selection, self._selection.read(number, [name])
        if name in selection.schema.instance_masks:
            return list(map(_as_coco, stored_frames(selection, records, name).values))
        (frames,) = loaded_values(selection, records, name)
        if isinstance(frames, list):
            return frames
        header = _npy_header(ArrayType(frames.dtype, frames.shape[1:]), len(frames))
        return self._create(f"{_safe(name)}/{os.path.splitext(stem)[0]}.npy", header + _npy_bytes(frames))

    def _write_media(self, records: Records, at: int, name: str, stem: str) -> str:
        field, media = self._selection.schema.media[name], records.media[name]
        if name != self._media[0]:
            stem = f"{_safe(name)}/{os.path.splitext(stem)[0]}"
        size = (int(media.metadata["height"][at]), int(media.metadata["width"][at]))
        if field.has_key_frames:
            path = self._create(_mp4_name(stem), b"")
            with open(os.path.join(self._folder, path), "r+b") as file:
                write_mp4(file, media.images[at], size, media.metadata["time"][at], media.metadata["fps"][at])
            return path
        has_name = not field.holds_ids and name == self._media[0] and "key" in self._others
        suffix = os.path.splitext(stem)[1].lower() if has_name and media.frames is None else ""
        files = (codec_for(field).as_file(data, size, suffix) for data in media.images[at])
        if media.frames is not None:
            folder = self._free_path(stem)
            numbers = media.metadata["number"][at]
            numbers = numbers if (np.diff(numbers) > 0).all() and numbers[0] >= 0 else range(len(numbers))
            for number, data in zip(numbers, files, strict=True):
                self._create(f"{folder}/{number:06d}{_suffix(data)}", data)
            return folder
        data = next(files)
        has_name &= suffix == ".npy" or not data.startswith(NPY_START)  # no viewer opens that under another name
        if has_name and field.codec == TILES and suffix in _LOSSY_SUFFIXES:
            return self._create(stem[: -len(suffix)] + _suffix(data), data)
        return self._create(stem if has_name else stem + _suffix(data), data)

    def _create(self, name: str, data: bytes) -> str:
        name = self._free_path(name)
        os.makedirs(os.path.dirname(os.path.join(self._folder, name)), exist_ok=True)
        with open(os.path.join(self._folder, name), "xb") as file:
            file.write(data)
        self.files += 1
        return name

    def _append(self, name: str, data: bytes) -> None:
        with open(os.path.join(self._folder, name), "ab") as file:
            file.write(data)

    def _free_path(self, name: str) -> str:
        """The name, numbered where it is taken, through real folders only."""
        parts, path = name.split("/"), ""
        for depth, part in enumerate(parts, 1):
            is_folder = depth < len(parts)
            number = self._last_numbers.get((path, part, is_folder), 1)
            while self._is_taken(f"{path}{_numbered(part, number)}", is_folder):
                number += 1
                self._last_numbers[path, part, is_folder] = number
            path += _numbered(part, number) + "/"
        return path.removesuffix("/")

    def _is_taken(self, name: str, for_a_folder: bool) -> bool:
        try:
            mode = os.lstat(os.path.join(self._folder, name)).st_mode
        except FileNotFoundError:
            return False
        return not (for_a_folder and stat.S_ISDIR(mode))


def _as_coco(stored: bytes) -> list[dict[str, Any]] | None:
    return Runs.parse(stored).to_coco() if stored else None


def _mp4_name(key: str) -> str:
    """A folder of frames may have a dot in its name, and keeps what follows that."""
    return _safe(_SUFFIX.sub("", key) + ".mp4")


def _numbered(name: str, number: int) -> str:
    if number == 1:
        return name
    stem, suffix = os.path.splitext(_shortened(name, _LONGEST_NAME - 12))
    return f"{stem}~{number}{suffix}"


def _shortened(name: str, length: int) -> str:
    return os.fsdecode(os.fsencode(name)[-length:])


def _safe(key: str) -> str:
    """A relative path that cannot lead out of its folder. Of one too long or too deep, the end is kept."""
    parts = _UNSAFE.sub("_", _shortened(key, _LONGEST_PATH)).split("/")
    parts = [part for part in parts if part not in ("", ".")][-_MOST_FOLDERS:]
    return "/".join("__" if part == ".." else _shortened(part, _LONGEST_NAME) for part in parts) or "_"


def _suffix(data: bytes) -> str:
    if data.startswith(NPY_START):
        return ".npy"
    if data.startswith(TIFF_STARTS):
        return ".tiff"
    try:
        with opened(data) as image:
            return _SUFFIXES.get(image.format or "", f".{image.format}".lower())
    except BadMediaError:
        return ".bin"


def _npy_header(item: ArrayType, count: int) -> bytes:
    buffer = io.BytesIO()
    metadata = {"descr": portable_dtype(item.dtype).str, "fortran_order": False, "shape": (count, *item.shape)}
    np.lib.format.write_array_header_1_0(buffer, metadata)
    return buffer.getvalue()


def _npy_bytes(values: NDArray) -> bytes:
    return values.astype(portable_dtype(values.dtype), copy=False).tobytes()


def _jsonable(value: Any) -> Any:
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, bytes):
        return value.hex()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
