"""Existing packs as a source, for `merge`."""

from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, offsets_of, pieces, stretch_offsets
from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.fields.pixels import TILES
from packfmt.format.manifest import Contents, common_classes
from packfmt.format.records import Records
from packfmt.format.report import Report
from packfmt.reading.copying import make_new_tables, read_for_copy, stretches
from packfmt.reading.selection import Part, Selection
from packfmt.reading.stored import StoredPack
from packfmt.sources.media.pixels import TILES_ADVICE
from packfmt.sources.media.videos import H264_ADVICE
from packfmt.sources.options import Options
from packfmt.sources.recoding import Recoding
from packfmt.sources.source import Piece, Source, Workspace, digest_of
from packfmt.writing.encoded import media_of

_GROWTHS = {"h264": 1, "jpeg": 16, TILES: 16}


class PacksSource(Source):
    """Records keep their positions, counted on from one pack to the next. `recoding` changes their codecs.

    Each selection is one whole pack, or a subset. A subset is read in the order of the disk, or with `in_order`
    in its own, for a pack that is not shuffled.
    """

    shuffled_by_default = True

    def __init__(self, selections: Sequence[Selection], recoding: Recoding | None, *, in_order: bool = False) -> None:
        self._selections, self._recoding, self._in_order = selections, recoding, in_order
        self.packs = packs = [stored for selection in selections for stored in selection.packs]
        contents = [(stored.location, self._new_contents(stored)) for stored in packs]
        self.classes, self.schema = common_classes(contents), contents[0][1].layout.schema.declared()
        self.count, self.size = sum(map(len, selections)), sum(map(_size_of, selections))
        self.fingerprint = digest_of([*(stored.digest for stored in packs), *(one.identity for one in selections)])
        self.understood = {}
        are_parts = is_a_part(selections[0])  # whose positions are those in the whole build
        self._offsets = [0, *accumulate(0 if are_parts else _next_position(one) for one in selections)]
        self.report = Report()
        for selection, offset in zip(selections, self._offsets, strict=False):
            for stored in selection.packs:
                own = Report.from_json(stored.contents.report)
                is_whole = selection.chosen is None
                self.report.add(own if is_whole else Report(class_ids=own.class_ids, keep_as_is=own.keep_as_is), offset)
        self.transcoded = sum(len(one) * len(recoding.fields_of(one.packs[0])) for one in selections) if recoding else 0
        self.stored_size = 0 if self.transcoded else self.size
        if recoding and self.transcoded:
            what = "media" if recoding.codec == TILES else "video"
            self.report.converted[f"{what} encoded anew, with --codec {recoding.codec}"] += self.transcoded
            self.report.notes = [note for note in self.report.notes if not note.endswith((H264_ADVICE, TILES_ADVICE))]

    def _new_contents(self, stored: StoredPack) -> Contents:
        if self._recoding is None:
            return stored.contents
        return replace(stored.contents, layout=replace(stored.layout, schema=self._recoding.schema_of(stored)))

    def read(self, steps: Sequence[int], workspace: Workspace) -> Generator[Piece, None, None]:
        done = steps[0]
        pool = ThreadPoolExecutor(workspace.workers, "packfmt-build")
        size = min(32 * MIB, workspace.memory) // (_GROWTHS[self._recoding.codec] if self._recoding else 1)
        try:
            for selection, offset in zip(self._selections, self._offsets, strict=False):
                each = _size_of(selection) / max(len(selection), 1)
                for numbers in self._stretches(selection, size, min(done, len(selection))):
                    records = selection.gather(numbers, partial(self._read_part, pool, workspace.folder))
                    records.positions = offset + (records.placed() if selection.chosen is None else numbers)
                    yield Piece(records, len(numbers), int(each * len(numbers)))
                done = max(done - len(selection), 0)
        finally:
            pool.shutdown(cancel_futures=True)

    def _stretches(self, selection: Selection, size: int, start: int) -> Iterable[NDArray]:
        if selection.chosen is None:
            return stretches(selection.packs[0].groups, size, start)
        numbers = (np.arange(len(selection)) if self._in_order else np.argsort(selection.chosen, kind="stable"))[start:]
        return pieces(numbers, stretch_offsets(offsets_of(selection.record_memory()[numbers])[:-1] // size))

    def _read_part(self, pool: ThreadPoolExecutor, spool_folder: str, part: Part) -> Records:
        stored, recoding = part.pack, self._recoding
        records = make_new_tables(read_for_copy(stored, part.records).raise_damage(), stored.layout)
        for name in recoding.fields_of(stored) if recoding else ():
            assert recoding
            encode = partial(recoding.encode, stored, name, spool_folder)
            records.media[name] = media_of(list(pool.map(encode, part.records.tolist())))
        return records


def is_a_part(selection: Selection) -> bool:
    return selection.chosen is None and "part" in selection.packs[0].contents.report


def _size_of(selection: Selection) -> int:
    return selection.packs[0].contents.size if selection.chosen is None else int(selection.record_memory().sum())


def _next_position(selection: Selection) -> int:
    """A subset is a source of its own, in which a record's position is its number."""
    return selection.packs[0].first.next_position() if selection.chosen is None else len(selection)


class PartsSource(PacksSource):
    """All the parts of one build."""

    def __init__(self, selections: Sequence[Selection], recoding: Recoding | None) -> None:
        if not all(selection.chosen is None for selection in selections):
            raise UsageError("The parts of a build are merged whole. Merge them first, and then take a subset.")
        packs = [selection.packs[0] for selection in selections]
        super().__init__([Selection((stored,), None) for stored in _complete_set(packs)], recoding)
        self._part: dict[str, Any] = packs[0].contents.report["part"]
        self.seed: int | None = self._part["seed"] if self._part.get("mixed") else None
        # Every part listed the whole source.
        self.report.ignored = Report.from_json(packs[0].contents.report).ignored

    def with_their_settings(self, options: Options, keep_seed: bool) -> Options:
        return replace(
            options,
            shuffle=self.seed is not None if options.shuffle is None else options.shuffle,
            seed=self._part["seed"] if keep_seed else options.seed,
            shard_size=options.shard_size or self._part.get("shard_size"),
        )


def _complete_set(packs: Sequence[StoredPack]) -> list[StoredPack]:
    first = next(stored for stored in packs if "part" in stored.contents.report)
    expected = first.contents.report["part"]
    by_number: dict[int, StoredPack] = {}
    for stored in packs:
        part = stored.contents.report.get("part", {})
        if (part.get("build"), part.get("of")) != (expected["build"], expected["of"]):
            raise PackError(
                f"{quoted(stored.location)} is not a part of the same build as {quoted(first.location)}: "
                "the source, the options or the number of parts differ. "
                "Build every part with one command, changing only I in --part I/N."
            )
        if by_number.setdefault(part["number"], stored) is not stored:
            raise PackError(f"Part {part['number']} is given twice, also as {quoted(stored.location)}. Give each once.")
    if len(by_number) < expected["of"]:
        missing = [f"{n}/{expected['of']}" for n in range(min(expected["of"], 1 << 20)) if n not in by_number]
        raise PackError(f"Parts are missing: {some_of(missing)}. Build them with --part, and give all parts to merge.")
    return [by_number[number] for number in sorted(by_number)]
