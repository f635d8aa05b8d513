"""Writing a pack from Python."""

import os
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from packfmt.base.errors import PackError, file_errors
from packfmt.base.progress import Progress
from packfmt.base.text import MIB, quoted
from packfmt.codecs.image.encode import Encoding
from packfmt.fields import Declared, Schema
from packfmt.format.records import Records, memory_of
from packfmt.format.report import Report
from packfmt.transforms.arguments import Colour, rgb
from packfmt.writing.assembler import Assembler, PackSettings
from packfmt.writing.encoded import records_of
from packfmt.writing.record_encoder import RecordEncoder
from packfmt.writing.staging import Staging
from packfmt.writing.validator import Validator, check_classes, check_media_options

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
        check_media_options(self._schema, encoding, fps)
        self._encoder = RecordEncoder(
            self._schema,
            encoding,
            fps=fps,
            annotations=annotations,
            interpolation=interpolation,
            keep_as_is=keep_as_is,
            resizes_masks=False,
        )
        check_classes(classes)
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
        self._validator = Validator(self._encoder, list(self._schema), self._staging.work)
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
        self._check_open()
        self._validator.check_names(record, len(self))
        checked = self._validator.row(record, {}, len(self))
        with self._writing():
            self._held.append(checked)
            self._held_bytes += sum(memory_of(getattr(v, "frames", v)) for v in checked.values())
            if len(self._held) >= _HELD_RECORDS or self._held_bytes >= _HELD_BYTES:
                self._flush()

    def write_batch(self, columns: Mapping[str, Any]) -> None:
        """Add many records, given as an array or a list for each field."""
        self._check_open()
        count = self._validator.count_of(columns, len(self))
        if count:
            records = self._validator.batch(columns, np.arange(len(self), len(self) + count))
            with self._writing():
                self._flush()
                self._add(records)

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

    def _flush(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        values = {name: [record[name] for record in held] for name in self.schema}
        self._add(records_of(self._schema, values, np.arange(len(held))))

    def _add(self, records: Records) -> None:
        records.positions = np.arange(self._count, self._count + len(records))
        self._assembler.add(records, len(records))
        self._count += len(records)


def _release(assembler: Assembler, staging: Staging, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not remove its parent's work
        assembler.discard()
        staging.close()
