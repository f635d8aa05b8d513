"""Which records of which stored packs a Pack stands for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64

from packfmt.base.arrays import NDArray, by_owner, offsets_of
from packfmt.base.properties import cached_property
from packfmt.fields import Schema
from packfmt.format.damage import Damage
from packfmt.format.read_plan import ChosenFrames
from packfmt.format.records import Records
from packfmt.order.costs import Placement, cost_of
from packfmt.reading.groups import StoredGroup
from packfmt.reading.stored import StoredPack
from packfmt.transforms.clips import ClipChoice


class Part(NamedTuple):
    """Those of some wanted records that one pack holds, by their numbers in it."""

    pack: StoredPack
    records: NDArray
    frames: ChosenFrames


@dataclass(frozen=True, eq=False)
class Selection:
    """A record's place counts through the packs, end to end. `chosen` lists places; None stands for all."""

    packs: tuple[StoredPack, ...]
    classes: tuple[str, ...] | None
    chosen: NDArray | None = None

    def __len__(self) -> int:
        return int(self.pack_offsets[-1]) if self.chosen is None else len(self.chosen)

    @property
    def schema(self) -> Schema:
        return self.packs[0].layout.schema

    def videos(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.packs[0].layout.videos]

    def with_frames(self, names: Iterable[str]) -> list[str]:
        """The videos, and all that is per frame."""
        return [name for name in names if name in self.packs[0].layout.with_frames]

    @cached_property
    def pack_offsets(self) -> NDArray:
        return offsets_of(np.array([pack.count for pack in self.packs]))

    @cached_property
    def nullable(self) -> set[str]:
        return {name for pack in self.packs for name in pack.contents.nullable}

    @cached_property
    def keep_as_is(self) -> set[str]:
        """The fields that all the packs were written to keep as they are."""
        return set.intersection(*(set(pack.contents.report.get("keep_as_is", ())) for pack in self.packs))

    @cached_property
    def identity(self) -> str:
        """Equal for selections of the same records, wherever those lie and whatever fields were changed."""
        digest = xxh3_64(" ".join(pack.first.digest for pack in self.packs).encode())
        if self.chosen is not None:
            digest.update(self.chosen.astype("<i8", copy=False).data)
        return digest.hexdigest()

    def placement(
        self, fields: Sequence[str], clip: ClipChoice | None = None, repeats: int = 1, clips: NDArray | None = None
    ) -> Placement:
        """Of a loader that reads these fields."""
        read = [list(pack.by_group(fields)) for pack in self.packs]
        firsts = [pack.first for pack in self.packs]
        placement = Placement.of(firsts, self.chosen, self.identity, clip, repeats, clips)
        if read == [[first] for first in firsts]:
            return placement
        are_all_new = not any(name in first.layout.schema for first in firsts for name in fields)
        return replace(placement, cost_read=cost_of(read, self.chosen, clip, repeats, clips), may_shrink=are_all_new)

    def groups(self, fields: Sequence[str]) -> list[StoredGroup]:
        """The column groups that hold these fields."""
        return list(dict.fromkeys(group for pack in self.packs for group in pack.by_group(fields)))

    def places(self, numbers: NDArray) -> NDArray:
        return numbers if self.chosen is None else self.chosen[numbers]

    def subset(self, numbers: NDArray) -> "Selection":
        return Selection(self.packs, self.classes, np.array(self.places(numbers), np.int64))

    def by_pack(self, numbers: NDArray, frames: ChosenFrames | None = None) -> tuple[list[Part], NDArray | None]:
        """The parts, and the indices that put their records back in the order of `numbers`."""
        places, frames = self.places(numbers), frames or {}
        if len(self.packs) == 1 or not len(places):
            return [Part(self.packs[0], places, frames)], None
        groups, back = by_owner(self.pack_offsets.searchsorted(places, "right") - 1)
        return [
            Part(self.packs[n], places[own] - self.pack_offsets[n], {name: frames[name][own] for name in frames})
            for n, own in groups
        ], back

    def gather(self, numbers: NDArray, read: Callable[[Part], Records], frames: ChosenFrames | None = None) -> Records:
        """Records in the order of `numbers`, from a function that reads one pack's."""
        parts, back = self.by_pack(numbers, frames)
        records = Records.concat(list(map(read, parts)))
        return records if back is None else records.take(back)

    def read(self, numbers: NDArray, fields: Sequence[str], frames: ChosenFrames | None = None) -> Records:
        """Raises CorruptError if any of the records is damaged."""
        records = self.gather(numbers, lambda part: part.pack.read(part.records, fields, part.frames), frames)
        return records.raise_damage()

    def metadata(
        self, numbers: NDArray, lookup: Callable[[Part], NDArray], frames: ChosenFrames | None = None
    ) -> NDArray:
        """Something that the index knows about each record."""
        parts, back = self.by_pack(numbers, frames)
        return lookup(parts[0]) if back is None else np.concatenate(list(map(lookup, parts)))[back]

    def media_metadata(self, numbers: NDArray, field: str, attribute: str) -> NDArray:
        return self.metadata(numbers, lambda part: part.pack.media_array(field, attribute)[part.records])

    def frame_metadata(self, numbers: NDArray, field: str, attribute: str) -> NDArray:
        """An array for each record."""
        return self.metadata(
            numbers, lambda part: part.pack.group_of[field].frame_metadata(field, attribute, part.records)
        )

    def image_sizes(self, numbers: NDArray, field: str, prefix: str = "") -> NDArray:
        """[N, 2]: height and width. With the prefix "original_", those before a build's resizing."""
        sides = [self.media_metadata(numbers, field, prefix + side) for side in ("height", "width")]
        return np.column_stack(sides).astype(np.int64)

    def record_memory(self) -> NDArray:
        """About what each record takes once it is read."""
        return self.metadata(np.arange(len(self)), _record_memory)

    def damage(self, number: int, field: str | None, cause: object) -> Damage:
        """For a record whose bytes were sound, but could not be decoded. By default the field is the primary one."""
        (part,), _ = self.by_pack(np.array([number]))
        return Damage(part.pack.group_of[field or self.schema.primary or ""].record_error, int(part.records[0]), cause)


def _record_memory(part: Part) -> NDArray:
    sizes = np.zeros(len(part.records), np.int64)
    for group in part.pack.by_group(part.pack.layout.schema):
        sizes += (group.group_memory() // np.diff(group.group_offsets))[group.groups_of(part.records)]
    return sizes
