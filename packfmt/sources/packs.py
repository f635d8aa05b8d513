"""Existing packs as a source, for `merge`."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.fields.pixels import TILES
from packfmt.format.manifest import Contents, common_classes
from packfmt.format.report import Report
from packfmt.reading.copying import WithNewTables, read_for_copy, stretches
from packfmt.reading.stored import StoredPack
from packfmt.sources.media.pixels import TILES_ADVICE
from packfmt.sources.media.videos import H264_ADVICE
from packfmt.sources.options import Options
from packfmt.sources.recoding import Recoding
from packfmt.sources.source import Piece, Source, Workspace, digest_of
from packfmt.writing.encoded import media_of

_GROWTHS = {"h264": 1, "jpeg": 16, TILES: 16}


class PacksSource(Source):
    """Records keep their positions, counted on from one pack to the next. `recoding` changes their codecs."""

    shuffled_by_default = True

    def __init__(self, packs: Sequence[StoredPack], recoding: Recoding | None) -> None:
        self.packs = [WithNewTables(one.storage, one.contents, one.table, one.table_name) for one in packs]
        self._recoding = recoding
        contents = [(stored.location, self._new_contents(stored)) for stored in packs]
        self.classes, self.schema = common_classes(contents), contents[0][1].layout.schema.declared()
        self.count = sum(stored.count for stored in packs)
        self.size = sum(stored.contents.size for stored in packs)
        self.fingerprint = digest_of(stored.digest for stored in packs)
        self.understood = {}
        are_parts = "part" in packs[0].contents.report  # whose positions are those in the whole build
        self._offsets = [0, *accumulate(0 if are_parts else stored.next_position() for stored in self.packs)]
        self.report = Report()
        for stored, offset in zip(packs, self._offsets, strict=False):
            self.report.add(Report.from_json(stored.contents.report), offset)
        self.transcoded = sum(stored.count * len(recoding.fields_of(stored)) for stored in packs) if recoding else 0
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
        recoding = self._recoding
        growth = _GROWTHS[recoding.codec] if recoding else 1
        try:
            for stored, offset in zip(self.packs, self._offsets, strict=False):
                for numbers in stretches(stored, min(32 * MIB, workspace.memory) // growth, min(done, stored.count)):
                    records = read_for_copy(stored, numbers).raise_damage()
                    records.positions = records.placed() + offset
                    for name in recoding.fields_of(stored) if recoding else ():
                        assert recoding
                        encode = partial(recoding.encode, stored, name, workspace.folder)
                        records.media[name] = media_of(list(pool.map(encode, numbers.tolist())))
                    yield Piece(records, len(numbers), stored.contents.size * len(numbers) // stored.count)
                done = max(done - stored.count, 0)
        finally:
            pool.shutdown(cancel_futures=True)


class PartsSource(PacksSource):
    """All the parts of one build."""

    def __init__(self, packs: Sequence[StoredPack], recoding: Recoding | None) -> None:
        super().__init__(_complete_set(packs), recoding)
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
