"""Reading records from shards. The only path by which stored bytes become values, and it checks them all."""

import errno
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from packfmt.base.arrays import NDArray, distinct, edges_of, expand_ranges, objects, pieces
from packfmt.base.errors import CorruptError, file_errors
from packfmt.base.text import KIB, MIB, quoted
from packfmt.format.index import Store
from packfmt.format.limits import MAX_VALUE_BYTES
from packfmt.format.manifest import repair_advice
from packfmt.format.records import DAMAGE, ROWS, Key, Records
from packfmt.format.rows import Group
from packfmt.format.schema import Video, raw_size
from packfmt.storage.files import read_pieces, read_range, with_retries

REQUEST_BYTES = 2 * MIB
# A spinning disk passes over this much in less than a tenth of the time of a seek.
MERGED_GAP = 128 * KIB
# From this size on, a system call for each extent costs less than copying it out of a shared buffer.
_WORTH_A_CALL = 16 * KIB
DAMAGE_ERRNOS = (errno.ENOENT, errno.EIO, errno.EINVAL, errno.EBADMSG)

FrameChoice = tuple[NDArray, NDArray]
"""How many frames each record wants, and their numbers end to end."""


@dataclass(frozen=True, slots=True)
class Request:
    """One read, which covers the neighbouring extents `first` to `stop` of its Fetch."""

    path: str
    offset: int
    size: int
    address: int
    """Where the read starts, counting through all the shards of the pack."""
    first: int
    stop: int


class Fetch:
    """The reads that some records need. Run `read` for each request, on any threads, then take `result`.

    Records may repeat and come in any order: each extent is read and checked once.
    """

    def __init__(
        self, store: Store, records: NDArray, fields: Sequence[str], frames: Mapping[str, FrameChoice] | None = None
    ) -> None:
        self.store, self._records, self._fields = store, records, fields
        layout = store.layout
        self._tables: list[tuple[NDArray, ...]] = []
        self._extent_count = 0
        self._media: dict[str, tuple[NDArray, NDArray | None]] = {}
        for name in fields:
            if name in layout.media:
                self._plan_media(name, (frames or {}).get(name))
        self._first_group = self._extent_count
        self._row_fields = [name for name in fields if name in layout.slots]
        if self._row_fields:
            self._plan_rows()
        self._payloads = np.empty(self._first_group, object)
        self._problems: dict[int, str | OSError] = {}
        self.requests = self._plan_requests() if self._extent_count else []

    def _add_extents(self, shards: NDArray, arrays: Sequence[NDArray], chosen: NDArray) -> int:
        self._tables.append((shards, *(array[chosen] for array in arrays)))
        self._extent_count += len(chosen)
        return self._extent_count - len(chosen)

    def _plan_media(self, name: str, choice: FrameChoice | None) -> None:
        store, wanted, edges = self.store, self._records, None
        shard_edges = store.shard_edges
        arrays = [store.extent_array(name, part) for part in ("offset", "size", "checksum")]
        if isinstance(store.layout.schema[name], Video):
            firsts = store.frame_edges(name)[wanted]
            counts = choice[0] if choice else store.media_array(name, "frames")[wanted]
            wanted = np.repeat(firsts, counts) + choice[1] if choice else expand_ranges(firsts, counts)
            edges, shard_edges = edges_of(counts), store.frame_edges(name)[shard_edges]
        chosen, back = distinct(wanted)
        first = self._add_extents(shard_edges.searchsorted(chosen, "right") - 1, arrays, chosen)
        self._media[name] = (first + (np.arange(len(chosen)) if back is None else back), edges)

    def _plan_rows(self) -> None:
        store, layout = self.store, self.store.layout
        self._row_records, self._row_back = distinct(self._records)
        low, high = store.groups_of(self._row_records[[0, -1]]).tolist() if len(self._records) else (0, -1)
        if high - low < len(self._row_records):
            bounds = self._row_records.searchsorted(store.group_edges[low : high + 2])
            self._groups = low + np.flatnonzero(bounds[1:] > bounds[:-1])
        else:
            self._groups = np.unique(store.groups_of(self._row_records))
        starts = store.group_edges[self._groups]
        self._row_edges = np.append(self._row_records.searchsorted(starts), len(self._row_records))
        arrays = [store.group_array(part) for part in ("offset", "size", "checksum")]
        self._add_extents(store.shards_of(starts), arrays, self._groups)
        count = len(self._row_records)
        self._rows: dict[Key, NDArray] = {ROWS: np.empty((count, layout.stride), np.uint8)}
        for name in self._row_fields:
            if name in layout.heap_fields:
                self._rows[name, "value"] = np.empty(count, object)
            if name in store.contents.nullable:
                self._rows[name, "null"] = np.zeros(count, bool)

    def _plan_requests(self) -> list[Request]:
        store = self.store
        shards, offsets, sizes, checksums = (np.concatenate(column) for column in zip(*self._tables, strict=True))
        room = store.shard_sizes[shards]
        offsets, sizes = np.minimum(offsets, 1 << 62).astype(np.int64), sizes.astype(np.int64)
        possible = (offsets + sizes <= room) & (sizes <= MAX_VALUE_BYTES + MIB)
        self._problems = dict.fromkeys(np.flatnonzero(~possible).tolist(), "it lies outside its shard")
        order = np.lexsort((offsets, shards))
        order = order[possible[order]]
        if not len(order):
            return []
        shards, offsets, sizes = shards[order], offsets[order], sizes[order]
        self._extents = (order, offsets, sizes, checksums[order])
        ends = offsets + sizes
        apart = np.concatenate([[True], (shards[1:] != shards[:-1]) | (offsets[1:] - ends[:-1] > MERGED_GAP)])
        run_starts = offsets[apart][np.cumsum(apart) - 1]
        steps = (offsets - run_starts) // REQUEST_BYTES
        apart[1:] |= steps[1:] != steps[:-1]
        firsts = np.flatnonzero(apart)
        starts, shards = offsets[firsts], shards[firsts]
        paths = {shard: store.shard_path(shard) for shard in set(shards.tolist())}
        columns = (starts, np.maximum.reduceat(ends, firsts) - starts, store.shard_addresses[shards] + starts, firsts)
        stops = [*firsts[1:].tolist(), len(order)]
        return list(map(Request, map(paths.__getitem__, shards.tolist()), *(c.tolist() for c in columns), stops))

    @property
    def gains_from_threads(self) -> bool:
        """Rows and small pictures keep the GIL busy, and threads that fight for it are slower than one."""
        return (
            sum(request.size for request in self.requests) >= _WORTH_A_CALL * self._extent_count
            and self._first_group > 0
        )

    def read(self, request: Request, *, cache: bool = True, resident: bool = False) -> None:
        """`resident` says that the page cache holds these bytes."""
        with file_errors(request.path):
            try:
                with_retries(lambda: self._read_once(request, cache, resident))
            except OSError as error:
                self._after_failed_read(request, error)

    def _read_once(self, request: Request, cache: bool, resident: bool) -> None:
        extents, offsets, sizes, checksums = (column[request.first : request.stop].tolist() for column in self._extents)
        if cache and (len(extents) == 1 or (resident and request.size >= _WORTH_A_CALL * len(extents))):
            parts: Iterable[Any] = read_pieces(request.path, offsets, sizes)
        else:
            view, base = read_range(request.path, request.offset, request.size, cache=cache), request.offset
            parts = [view[offset - base : offset - base + size] for offset, size in zip(offsets, sizes, strict=True)]
        self._keep(zip(extents, parts, offsets, sizes, checksums, strict=True))

    def _keep(self, extents: Iterable[tuple[int, Any, int, int, int]]) -> None:
        first_group, payloads = self._first_group, self._payloads
        for extent, data, offset, size, checksum in extents:
            if xxh3_64_intdigest(data, offset) != checksum:
                self._problems[extent] = "it fails its checksum" if len(data) == size else "the file is cut short"
            elif extent < first_group:
                payloads[extent] = bytes(data)
            else:
                try:
                    self._keep_rows(extent - first_group, memoryview(data))
                except ValueError as error:
                    self._problems[extent] = str(error)

    def _after_failed_read(self, request: Request, error: OSError) -> None:
        """One bad sector should cost one extent, not all that were read with it."""
        if error.errno not in DAMAGE_ERRNOS:
            raise error
        order, offsets, sizes, _ = self._extents
        for at in range(request.first, request.stop):
            if error.errno == errno.EIO and request.stop - request.first > 1:
                alone = Request(request.path, int(offsets[at]), int(sizes[at]), request.address, at, at + 1)
                try:
                    self._read_once(alone, cache=True, resident=False)
                except OSError as own_error:
                    self._after_failed_read(alone, own_error)
            else:
                self._problems[int(order[at])] = "the file is missing" if error.errno == errno.ENOENT else error

    def _keep_rows(self, number: int, data: memoryview) -> None:
        store, group_number = self.store, self._groups[number]
        first, stop = store.group_edges[group_number : group_number + 2].tolist()
        group = Group(store.layout, data, int(store.group_array("raw_size")[group_number]), stop - first)
        place = slice(*self._row_edges[number : number + 2].tolist())
        rows: Any = slice(None) if place.stop - place.start == stop - first else self._row_records[place] - first
        for (name, part), out in self._rows.items():
            if part == "rows":
                out[place] = group.rows[rows]
            elif part == "value":
                out[place] = group.heap_values(name, rows)
            elif group.nulls is not None:
                out[place] = group.nulls[store.layout.row_fields.index(name)][rows]

    def result(self) -> Records:
        store, records, layout = self.store, self._records, self.store.layout
        arrays: dict[Key, NDArray] = {}
        if self._row_fields:
            back = self._row_back
            arrays |= self._rows if back is None else {key: array.take(back, 0) for key, array in self._rows.items()}
        for name in self._fields:
            if name in self._media:
                extents, edges = self._media[name]
                values = self._payloads[extents]
                self._check_raw_sizes(name, extents)
                arrays[name, "value"] = (
                    values if edges is None else objects(pieces(values.tolist(), edges), len(records))
                )
                arrays |= {(name, part): store.media_array(name, part)[records] for part in ("height", "width")}
            elif name not in layout.slots:
                arrays[name, "value"] = store.column(name, records)
                if (nulls := store.column_nulls(name, records)) is not None:
                    arrays[name, "null"] = nulls
        if self._problems:
            arrays[DAMAGE] = self._errors()
        return Records(len(records), arrays, layout if self._row_fields else None)

    def run(self) -> Records:
        for request in self.requests:
            self.read(request)
        return self.result()

    def _check_raw_sizes(self, name: str, extents: NDArray) -> None:
        if (raw := raw_size(self.store.layout.schema[name])) and len(extents):
            sizes = np.concatenate([table[2] for table in self._tables])
            for extent in extents[sizes[extents] != raw[0] * raw[1] * 3].tolist():
                self._problems.setdefault(extent, "its size is not that of its pixels")

    def _errors(self) -> NDArray:
        failed = np.zeros(self._extent_count, bool)
        failed[list(self._problems)] = True
        culprits = np.full(len(self._records), -1)
        owned = list(self._media.values())
        if self._row_fields:
            owned.append((self._first_group + self._groups.searchsorted(self.store.groups_of(self._records)), None))
        for extents, edges in owned:
            hits = np.flatnonzero(failed[extents])
            culprits[hits if edges is None else edges.searchsorted(hits, "right") - 1] = extents[hits]
        errors = np.empty(len(self._records), object)
        for at in np.flatnonzero(culprits >= 0).tolist():
            errors[at] = record_damage(self.store, int(self._records[at]), self._problems[int(culprits[at])])
        return errors


def record_key(store: Store, record: int) -> str | None:
    """A record's key, if the index has it."""
    try:
        has_keys = "key" in store.layout.columns and store.layout.schema["key"] is str
        return str(store.column("key", np.array([record]))[0]) if has_keys else None
    except CorruptError:
        return None


class RecordDamage(CorruptError):
    """One record is damaged, and the others may be sound."""


class UnreadableRecord(RecordDamage):
    """The disk keeps failing to give a record. Its bytes may be sound, so this is no reason to remove anything."""


def record_damage(store: Store, record: int, cause: object) -> RecordDamage:
    key = record_key(store, record)
    path = store.shard_path(int(store.shard_edges.searchsorted(record, "right")) - 1)
    where = f"{quoted(path)}: record {store.first_record + record}{'' if key is None else f' ({key!r})'}"
    if isinstance(cause, OSError):
        cause = f"reading fails ({cause.strerror})"
        advice = (
            f"Check the disk, then try again. If it still fails, the pack is damaged. {repair_advice(store.folder)}"
        )
        return UnreadableRecord(f"{where}: {cause}. {advice}", cause)
    return RecordDamage(f"{where} is damaged: {cause}. {repair_advice(store.folder)}", cause)
