"""Reading the samples of a unit: their records, their chosen frames, and stand-ins for damaged ones."""

import math
from collections.abc import Sequence

import numpy as np

from packfmt.base.arrays import NDArray, edges_of
from packfmt.format.records import DAMAGE, Key, Records
from packfmt.format.schema import Video
from packfmt.loading.disk import Disk, Job
from packfmt.order.keys import sample_keys
from packfmt.order.plan import Plan
from packfmt.reading.selection import Gather, Selection
from packfmt.transforms.clips import ClipChoice, choose_frames

INDEX: Key = ("", "index")
DRAW: Key = ("", "draw")
VALID: Key = ("", "valid")
REPLACED: Key = ("", "replaced")
"""For a stand-in, the error of the record whose place it takes."""

_MOST_STAND_INS_TRIED = 256


def padded(records: Records, sizes: list[int], batch_size: int, *, last_is_a_repeat: bool) -> Records:
    """Fill each batch up by repeating its own records. VALID marks those that come for their own sake."""
    valid = np.ones(len(records), bool)
    if last_is_a_repeat:
        valid[-1] = False
    if REPLACED in records.arrays:
        valid &= ~records[REPLACED].astype(bool)
    if len(records) < len(sizes) * batch_size:
        counts, within = np.array(sizes)[:, None], np.arange(batch_size)
        chosen = (edges_of(counts[:, 0])[:-1, None] + within % counts).ravel()
        records, valid = records.take(chosen), valid[chosen] & (within < counts).ravel()
    return Records(len(records), {**records.arrays, VALID: valid}, records.layout)


class SampleReader:
    """`cached_share` of each pack is read through the page cache, and the rest around it."""

    def __init__(
        self,
        selection: Selection,
        fields: Sequence[str],
        clip: ClipChoice | None,
        seed: int,
        cached_share: float,
        skip: bool,
    ) -> None:
        self._selection, self._fields, self._clip, self._seed = selection, fields, clip, seed
        self.cached_share, self._skip = cached_share, skip
        self._videos = [name for name in fields if isinstance(selection.schema[name], Video)]

    def __call__(self, plan: Plan, samples: NDArray, disk: Disk) -> Records:
        records = self._read(plan, samples, disk)
        return self._with_stand_ins(plan, samples, records, disk) if self._skip and len(records.damaged()) else records

    def _read(self, plan: Plan, samples: NDArray, disk: Disk) -> Records:
        indices, draws = plan.population.identify(samples)
        frames = {}
        for name in self._videos:
            keys = sample_keys("clip", self._seed, plan.start.epoch, indices, draws)
            frames[name] = choose_frames(self._clip, self._selection.media_facts(indices, name, "frames"), keys, draws)
        gather = Gather(self._selection, indices, self._fields, frames)
        for fetch in gather.fetches:
            disk.run(fetch.store.folder, Job(fetch, self.cached_share * int(fetch.store.shard_addresses[-1])))
        records = gather.result()
        records.arrays |= {INDEX: indices, DRAW: draws, **{(name, "chosen"): frames[name] for name in frames}}
        return records

    def _with_stand_ins(self, plan: Plan, samples: NDArray, records: Records, disk: Disk) -> Records:
        """Try the next record, then ones far away. Neighbours get neighbours, so a lost shard costs few seeks."""
        draws = plan.population.draws
        entries = plan.population.costs.count // draws
        stride = next(n for n in range(int(entries * 0.618) + 1, 2 * entries + 2) if math.gcd(n, entries) == 1)
        parts, source, wanting = [records], np.arange(len(records)), records.damaged()
        for attempt in range(min(entries, _MOST_STAND_INS_TRIED)):
            tried = self._read(plan, (samples[wanting] + (1 + attempt * stride) * draws) % (entries * draws), disk)
            tried.arrays[REPLACED] = records[DAMAGE][wanting]
            sound = np.delete(np.arange(len(tried)), tried.damaged())
            source[wanting[sound]] = sum(map(len, parts)) + sound
            parts.append(tried)
            if not len(wanting := wanting[tried.damaged()]):
                break
        return Records.concat(parts).take(source)
