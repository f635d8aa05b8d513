"""Writing a pack from Python."""

import os
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import MisalignedError, PackError, UsageError, file_errors
from packfmt.base.progress import Progress
from packfmt.base.text import MIB, quoted, some_of
from packfmt.codecs.image.encode import Encoding, check_quality
from packfmt.codecs.video.frames import check_fps
from packfmt.codecs.video.h264_encoder import check_h264_settings
from packfmt.fields import Column, Declared, Schema
from packfmt.fields.array import checked_array
from packfmt.fields.pixels import TILES
from packfmt.format.records import memory_of
from packfmt.format.report import Report
from packfmt.transforms.arguments import Colour, rgb
from packfmt.writing.assembler import Assembler, PackSettings
from packfmt.writing.encoded import records_of
from packfmt.writing.record_encoder import RecordEncoder
from packfmt.writing.staging import Staging

_HELD_RECORDS, _HELD_BYTES = 1024, 8 * MIB


class Writer(AbstractContextManager["Writer"]):
    """Writes records, and publishes the pack when it is closed. After an exception nothing is published.

        with packfmt.Writer("train.pack", {"image": packfmt.Image(), "label": int}) as writer:
            writer.write({"image": "cat.jpg", "label": 3})

    Image files keep their bytes. Pixels are stored as PNG, or as JPEG if `quality` is given.
    A record that is refused leaves the writer as it was. The other keywords are those of `build`.
    """

    def __init__(
        self,
        dst: str | os.PathLike[str],
        schema: Mapping[str, Declared],
        *,
        classes: Sequence[str] | None = None,
        shuffle: bool = False,
        seed: int = 0,
        quality: int | None = None,
        compress: str | None = None,
        shard_size: int | str | None = None,
        memory: int | str = "2GiB",
        append: bool = False,
        overwrite: bool = False,
        fps: float | None = None,
        gop: int | None = None,
        crf: int | None = None,
        apply_exif: bool = True,
        annotations: str | None = None,
        background: Colour | None = None,
        interpolation: Mapping[str, str] | None = None,
        keep_as_is: Sequence[str] = (),
    ) -> None:
        self._schema = Schema(schema)
        self.schema = self._schema.declared()
        encoding = Encoding(
            quality=quality,
            apply_exif=bool(apply_exif),
            background=None if background is None else rgb("background", background),
            gop=gop,
            crf=crf,
            keeps_files=True,
        )
        _check_media_options(self._schema, encoding, fps)
        self._encoder = RecordEncoder(
            self._schema,
            encoding,
            fps=fps,
            annotations=annotations,
            interpolation=interpolation,
            keep_as_is=keep_as_is,
            resizes_masks=False,
        )
        if classes is not None and (isinstance(classes, str) or not all(isinstance(name, str) for name in classes)):
            raise UsageError(f"classes must be a list of names, not {classes!r:.60}.")
        settings = PackSettings.choose(self._schema, seed if shuffle else None, shard_size, memory, compress)
        self._held: list[dict[str, Any]] = []
        self._held_bytes = self._count = 0
        self._published = False
        self._lock = threading.RLock()
        with file_errors(dst):
            self._staging = Staging(dst, append=append, overwrite=overwrite)
            try:
                self._staging.start(None)
                if base := self._staging.base:
                    classes = base.contents.classes if classes is None else classes
                    self._encoder.also_keep(base.contents.report.get("keep_as_is", []))
                self._assembler = Assembler(
                    self._staging, self._schema, classes, settings, Progress(), arrive_sorted=not shuffle
                )
            except BaseException:
                self._staging.close()
                raise
        self._release = weakref.finalize(self, _release, self._assembler, self._staging, os.getpid())

    def __exit__(self, kind: type | None, *exception: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    def __len__(self) -> int:
        return self._count + len(self._held)

    def write(self, record: Mapping[str, Any]) -> None:
        """Add one record. None stands for a missing value in any field but media."""
        self._check_names(record)
        checked = self._checked(record, {}, len(self))
        with self._writing():
            self._held.append(checked)
            self._held_bytes += sum(memory_of(getattr(v, "frames", v)) for v in checked.values())
            if len(self._held) >= _HELD_RECORDS or self._held_bytes >= _HELD_BYTES:
                self._flush()

    def write_batch(self, columns: Mapping[str, Any]) -> None:
        """Add many records, given as an array or a list for each field."""
        self._check_names(columns)
        counts = {
            name: len(values) if hasattr(values, "__len__") and not isinstance(values, str | bytes) else None
            for name, values in columns.items()
        }
        count = next(iter(counts.values()))
        if count is None or len(set(counts.values())) > 1:
            raise UsageError(f"write_batch needs a list or an array of one length for each field, not {counts}.")
        if not count:
            return
        arrays = {name: self._whole(name, columns[name], count) for name in self.schema}
        whole = {name: array for name, array in arrays.items() if array is not None}
        others = [name for name in self.schema if name not in whole]
        rows = []
        for at, values in enumerate(zip(*(columns[name] for name in others), strict=True)):
            ready = {name: array[at] for name, array in whole.items()} if self._encoder.media else {}
            rows.append(self._checked(dict(zip(others, values, strict=True)), ready, len(self) + at))
        checked = {name: [row[name] for row in rows] for name in others}
        with self._writing():
            self._flush()
            self._add(count, checked, whole)

    def close(self) -> None:
        """Publish the pack."""
        if not self._published:
            with self._writing():
                self._flush()
                self._assembler.finish(Report(keep_as_is=self._encoder.keep_as_is))
                self._published = True
            self._release()

    def abort(self) -> None:
        """Give up, and leave the destination as it was."""
        self._release()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock:
            self._check_open()
            try:
                with file_errors(self._staging.destination, "write it again"):
                    yield
            except BaseException:
                self.abort()
                raise

    def _check_open(self) -> None:
        if not self._release.alive:
            state = "is closed" if self._published else "stopped early, and published nothing"
            raise PackError(f"The writer of {quoted(self._staging.destination)} {state}. Make a new Writer.")

    def _check_names(self, record: Mapping[str, Any]) -> None:
        self._check_open()
        if not isinstance(record, Mapping):
            raise UsageError(f"Give a dict with the fields {some_of(list(self.schema))}, not {type(record).__name__}.")
        if missing := [name for name in self.schema if name not in record]:
            raise UsageError(f"Record {len(self)} lacks {some_of(missing)}. Give every field; None is a missing value.")
        if len(record) > len(self.schema):
            extra = [name for name in record if name not in self.schema]
            raise UsageError(
                f"Record {len(self)} has {some_of(extra)}, which the schema lacks. Add it or leave it out."
            )

    def _checked(self, record: Mapping[str, Any], ready: Mapping[str, Any], number: int) -> dict[str, Any]:
        """A record's values as they are stored. Those of `ready` have been checked already."""
        encoder, row, name = self._encoder, dict(ready), None
        try:
            encoder.check_size(record)
            for name in encoder.media:
                row[name] = encoder.encode(name, record[name], self._staging.work, row)
            for name, value in record.items():
                if name not in row:
                    row[name] = self._schema.value_fields[name].validate(value)
            name = None
            return encoder.aligned(row)
        except MisalignedError as error:
            raise UsageError(f"Record {number}: {error}") from error
        except (ValueError, TypeError) as error:
            field = "" if name is None else f", field {name!r} ({self._schema[name]})"
            raise UsageError(f"Record {number}{field}: {error}. Correct the value or the schema.") from error

    def _whole(self, name: str, values: Any, count: int) -> NDArray | None:
        """A field's values checked as one array, if they are one. Otherwise they are checked one by one."""
        fixed = None if name in self._schema.media else self._schema.fixed_type(name)
        if fixed and hasattr(values, "shape") and not np.ma.is_masked(values):
            with suppress(ValueError):  # one by one, there is room for None, and the error names the record
                return checked_array(values, fixed.dtype, (count, *fixed.shape))
        return None

    def _flush(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        self._add(len(held), {name: [record[name] for record in held] for name in self.schema}, {})

    def _add(self, count: int, values: Mapping[str, list[Any]], whole: Mapping[str, NDArray]) -> None:
        records = records_of(self._schema, values, np.arange(self._count, self._count + count))
        records.columns |= {name: Column(array) for name, array in whole.items()}
        self._assembler.add(records, count)
        self._count += count


def _check_media_options(schema: Schema, encoding: Encoding, fps: float | None) -> None:
    check_quality(encoding.quality)
    check_h264_settings(encoding.gop, encoding.crf)
    check_fps(fps)
    has_key_frames = [field.has_key_frames for field in schema.media.values() if not field.holds_ids]
    if (encoding.gop, encoding.crf) != (None, None) and not any(has_key_frames):
        raise UsageError('gop and crf are for H.264. Give a field of the type Video(codec="h264").')
    if encoding.quality and has_key_frames and all(has_key_frames):
        raise UsageError("quality is for JPEGs. For H.264, give crf.")
    if encoding.quality and schema.media and all(field.codec == TILES for field in schema.media.values()):
        raise UsageError("quality is for JPEGs, and tiles lose nothing. Leave it out.")
    if fps and not schema.clock:
        raise UsageError("fps needs a Video(), or a field with per_frame=True.")


def _release(assembler: Assembler, staging: Staging, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not remove its parent's work
        assembler.discard()
        staging.close()
