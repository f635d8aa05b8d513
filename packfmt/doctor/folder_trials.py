"""Measuring a folder that has not been packed, as a DataLoader would read it and as a pack of it would be read."""

import contextlib
import io
import itertools
import os
import random
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import PIL.Image

from packfmt import core
from packfmt.base.arrays import objects
from packfmt.base.errors import BadMediaError, PackError
from packfmt.base.text import MIB, quoted
from packfmt.codecs.image.codec import ImageCodec
from packfmt.codecs.image.decode import opened, rgb_of
from packfmt.codecs.render.renderer import Renderer
from packfmt.doctor.measuring import CROP_SIDE, RANDOM_READERS, TRIAL_SECONDS, Measured, read_cold, timed
from packfmt.fields import Image
from packfmt.format.records import Media
from packfmt.sources.files.kinds import IMAGE, is_leftover, kind_by_name
from packfmt.storage.files import disk_address
from packfmt.storage.local import LIMITS, LocalStorage
from packfmt.transforms.crops import RandomResizedCrop
from packfmt.transforms.views import TransformParams

_LISTING_SECONDS = 6
_MOST_FILES = 200_000
_DECODED_SAMPLE = 200
_IMAGES_AT_ONCE = 16
_PAGE = 4096
_LEFT_BY_READING = 0.75  # reading, checksums and shuffling take the rest
_LEFT_BY_A_DATALOADER = 0.9  # collating and passing batches between processes take the rest

File = tuple[str, int]
Item = TypeVar("Item")

_read_cold = partial(read_cold, LocalStorage(""))  # names are whole paths


def measure_folder(path: str, threads: int) -> Measured:
    files, share = _some_files(path)
    media = [file for file in files if kind_by_name(file[0]) not in (None, "other")]
    files = media or files
    if not files:
        raise PackError(f"{quoted(path)} holds no files to measure. Give a pack, or the folder with your data.")
    size = sum(size for _, size in files)
    shuffled = random.Random(0).sample(files, len(files))
    spans = [(name, 0, min(size, 16 * MIB)) for name, size in shuffled]
    reads, random_bytes = timed(_read_cold, spans, RANDOM_READERS)
    sequential = _sweep_rate(files)
    mean = size / len(files)
    images = _images([name for name, size in shuffled if kind_by_name(name) == IMAGE and size < 64 * MIB])
    side = min(CROP_SIDE, max((max(size) for _, size in images), default=CROP_SIDE))
    now, packed = _decode_rates(images, side, threads) if images else (None, None)
    if now:  # a worker waits for each file before it decodes it
        alone, _ = timed(_read_cold, spans[-100:], 1)
        waiting = 1 / (alone * threads) if alone * threads > now else 0  # on a slower disk, the disk's rate binds
        now = 1 / (1 / (now * _LEFT_BY_A_DATALOADER) + waiting)
    crop = f"RandomResizedCrop({side}) under a DataLoader with a worker for each CPU"
    details = {"estimated_count": share < 1, "media": bool(media), "small_files": mean < 8 * _PAGE}
    return Measured(
        kind="folder",
        samples=round(len(files) / share),
        size=round(size / share),
        sequential_mb_s=sequential / 1e6,
        random_mb_s=random_bytes / 1e6,
        random_reads_s=reads,
        disk_now=random_bytes / mean,
        disk_packed=max(sequential, random_bytes) / mean,
        decode_now=now,
        decode_packed=packed,
        details={**details, "assumes": crop if images else "whole files"},
    )


def _some_files(root: str) -> tuple[list[File], float]:
    """The files found in the time allowed, and about what share of all they are."""
    deadline = time.monotonic() + _LISTING_SECONDS
    rng = random.Random(0)
    files: list[File] = []
    waiting = [(root, 1.0)]  # folders, each with its share of the tree
    seen = set()
    covered = 0.0
    while waiting and (not files or len(files) < _MOST_FILES) and time.monotonic() < deadline:
        folder, weight = waiting.pop()
        found: list[os.DirEntry[str]] = []
        folders: list[os.DirEntry[str]] = []
        with contextlib.suppress(OSError), os.scandir(folder) as scan:
            real = os.path.realpath(folder)
            if real not in seen:
                seen.add(real)
                for item in scan:
                    if found and time.monotonic() > deadline - 1:
                        break
                    if not is_leftover(item.name, is_folder=item.is_dir()):
                        (folders if item.is_dir() else found).append(item)
        rng.shuffle(folders)
        waiting += [(item.path, weight / len(folders)) for item in folders]
        done = 0
        for item in sorted(found, key=os.DirEntry.inode):
            if time.monotonic() > deadline and files:
                break
            done += 1
            with contextlib.suppress(OSError):
                if item.is_file() and item.stat().st_size:
                    files.append((item.path, item.stat().st_size))
        if not folders:
            covered += weight * done / len(found) if found else weight
    return files, 1.0 if not waiting and covered > 0.999 else max(covered, 1e-6)


def _for_at_most(seconds: float, items: list[Item]) -> Iterator[Item]:
    deadline = time.monotonic() + seconds
    return itertools.takewhile(lambda _: time.monotonic() < deadline, items)


def _sweep_rate(files: list[File]) -> float:
    """Bytes a second over the files that lie closest together: the nearest thing to one large file."""
    addresses = {file: disk_address(file[0]) for file in _for_at_most(TRIAL_SECONDS, files)}
    placed = sorted(addresses, key=lambda file: addresses[file])
    step = LIMITS.request_bytes
    spans = ((name, at, min(step, size - at)) for name, size in placed for at in range(0, size, step))
    return timed(lambda span: -(-_read_cold(span) // _PAGE) * _PAGE, spans, 16)[1]


def _images(names: list[str]) -> list[tuple[bytes, tuple[int, int]]]:
    images = []
    for name in _for_at_most(2 * TRIAL_SECONDS, names[:_DECODED_SAMPLE]):
        with contextlib.suppress(OSError, BadMediaError):
            data = Path(name).read_bytes()
            with opened(data) as image:
                images.append((data, rgb_of(image).shape[:2]))
    return images


def _decode_rates(images: list[tuple[bytes, tuple[int, int]]], side: int, threads: int) -> tuple[float, float]:
    sizes = np.array([size for _, size in images])
    boxes = RandomResizedCrop(side, flip=True).draw(sizes, np.arange(len(sizes), dtype=np.uint64))
    media = Media(objects((data,) for data, _ in images), {"height": sizes[:, 0], "width": sizes[:, 1]})
    media.seek_tables = objects((core.seek_table(data) or b"",) for data, _ in images)
    renderer = Renderer(ImageCodec(Image()), media, {"image": TransformParams(boxes)})
    numbers = range(len(images))

    def with_pillow(at: int) -> int:
        top, left, height, width = boxes.regions[at].tolist()
        image = PIL.Image.open(io.BytesIO(images[at][0])).convert("RGB").crop((left, top, left + width, top + height))
        image = image.resize((side, side), PIL.Image.Resampling.BILINEAR).transpose(PIL.Image.Transpose.FLIP_LEFT_RIGHT)
        np.asarray(image).transpose(2, 0, 1).copy()
        return 1

    def with_packfmt(start: int) -> int:
        stop = min(start + _IMAGES_AT_ONCE, len(images))
        renderer.fill(range(start, stop))
        return stop - start

    now = timed(with_pillow, itertools.cycle(numbers), 1)[0] * threads  # workers are processes, which share no GIL
    return now, timed(with_packfmt, itertools.cycle(numbers[::_IMAGES_AT_ONCE]), threads)[1] * _LEFT_BY_READING
