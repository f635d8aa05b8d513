"""Random access to a pack."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any, overload

import numpy as np

from packfmt.base.arrays import Joining, NDArray, objects
from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import MIB, counted, quoted, size_text
from packfmt.fields import Column, DeclaredSchema
from packfmt.format.manifest import common_classes
from packfmt.order.keys import split_numbers
from packfmt.reading.indices import NotFoundError, field_names, many_numbers, one_number
from packfmt.reading.info import describe, info_html
from packfmt.reading.manifests import StorageOptions
from packfmt.reading.mapped import LazyArray, MappedField, mapped_or_lazy
from packfmt.reading.selection import Selection
from packfmt.reading.stored import StoredPack
from packfmt.reading.values import loaded_column, loaded_values, metadata_of, record_dicts

_STEP_RECORDS = 1 << 16
_STEP_BYTES, _REMOTE_STEP_BYTES = 4 * MIB, 32 * MIB


class Pack(AbstractContextManager["Pack"]):
    """A sequence of records. It pickles as its address, and is safe across fork and threads.

    `packfmt.open` gives one, and `path` says where it lies.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection: Selection | None = selection
        self.path = selection.packs[0].location
        self._key_hashes: tuple[NDArray, NDArray] | None = None
        self.on_loading: Callable[[Selection], None] | None = None
        """Is called when a loader or a dataset begins to number the records of this pack, or of a subset of it."""

    @property
    def selection(self) -> Selection:
        """For packfmt's own parts."""
        if self._selection is None:
            raise PackError(f"{quoted(self.path)} has been closed. Open it again with packfmt.open.")
        return self._selection

    @property
    def schema(self) -> DeclaredSchema:
        """The type of each field, by its name."""
        return self.selection.schema.declared()

    @property
    def classes(self) -> list[str] | None:
        """The name of each label, if the labels have names."""
        classes = self.selection.classes
        return None if classes is None else list(classes)

    def __len__(self) -> int:
        return len(self.selection)

    @overload
    def __getitem__(self, index: slice) -> "Pack": ...
    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    def __getitem__(self, index: int | slice) -> "dict[str, Any] | Pack":
        if isinstance(index, str):
            raise UsageError(f"A pack is indexed by record number. Use pack.column({index!r}) or pack.find({index!r}).")
        return self.subset(index) if isinstance(index, slice) else self.read(index)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        selection, fields = self.selection, list(self.schema)
        weight = sum(stored.contents.size for stored in selection.packs) // max(int(selection.pack_offsets[-1]), 1)
        has_media = bool(selection.schema.media or selection.schema.series)
        is_remote = any(stored.storage.is_remote for stored in selection.packs)
        count = max(1, min(4096, (_REMOTE_STEP_BYTES if is_remote else _STEP_BYTES) // max(weight, 1)))
        for numbers in self._steps(1 if has_media and not is_remote else count):
            records = selection.gather(numbers, lambda part: part.pack.read(part.records, fields))
            step = 1 if has_media else count  # one whole image in memory at a time
            for at in range(0, len(numbers), step):
                some = records.slice(at, at + step).raise_damage() if step < len(numbers) else records.raise_damage()
                yield from record_dicts(selection, numbers[at : at + step], some, fields, decode=True)

    def read(
        self,
        index: int,
        fields: Sequence[str] | None = None,
        *,
        frames: Iterable[int] | slice | None = None,
        decode: bool = True,
    ) -> dict[str, Any]:
        """One record, or only some `fields` of it, or only some `frames` of its video."""
        selection = self.selection
        numbers, names = np.array([one_number(index, len(self))]), field_names(selection.schema, fields)
        chosen = {}
        if frames is not None:
            for name in self._videos(names):
                count = int(selection.media_metadata(numbers, name, "frames")[0])
                chosen[name] = objects([many_numbers(frames, count, "frame").ravel()])
        records = selection.read(numbers, names, chosen)
        return record_dicts(selection, numbers, records, names, decode=decode)[0] if names else {}

    def raw(self, index: int, *, frames: Iterable[int] | slice | None = None) -> dict[str, Any]:
        """One record with its media as stored: bytes for an image, a list of bytes for a video, or a Stream."""
        return self.read(index, frames=frames, decode=False)

    def frames(self, index: int, frames: Iterable[int] | slice) -> NDArray:
        """Chosen frames of one video as uint8 [T, H, W, 3]. Only what they need is read."""
        name = self._videos([self.selection.schema.clock or ""])[0]
        video: NDArray = self.read(index, [name], frames=frames)[name]
        return video

    def column(self, name: str) -> NDArray:
        """A field for all records. Nulls are masked in an array of numbers, and None in one of objects.

        These are kept by every build: "position", "width", "height", "original_width", "original_height";
        and for video "frames", "fps", "frame_number", "frame_time" and, for H.264, "gop". Where a field has the same
        name, or there are several media fields, write ".position" or "image.width".
        """
        selection = self.selection
        if metadata := metadata_of(selection, [name], np.arange(len(self))):
            return metadata[name]
        field_names(selection.schema, name)
        if name in selection.schema.media:
            raise UsageError(f"The field {name!r} is media, not a column. Use pack[i], pack.mmap or a Loader.")
        if name in selection.schema.series:
            return objects(loaded_values(selection, selection.read(np.arange(len(self)), [name]), name), len(self))
        parts = [selection.read(numbers, [name]).column(name).map(np.copy) for numbers in self._column_steps(name)]
        return loaded_column(selection, Column.join(parts, Joining(len(part.values) for part in parts)), name)

    def find(self, key: str) -> int:
        """The number of the first record with this key. Raises KeyError if there is none."""
        field_names(self.selection.schema, "key")
        if self._key_hashes is None:
            hashes = self._hashes_of_keys()
            order = np.argsort(hashes, kind="stable")
            self._key_hashes = hashes[order], order
        hashes, order = self._key_hashes
        for number in order[hashes.searchsorted(hash(key)) : hashes.searchsorted(hash(key), "right")].tolist():
            if self.read(number, ["key"])["key"] == key:
                return int(number)
        raise NotFoundError(f"{quoted(self.path)} has no record with the key {key!r}.")

    def mmap(self, name: str) -> NDArray | LazyArray:
        """A fixed-shape field as a read-only array [N, ...]. Nothing is loaded, and mapped bytes are not checked."""
        field = mapped_or_lazy(self.selection, field_names(self.schema, name)[0])
        return field.view if isinstance(field, MappedField) else field

    def subset(self, indices: Iterable[int] | slice) -> "Pack":
        """The records with these numbers, in this order, repeats included; or those that a mask marks."""
        numbers = many_numbers(indices, len(self))
        if numbers.ndim != 1:
            raise UsageError(f"subset takes a list of record numbers, not an array of shape {numbers.shape}.")
        subset = Pack(self.selection.subset(numbers))
        subset.on_loading = self.on_loading
        return subset

    def split(
        self,
        fraction: float | Sequence[float],
        seed: int = 0,
        stratify: str | Sequence[Any] | NDArray | None = "label",
        group: str | Sequence[Any] | NDArray | None = None,
    ) -> tuple["Pack", ...]:
        """Two random parts, the first with `fraction` of the records; or one part for each of several fractions.

        Each value of `stratify` is divided in proportion, if the pack has labels. Records with the same value
        of `group` stay together, and the fractions then count groups. Both take a field's name or an array.
        Without `group`, records with one key stay together, and so do the repeats of a record.
        """
        if isinstance(stratify, str) and stratify == "label" and "label" not in self.schema:
            stratify = None
        strata, groups = self._values_of(stratify), self._values_of(group)
        if groups is not None:
            return tuple(map(self.subset, split_numbers(len(self), fraction, seed, strata, groups)))
        firsts = self._firsts_of_the_same()
        parts = split_numbers(len(self), fraction, seed, strata, firsts)
        if not all(map(len, parts)) and all(map(len, split_numbers(len(self), fraction, seed, strata, None))):
            raise UsageError(
                f"A part would be empty: records with one key stay together, and these {len(self):,} records have only "
                f"{counted(len(np.unique(firsts)), 'key')}. Say what belongs together with `group`; "
                "group=range(len(pack)) divides single records."
            )
        return tuple(map(self.subset, parts))

    def info(self) -> dict[str, Any]:
        """What `packfmt info --json` prints."""
        labels = self.column("label") if "label" in self.selection.schema.value_fields else None
        return describe(self.selection, labels)

    def close(self) -> None:
        """Let go of the files. Subsets, loaders and mapped arrays made from this pack keep working."""
        self._selection = self._key_hashes = None

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, ([stored.reference() for stored in self.selection.packs], self.selection.chosen)

    def __repr__(self) -> str:
        selection = self._selection
        if selection is None:
            return f"<Pack {self.path!r}, closed>"
        if selection.chosen is None:
            size = size_text(sum(stored.contents.size for stored in selection.packs))
        else:
            size = "with repeats" if len(self) > selection.pack_offsets[-1] else "a subset"
        others = f" and {len(selection.packs) - 1} more" if len(selection.packs) > 1 else ""
        classes = f", {counted(len(selection.classes), 'class', 'classes')}" if selection.classes else ""
        return f"<Pack {self.path!r}{others}: {counted(len(self), 'record')}{classes}, {size}, {self.selection.schema}>"

    def _repr_html_(self) -> str | None:
        return None if self._selection is None else info_html(self.info())

    def _videos(self, names: list[str]) -> list[str]:
        videos = self.selection.with_frames(names)
        if not videos:
            raise UsageError(f"Frames can only be chosen from a video, and {quoted(self.path)} gives none.")
        return videos

    def _values_of(self, name_or_values: str | Sequence[Any] | NDArray | None) -> NDArray | None:
        if isinstance(name_or_values, str):
            return self.column(name_or_values)
        return None if name_or_values is None else np.asarray(name_or_values)

    def _keys(self) -> Iterator[Any]:
        steps = (self.selection.read(numbers, ["key"]) for numbers in self._column_steps("key"))
        return chain.from_iterable(records.column("key").values for records in steps)

    def _hashes_of_keys(self) -> NDArray:
        return np.fromiter(map(hash, self._keys()), np.int64, len(self))

    def _firsts_of_the_same(self) -> NDArray:
        """For each record, the number of the first that has its key, or else of the first that it repeats."""
        places = self.selection.places(np.arange(len(self)))
        _, firsts, place_of = np.unique(places, return_index=True, return_inverse=True)
        firsts = firsts[place_of]
        if self.schema.get("key") is not str:
            return firsts
        # Hashes find the few keys that need comparing, so that millions of them are never held at once.
        _, hash_of, counts = np.unique(self._hashes_of_keys(), return_inverse=True, return_counts=True)
        shared = np.flatnonzero(counts[hash_of] > 1)
        first_with: dict[str, int] = {}
        for number, key in zip(shared.tolist(), self.subset(shared)._keys(), strict=True):
            if key:
                firsts[number] = first_with.setdefault(key, number)
        return firsts

    def _steps(self, size: int) -> Iterator[NDArray]:
        return (np.arange(start, min(start + size, len(self))) for start in range(0, len(self), size))

    def _column_steps(self, name: str) -> Iterator[NDArray]:
        """Pieces of the pack small enough that the rows around a column fit in memory."""
        layouts = [group.layout for group in self.selection.groups([name])]
        stride = max(layout.stride if name in layout.slots else 0 for layout in layouts)
        yield from self._steps(max(1, min(_STEP_RECORDS, 8 * _STEP_BYTES // max(stride, 1))))
        if not len(self):
            yield np.zeros(0, np.int64)


def open_pack(path: "str | os.PathLike[str] | Pack", *, storage_options: StorageOptions = None) -> Pack:
    """Open a pack, in a folder or at a URL such as "s3://bucket/train.pack". `storage_options` go to fsspec."""
    if isinstance(path, Pack):
        if storage_options:
            raise UsageError("This pack is open already. Give storage_options with its URL.")
        return path
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"Give a Pack or its path, not {type(path).__name__}. packfmt.concat joins several packs.")
    stored = StoredPack.open(path, storage_options)
    return Pack(Selection((stored,), stored.contents.classes))


def open_for_loading(path: "str | os.PathLike[str] | Pack") -> Pack:
    pack = open_pack(path)
    if pack.on_loading:
        pack.on_loading(pack.selection)
    return pack


def reopen(references: list[tuple[Any, str]], chosen: NDArray | None) -> Pack:
    """Unpickle a Pack."""
    packs = tuple(StoredPack.reopen(address, digest) for address, digest in references)
    return Pack(Selection(packs, common_classes([(stored.location, stored.contents) for stored in packs]), chosen))


def concat(packs: Iterable[Pack | str | os.PathLike[str]]) -> Pack:
    """Packs end to end, with nothing copied. Their fields and class numbers must agree."""
    selections = [open_pack(pack).selection for pack in packs]
    if not selections:
        raise UsageError("concat needs at least one pack.")
    joined = tuple(stored for selection in selections for stored in selection.packs)
    classes = common_classes([(stored.location, stored.contents) for stored in joined])
    unique = tuple({stored.digest: stored for stored in joined}.values())
    if len(unique) == len(joined) and all(selection.chosen is None for selection in selections):
        return Pack(Selection(joined, classes))
    # Parts of one pack share it, so that they are still read in one sweep.
    offsets = Selection(unique, None).pack_offsets
    starts = {stored.digest: offsets[at] for at, stored in enumerate(unique)}
    places = [s.metadata(np.arange(len(s)), lambda part: starts[part.pack.digest] + part.records) for s in selections]
    return Pack(Selection(unique, classes, np.concatenate(places)))
