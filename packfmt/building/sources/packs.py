"""Existing packs as a source, for `merge`."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.building.options import Options
from packfmt.building.sources.source import Piece, Source, Workspace, digest_of
from packfmt.format.manifest import common_classes
from packfmt.format.report import Tally
from packfmt.reading.copying import read_for_copy, stretches
from packfmt.reading.stored import StoredPack


class PacksSource(Source):
    """Records keep their positions, counted on from one pack to the next."""

    mixed_by_default = True

    def __init__(self, packs: Sequence[StoredPack]) -> None:
        self.packs = packs
        self.classes = common_classes([(stored.location, stored.contents) for stored in packs])
        self.schema = packs[0].layout.schema
        self.count = sum(stored.count for stored in packs)
        self.size = self.stored_size = sum(stored.contents.size for stored in packs)
        self.fingerprint = digest_of(stored.digest for stored in packs)
        self._offsets = self._position_offsets()
        self.tally = Tally()
        for stored, offset in zip(packs, self._offsets, strict=False):
            self.tally.add(Tally.from_json(stored.contents.report), offset)

    def _position_offsets(self) -> list[int]:
        return [0, *accumulate(stored.next_position() for stored in self.packs)]

    def read(self, steps: Sequence[int], workspace: Workspace) -> Generator[Piece, None, None]:
        done = steps[0]
        for stored, offset in zip(self.packs, self._offsets, strict=False):
            for numbers in stretches(stored, min(32 * MIB, workspace.memory), min(done, stored.count)):
                records = read_for_copy(stored, numbers).raise_damage()
                records.positions = records.placed() + offset
                yield Piece(records, len(numbers), stored.contents.size * len(numbers) // stored.count)
            done = max(done - stored.count, 0)


class PartsSource(PacksSource):
    """All the parts of one build."""

    def __init__(self, packs: Sequence[StoredPack]) -> None:
        super().__init__(_complete_set(packs))
        self._part: dict[str, Any] = packs[0].contents.report["part"]
        self.seed: int | None = self._part["seed"] if self._part.get("mixed") else None
        # Every part listed the whole source.
        self.tally.ignored = Tally.from_json(packs[0].contents.report).ignored

    def _position_offsets(self) -> list[int]:
        return [0] * len(self.packs)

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
            raise PackError(
                f"Part {part['number']} is given twice, the second time as {quoted(stored.location)}. Give each once."
            )
    if len(by_number) < expected["of"]:
        missing = [f"{n}/{expected['of']}" for n in range(min(expected["of"], 1 << 20)) if n not in by_number]
        raise PackError(f"Parts are missing: {some_of(missing)}. Build them with --part, and give all parts to merge.")
    return [by_number[number] for number in sorted(by_number)]
