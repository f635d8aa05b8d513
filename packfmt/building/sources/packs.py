"""Existing packs as a source, for `merge`."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.building.options import Options
from packfmt.building.sources.source import Piece, Source, Workspace, digest_of
from packfmt.format.index import Store
from packfmt.format.manifest import common_classes
from packfmt.format.records import POSITION
from packfmt.format.report import Tally
from packfmt.reading.copying import read_for_copy, stretches


class PacksSource(Source):
    """Records keep their positions, counted on from one pack to the next."""

    mixed_by_default = True

    def __init__(self, stores: Sequence[Store]) -> None:
        self.stores = stores
        self.classes = common_classes([(store.folder, store.contents) for store in stores])
        self.schema = stores[0].layout.schema
        self.count = sum(store.count for store in stores)
        self.size = self.stored_size = sum(store.contents.size for store in stores)
        self.fingerprint = digest_of(store.digest for store in stores)
        self._offsets = self._position_offsets()
        self.tally = Tally()
        for store, offset in zip(stores, self._offsets, strict=False):
            self.tally.add(Tally.from_json(store.contents.report), offset)

    def _position_offsets(self) -> list[int]:
        return [0, *accumulate(store.next_position() for store in self.stores)]

    def read(self, steps: Sequence[int], workspace: Workspace) -> Generator[Piece, None, None]:
        done = steps[0]
        for store, offset in zip(self.stores, self._offsets, strict=False):
            for numbers in stretches(store, min(32 * MIB, workspace.memory), min(done, store.count)):
                records = read_for_copy(store, numbers).raise_damage()
                records.arrays[POSITION] = records[POSITION] + offset
                yield Piece(records, len(numbers), store.contents.size * len(numbers) // store.count)
            done = max(done - store.count, 0)


class PartsSource(PacksSource):
    """All the parts of one build."""

    def __init__(self, stores: Sequence[Store]) -> None:
        super().__init__(_complete_set(stores))
        self._part: dict[str, Any] = stores[0].contents.report["part"]
        self.seed: int | None = self._part["seed"] if self._part.get("mixed") else None
        # Every part listed the whole source.
        self.tally.ignored = Tally.from_json(stores[0].contents.report).ignored

    def _position_offsets(self) -> list[int]:
        return [0] * len(self.stores)

    def with_their_settings(self, options: Options, keep_seed: bool) -> Options:
        return replace(
            options,
            shuffle=self.seed is not None if options.shuffle is None else options.shuffle,
            seed=self._part["seed"] if keep_seed else options.seed,
            shard_size=options.shard_size or self._part.get("shard_size"),
        )


def _complete_set(stores: Sequence[Store]) -> list[Store]:
    first = next(store for store in stores if "part" in store.contents.report)
    expected = first.contents.report["part"]
    by_number: dict[int, Store] = {}
    for store in stores:
        part = store.contents.report.get("part", {})
        if (part.get("build"), part.get("of")) != (expected["build"], expected["of"]):
            raise PackError(
                f"{quoted(store.folder)} is not a part of the same build as {quoted(first.folder)}: the source, the "
                "options or the number of parts differ. "
                "Build every part with one command, changing only I in --part I/N."
            )
        if by_number.setdefault(part["number"], store) is not store:
            raise PackError(
                f"Part {part['number']} is given twice, the second time as {quoted(store.folder)}. Give each once."
            )
    if len(by_number) < expected["of"]:
        missing = [f"{n}/{expected['of']}" for n in range(min(expected["of"], 1 << 20)) if n not in by_number]
        raise PackError(f"Parts are missing: {some_of(missing)}. Build them with --part, and give all parts to merge.")
    return [by_number[number] for number in sorted(by_number)]
