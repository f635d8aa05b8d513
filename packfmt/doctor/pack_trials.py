"""Measuring a pack, with the loader's own reads and decoding."""

import itertools
import random
import tempfile
import time
import warnings
from functools import partial
from typing import Any

import numpy as np

from packfmt import core
from packfmt.base.arrays import objects
from packfmt.base.errors import PackError, PackWarning
from packfmt.base.text import MIB, quoted
from packfmt.base.workers import Cancellation
from packfmt.doctor.measuring import CROP_SIDE, RANDOM_READERS, TRIAL_SECONDS, Measured, read_cold, timed
from packfmt.loading.buffer.read_queues import ReadJob, ReadQueues, are_side_by_side
from packfmt.loading.buffer.samples import SampleReader
from packfmt.loading.loader import Loader
from packfmt.loading.shuffle_quality import USUAL_BATCH, ShuffleQuality, has_too_many_runs
from packfmt.loading.state import Cursor
from packfmt.loading.stats import Counters
from packfmt.order.plan import Order
from packfmt.order.window import Chunk
from packfmt.reading.clips import FrameChooser
from packfmt.reading.pack import Pack
from packfmt.storage.protocol import STORE_BYTES_IN_FLIGHT
from packfmt.transforms.clips import Clip
from packfmt.transforms.crop import Crop
from packfmt.transforms.crops import RandomCrop, RandomResizedCrop

_CLIP, _CLIPS_IN_A_BATCH = Clip(16), 32
_WARM_BYTES = 32 * MIB
_TRIED_RECORDS, _CHUNKS_SIDE_BY_SIDE = 8, 6
_LEFT_BY_THE_DEVICE = 0.85  # the kernel's work for cold reads takes the rest


class _ColdQueues(ReadQueues):
    def cached(self, job: ReadJob) -> list[bool]:
        return [False] * len(job.reads)


def measure_pack(pack: Pack, threads: int) -> Measured:
    if not len(pack):
        raise PackError(f"{quoted(pack.path)} has no records, so there is nothing to measure. Give another path.")
    contents, storage = pack.selection.packs[0].contents, pack.selection.packs[0].storage
    shards = contents.all_shards
    clip = _CLIP if pack.selection.schema.clock else None
    crop = _usual_crop(pack)
    read = partial(read_cold, storage)
    step = storage.limits.request_bytes
    spans = ((shard.name, at, min(step, shard.size - at)) for shard in shards for at in range(0, shard.size, step))
    _, sequential = timed(read, spans, STORE_BYTES_IN_FLIGHT // step if storage.is_remote else 3)
    sizes = [shard.size for shard in shards]
    record = min(max(contents.size // len(pack), 4096), MIB, *sizes)
    rng = random.Random(0)
    spans = ((one.name, rng.randrange(one.size - record + 1), record) for one in rng.choices(shards, sizes, k=20_000))
    reads, random_bytes = timed(read, spans, RANDOM_READERS)
    order = Order(pack.selection.placement(list(pack.schema), clip), shuffle=True, seed=0, window="1GiB", weights=None)
    disk_now = _read_rate(pack, order, clip)
    with tempfile.TemporaryDirectory() as folder:
        decode = _decode_rate(pack, crop, clip, threads, folder if storage.is_remote else None) * _LEFT_BY_THE_DEVICE
    scattered = order.is_scattered or has_too_many_runs(order)
    details: dict[str, Any] = {"mixed": bool(contents.mixed_runs), "scattered": scattered, "media": crop is not None}
    batch_size = _CLIPS_IN_A_BATCH if clip else USUAL_BATCH
    details["runs"] = contents.mixed_runs
    details["mixing"] = {"batch_size": batch_size, **ShuffleQuality(order, batch_size, 1).figures}
    details["lacks_seek_tables"] = _lacks_seek_tables(pack)
    details["video_codec"] = next((f.codec for f in pack.selection.schema.media.values() if f.has_frames), None)
    details["assumes"] = ", ".join(repr(choice) for choice in (crop, clip) if choice) or "all fields"
    details["disks"] = 0 if storage.is_remote else len({device.drive for device in storage.devices()})
    if storage.is_remote:
        details["first_byte_seconds"] = 1 / timed(read, [(shards[0].name, 0, 1)] * _TRIED_RECORDS, 1)[0]
    return Measured(
        kind="pack",
        samples=len(pack),
        size=contents.size,
        sequential_mb_s=sequential / 1e6,
        random_mb_s=random_bytes / 1e6,
        random_reads_s=reads,
        disk_now=disk_now,
        disk_packed=max(disk_now, 0.95 * sequential * len(pack) / contents.size) if scattered else disk_now,
        decode_now=decode,
        decode_packed=decode,
        details=details,
    )


def _lacks_seek_tables(pack: Pack) -> bool:
    """Whether one of the first images has no table, though it could have one."""
    stored = pack.selection.packs[0]
    names = list(stored.layout.seekable)
    numbers = np.arange(min(_TRIED_RECORDS, len(pack)))
    first_frames = objects(np.zeros((len(numbers), 1), np.int64))
    records = stored.read(numbers, names, dict.fromkeys(pack.selection.videos(names), first_frames))
    for media in records.media.values():
        assert media.seek_tables is not None
        for (image,), (table,) in zip(media.images, media.seek_tables, strict=True):
            if image and not table and core.seek_table(image):
                return True
    return False


def _usual_crop(pack: Pack) -> Crop | None:
    for name in pack.selection.schema.media:
        heights, widths = pack.column(f"{name}.height"), pack.column(f"{name}.width")
        if max(heights.max(), widths.max()) >= CROP_SIDE:
            return RandomResizedCrop(CROP_SIDE, flip=True)
        return RandomCrop((int(heights.min()), int(widths.min())), padding=4, flip=True)
    return None


def _read_rate(pack: Pack, order: Order, clip: Clip | None) -> float:
    plan = order.plan(Cursor.over(order, 1, False, 0, 1).peek())
    reader = SampleReader(
        pack.selection, list(pack.schema), FrameChooser(pack.selection, list(pack.schema), clip), 0, {}, False, {}
    )
    side_by_side = are_side_by_side([pack.selection.packs[0].storage])
    queues = _ColdQueues(Counters(), Cancellation(), side_by_side=side_by_side)

    def read(chunk: Chunk) -> int:
        return len(reader.start(plan, reader.wanted(plan, chunk.samples), queues).result().records.raise_damage())

    try:
        return timed(read, plan.window.rest(0)[0], _CHUNKS_SIDE_BY_SIDE if side_by_side else 1)[1]
    finally:
        queues.close()


def _decode_rate(pack: Pack, crop: Crop | None, clip: Clip | None, threads: int, cache_dir: str | None) -> float:
    """From a stretch of the pack that is in memory, repeated."""
    count = min(max(len(pack) * _WARM_BYTES // pack.selection.packs[0].contents.size, 1), len(pack))
    sample = pack.subset(np.tile(np.arange(count), -(-20_000 // count)))
    batch_size = 64 if crop else 256
    if clip:
        batch_size = 4
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PackWarning)
        loader = Loader(
            sample, batch_size, crop=crop, clip=clip, threads=threads, shuffle=False, world_size=1, cache_dir=cache_dir
        )
    with loader:
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        next(batches)
        started = time.perf_counter()
        samples = 0
        while not samples or time.perf_counter() - started < TRIAL_SECONDS:
            samples += len(next(batches)["index"])
        return samples / (time.perf_counter() - started)
