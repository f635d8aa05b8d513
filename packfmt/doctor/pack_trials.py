"""Measuring a pack, with the loader's own reads and decoding."""

import contextlib
import random
import tempfile
import time
import warnings
from functools import partial
from typing import Any

import numpy as np

from packfmt import core
from packfmt.base.arrays import objects
from packfmt.base.cancelling import Cancellation
from packfmt.base.errors import PackError, PackWarning
from packfmt.base.text import MIB, quoted
from packfmt.doctor.measuring import CROP_SIDE, RANDOM_READERS, TRIAL_SECONDS, Measured, timed
from packfmt.format.schema import Video, is_media
from packfmt.loading.buffer.read_queues import ReadJob, ReadQueues, are_side_by_side
from packfmt.loading.buffer.samples import SampleReader
from packfmt.loading.loader import Loader
from packfmt.loading.scattering import has_too_many_runs
from packfmt.loading.shuffle_quality import USUAL_BATCH, ShuffleQuality
from packfmt.loading.state import Cursor
from packfmt.loading.stats import Counters
from packfmt.order.plan import Order
from packfmt.order.window import Chunk
from packfmt.reading.pack import Pack
from packfmt.storage.protocol import STORE_BYTES_IN_FLIGHT, Storage
from packfmt.transforms.clips import Clip
from packfmt.transforms.crops import Crop, RandomCrop, RandomResizedCrop

_CLIP, _CLIPS_IN_A_BATCH = Clip(16), 32
_WARM_BYTES = 32 * MIB
_TRIED_RECORDS, _UNITS_SIDE_BY_SIDE = 8, 6
_LEFT_BY_THE_DEVICE = 0.85  # the kernel's work for cold reads takes the rest


class _ColdQueues(ReadQueues):
    def cached(self, job: ReadJob) -> list[bool]:
        return [False] * len(job.reads)


def measure_pack(pack: Pack, threads: int) -> Measured:
    if not len(pack):
        raise PackError(f"{quoted(pack.path)} has no records, so there is nothing to measure. Give another path.")
    contents, storage = pack.selection.packs[0].contents, pack.selection.packs[0].storage
    clip = _CLIP if pack.selection.videos(pack.schema) else None
    crop = _usual_crop(pack)
    read, step = partial(_read_cold, storage), storage.limits.request_bytes
    spans = (
        (shard.name, at, min(step, shard.size - at)) for shard in contents.shards for at in range(0, shard.size, step)
    )
    _, sequential = timed(read, spans, STORE_BYTES_IN_FLIGHT // step if storage.is_remote else 3)
    rng, record = random.Random(0), min(max(contents.size // len(pack), 4096), MIB, *(s.size for s in contents.shards))
    picks = rng.choices(contents.shards, [shard.size for shard in contents.shards], k=20_000)
    spans = ((shard.name, rng.randrange(shard.size - record + 1), record) for shard in picks)
    reads, random_bytes = timed(read, spans, RANDOM_READERS)
    order = Order(pack.selection.placement(clip), shuffle=True, seed=0, window="1GiB", weights=None)
    disk_now, decode = _read_rate(pack, order, clip), _decode_rate(pack, crop, clip, threads) * _LEFT_BY_THE_DEVICE
    scattered = order.is_scattered or has_too_many_runs(order)
    disk_packed = max(disk_now, 0.95 * sequential * len(pack) / contents.size) if scattered else disk_now
    details: dict[str, Any] = {"mixed": bool(contents.mixed_runs), "scattered": scattered, "media": crop is not None}
    batch_size = _CLIPS_IN_A_BATCH if clip else USUAL_BATCH
    details |= {
        "runs": contents.mixed_runs,
        "mixing": {"batch_size": batch_size, **ShuffleQuality(order, batch_size, 1).figures},
    }
    details["lacks_seek_tables"] = _lacks_seek_tables(pack)
    details["video_codec"] = next((field.codec for field in pack.schema.values() if isinstance(field, Video)), None)
    details["assumes"] = ", ".join(repr(choice) for choice in (crop, clip) if choice) or "all fields"
    details["disks"] = 0 if storage.is_remote else len({device.drive for device in storage.devices()})
    if storage.is_remote:
        details["first_byte_seconds"] = 1 / timed(read, [(contents.shards[0].name, 0, 1)] * _TRIED_RECORDS, 1)[0]
    rates = (sequential / 1e6, random_bytes / 1e6, reads, disk_now, disk_packed, decode, decode)
    return Measured("pack", len(pack), contents.size, *rates, details)


def _read_cold(storage: Storage, span: tuple[str, int, int]) -> int:
    with contextlib.suppress(OSError):
        return len(storage.read(*span, keep=False))
    return 0


def _lacks_seek_tables(pack: Pack) -> bool:
    """Whether one of the first images has no table, though it could have one."""
    stored = pack.selection.packs[0]
    names, numbers = list(stored.layout.seekable), np.arange(min(_TRIED_RECORDS, len(pack)))
    first_frames = objects(np.zeros((len(numbers), 1), np.int64))
    records = stored.read(numbers, names, dict.fromkeys(pack.selection.videos(names), first_frames))
    for media in records.media.values():
        assert media.seek_tables is not None
        for (image,), (table,) in zip(media.images, media.seek_tables, strict=True):
            if image and not table and core.seek_table(image):
                return True
    return False


def _usual_crop(pack: Pack) -> Crop | None:
    for name in (name for name, field in pack.schema.items() if is_media(field)):
        heights, widths = pack.column(f"{name}.height"), pack.column(f"{name}.width")
        if max(heights.max(), widths.max()) >= CROP_SIDE:
            return RandomResizedCrop(CROP_SIDE, flip=True)
        return RandomCrop((int(heights.min()), int(widths.min())), padding=4, flip=True)
    return None


def _read_rate(pack: Pack, order: Order, clip: Clip | None) -> float:
    plan = order.plan(Cursor.over(order, 1, False, 0, 1).peek())
    reader = SampleReader(pack.selection, list(pack.schema), clip, 0, [0], False, {})
    side_by_side = are_side_by_side([pack.selection.packs[0].storage])
    queues = _ColdQueues(Counters(), Cancellation(), side_by_side=side_by_side)

    def read(unit: Chunk) -> int:
        return len(reader.start(plan, reader.wanted(plan, unit.samples), queues).result().records.raise_damage())

    try:
        return timed(read, plan.window.rest(0)[0], _UNITS_SIDE_BY_SIDE if side_by_side else 1)[1]
    finally:
        queues.close()


def _decode_rate(pack: Pack, crop: Crop | None, clip: Clip | None, threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return _rate_when_warm(pack, crop, clip, threads, folder if pack.selection.packs[0].storage.is_remote else None)


def _rate_when_warm(pack: Pack, crop: Crop | None, clip: Clip | None, threads: int, cache_dir: str | None) -> float:
    """From a stretch of the pack that is in memory, repeated."""
    count = min(max(len(pack) * _WARM_BYTES // pack.selection.packs[0].contents.size, 1), len(pack))
    repeated = pack.subset(np.tile(np.arange(count), -(-20_000 // count)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PackWarning)
        loader = Loader(
            repeated,
            4 if clip else 64 if crop else 256,
            crop=crop,
            clip=clip,
            threads=threads,
            shuffle=False,
            world_size=1,
            cache_dir=cache_dir,
        )
    samples, started = -1, 0.0
    with loader:
        while True:
            for batch in loader:
                if samples < 0:
                    samples, started = 0, time.perf_counter()
                    continue
                samples += len(batch["index"])
                if (seconds := time.perf_counter() - started) > TRIAL_SECONDS:
                    return samples / seconds
