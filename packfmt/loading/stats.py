"""Where a loader's time goes."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from packfmt import core
from packfmt.base.text import counted, size_text
from packfmt.loading.shuffle_quality import mixing_text

_STALL_SECONDS = 0.1
_NEGLIGIBLE_SHARE = 0.05
_OF_STORES = ("requests", "retries", "bytes_from_store", "bytes_from_cache_dir")
_COUNTS = ("batches", "samples", "skipped", "stalls", "core_pictures", "plain_pictures", *_OF_STORES)


class Counters:
    """Sums that any thread may add to."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sums: dict[str, float] = defaultdict(int)

    def add(self, **amounts: float) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._sums[name] += amount

    def read(self, *, reset: bool) -> dict[str, float]:
        with self._lock:
            sums = self._sums.copy()
            if reset:
                self._sums.clear()
        return sums


@dataclass
class LoopTimes:
    """Sums that only the training loop's thread adds to. A lock for each batch would show with small rows."""

    batches: int = 0
    samples: int = 0
    loops: int = 0
    stalls: int = 0
    first_wait: float = 0
    disk_wait: float = 0
    work_wait: float = 0
    step: float = 0

    def count_batch(self, size: int, waited: float, for_the_disk: float, *, is_first: bool) -> None:
        self.batches += 1
        self.samples += size
        self.disk_wait += for_the_disk
        self.work_wait += waited - for_the_disk
        if is_first:
            self.loops += 1
            self.first_wait += waited
        elif waited > _STALL_SECONDS:
            self.stalls += 1


class Stats(dict[str, Any]):
    """A dict of figures, which are attributes too. It prints as a verdict.

    The four `*_seconds` add up to `seconds`, the time spent in loops over the loader. Disk, decode and
    transform count only the time for which the loop had to wait; step is the time that it spent itself.
    Planning and cutting batches count as decoding.
    """

    @classmethod
    def of(cls, sums: dict[str, float], threads: int, mixing: dict[str, float]) -> "Stats":
        transform_share = sums["transform_work"] / max(sums["transform_work"] + sums["decode_work"], 1e-9)
        times = {
            "disk": sums["disk_wait"],
            "decode": sums["work_wait"] * (1 - transform_share),
            "transform": sums["work_wait"] * transform_share,
            "step": sums["step"],
        }
        seconds = sum(times.values())
        size = sums["bytes_from_devices"] + sums["bytes_from_cache"]
        waits = {name: time for name, time in times.items() if name != "step"}
        keeps_up = sum(waits.values()) - sums["first_wait"] <= _NEGLIGIBLE_SHARE * seconds < times["step"]
        return cls(
            {name: max(int(sums[name]), 0) for name in _COUNTS},
            seconds=seconds,
            **{f"{name}_seconds": time for name, time in times.items()},
            first_batch_seconds=sums["first_wait"] / max(sums["loops"], 1),
            samples_per_second=sums["samples"] / max(seconds, 1e-9),
            bytes_read=int(size),
            mb_per_second=size / 1e6 / max(seconds, 1e-9),
            cache_hit_rate=sums["bytes_from_cache"] / max(size, 1),
            cache_dir_hit_rate=min(max(sums["bytes_from_cache_dir"], 0) / max(size, 1), 1),
            threads=threads,
            path="plain" if sums["plain_pictures"] and not sums["core_pictures"] else core.path(),
            bottleneck="step" if keeps_up or not seconds else max(waits, key=waits.__getitem__),
            **mixing,
        )

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __repr__(self) -> str:
        if not self.batches:
            return "No batch has been delivered yet."
        names = {"disk": "disk", "decode": "decoding", "transform": "transform", "step": "training step"}
        shares = ", ".join(f"{text} {self[f'{name}_seconds'] / self.seconds:.0%}" for name, text in names.items())
        skipped = f", {counted(self.skipped, 'damaged record')} skipped" if self.skipped else ""
        lines = [
            self._verdict(),
            f"{self.samples_per_second:,.0f} samples/s, {self.mb_per_second:,.0f} MB/s, "
            f"{self.cache_hit_rate:.0%} from the page cache, {counted(self.stalls, 'stall')}{skipped}. Time: {shares}.",
        ]
        if self.requests:
            requests = counted(self.requests, "request")
            retries = f", of which {self.retries:,} failed and were made again" if self.retries else ""
            lines.append(f"The store gave {size_text(self.bytes_from_store)} in {requests}{retries}.")
        if self.bytes_from_cache_dir:
            lines.append(f"The cache_dir gave {self.cache_dir_hit_rate:.0%}.")
        if images := self.core_pictures + self.plain_pictures:
            lines.append(self._paths(images))
        if self.batch_mates_again < 1:
            lines.append(f"Shuffling: {mixing_text(self)}.")
        return "\n".join(lines)

    def _paths(self, images: int) -> str:
        if not core.kernels:
            return "The reference path made all images, since the compiled core is missing or turned off."
        if not self.plain_pictures:
            return "The compiled core made all images."
        return (
            f"The compiled core made {self.core_pictures:,} of {counted(images, 'image')}. "
            "The reference path decoded the rest, such as PNGs and progressive JPEGs."
        )

    def _verdict(self) -> str:
        if self.bottleneck == "step":
            return "The loader keeps up: the training step sets the pace."
        if self.bottleneck == "transform":
            return "Your transform sets the pace. Move work to `crop`, `augment` or the GPU; threads share the GIL."
        if self.bottleneck == "decode":
            return (
                f"Decoding and batching on {counted(self.threads, 'thread')} set the pace. "
                "For images, build with --max-side or use DALI; for rows, use larger batches."
            )
        if self.cache_hit_rate > 0.95:
            return "Reading sets the pace, at the speed of memory: the data is cached and no disk holds it back."
        if self.bytes_from_store > self.bytes_read / 20:
            return (
                "The store sets the pace. Build with --max-side or --quality. A cache_dir helps from the second epoch."
            )
        return "The disk sets the pace. Build with --max-side or --quality, or cache more; `packfmt doctor` says more."
