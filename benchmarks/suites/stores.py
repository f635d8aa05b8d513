"""Shuffled, encoded bytes from MinIO on this machine, behind a proxy that holds each request back for 100 ms."""

import itertools
import os
import random
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import s3fs
from xxhash import xxh3_64

import packfmt
from benchmarks.bench import in_turns
from benchmarks.suites.peers import NAMES, photos_for
from packfmt.base.text import counted
from tests.support import stores

DELAY, MIB = 0.1, 1 << 20


def run(bench):
    with (
        tempfile.TemporaryDirectory(dir=bench.work) as folder,
        stores.minio(shutil.which("minio"), folder) as port,
        stores.Proxy(port, DELAY) as proxy,
        mock.patch.dict(os.environ),
    ):
        for name in stores.inherited_settings():
            del os.environ[name]
        os.environ.update(stores.environment(proxy.url))

        def uploaded(source, name):
            stores.files_at(port).put(f"{source}/", proxy.s3(name), recursive=True)
            return name

        photos = uploaded(photos_for(bench, "packfmt"), "photos")
        yield from _photos(bench, proxy, photos, uploaded, folder)
        for name, options in (("H.264", {"codec": "h264"}), ("JPEG frames", {})):
            url = proxy.s3(uploaded(bench.pack(bench.bursts, kind="frames", **options), name[:4]))
            trial = partial(bench.trial, "suites.stores:read", url, clip=32, batch_size=32)
            yield _row(f"packfmt, clips of 32 from {name}", in_turns({name: trial})[name], "Clips/s", 1)
        yield from _second_epochs(bench, proxy, proxy.s3(photos), folder)
        yield _with_faults(bench, proxy, proxy.s3(photos))


def _photos(bench, proxy, photos, uploaded, folder):
    """Each reader's settings are tried once, and the best then run in turns. Imports are not timed."""
    ours, each = partial(bench.trial, "suites.stores:read"), bench.photo_mb
    bare = partial(bench.trial, "suites.stores:bare_reads", proxy.s3(photos), photo_bytes=each * 1e6)
    trials = {"packfmt, S3": partial(ours, proxy.s3(photos)), "packfmt, HTTP": partial(ours, proxy.http(photos))}
    choices = {
        "Bare ranged reads, S3": {
            f"{n} of {mib} MiB at once": partial(bare, threads=n, size=mib * MIB)
            for n, mib in ((16, 8), (32, 4), (32, 8), (64, 4))
        }
    }
    for reader, url_of in (("litdata", proxy.s3), ("webdataset", proxy.http)):
        if bench.wants(reader):
            url = url_of(uploaded(photos_for(bench, reader), reader))
            trial = partial(bench.trial, f"readers.{reader}:from_store", url, scratch=folder)
            name = NAMES[reader] + (", S3" if reader == "litdata" else ", HTTP")
            choices[name] = {counted(n, "worker"): partial(trial, workers=n) for n in (1, 2, 4, 8)}
    for name, settings in choices.items():
        results = {setting: trial() for setting, trial in settings.items()}
        fastest = max(results, key=lambda setting: results[setting]["rate"])
        soonest = fastest if name.startswith("Bare") else min(results, key=lambda setting: results[setting]["first"])
        trials |= {f"{name}, {setting}": settings[setting] for setting in (fastest, soonest)}
    for name, result in in_turns(trials).items():
        yield _row(name, result, "MB/s", each)


def _second_epochs(bench, proxy, url, folder):
    size = packfmt.open(url).info()["bytes"]
    for name, room in (("all", size), ("half", size // 2)):
        with packfmt.Loader(url, 64, decode=False, cache_dir=f"{folder}/{name}", cache_dir_size=room) as loader:
            sum(1 for _ in loader)
            loader.close()  # or some of the second epoch would have been read already
            proxy.forget()
            started = time.perf_counter()
            samples = sum(len(batch["index"]) for batch in loader)
            rate = samples * bench.photo_mb / (time.perf_counter() - started)
        outcome = f"{len(proxy.requests):,} requests, for {sum(proxy.sizes) / size:.0%} of the bytes"
        yield {"Reader": f"packfmt, second epoch, `cache_dir` holds {name}", "MB/s": rate, "Outcome": outcome}


def _with_faults(bench, proxy, url):
    rng, faults, down_from = random.Random(0), itertools.cycle([500, 503, 429, "reset", "cut"]), time.monotonic() + 2

    def fault(method, path):
        return "reset" if 0 < time.monotonic() - down_from < 10 else next(faults) if rng.random() < 0.05 else None

    proxy.fault = fault
    (found, stats), (expected, _) = _digest(url), _digest(photos_for(bench, "packfmt"))
    outcome = f"{stats.retries:,} retries, and {'the same' if found == expected else 'OTHER'} batches"
    return {"Reader": "packfmt, one request in 20 fails, 10 s down", "MB/s": stats.mb_per_second, "Outcome": outcome}


def _digest(path):
    digest = xxh3_64()
    with packfmt.Loader(path, 64, decode=False) as loader:
        for batch in loader:
            digest.update(b"".join([batch["index"].tobytes(), batch["label"].tobytes(), *batch["image"]]))
    return digest.digest(), loader.stats()


def _row(name, result, unit, each):
    figures = {"First batch, s": result["first"], "Memory, MiB": int(result["memory"]) >> 20}
    return {"Reader": name, unit: result["rate"] * each, **figures}


def read(path, clip=None, batch_size=64):
    loader = packfmt.Loader(path, batch_size, decode=False, clip=clip and packfmt.Clip(clip))
    return lambda: (len(batch["index"]) for batch in loader)


def bare_reads(path, threads, size, photo_bytes):
    """Nothing is checked, cut or kept."""
    files = s3fs.S3FileSystem(config_kwargs={"max_pool_connections": threads})
    spans = [(one["name"], at) for one in files.ls(path, detail=True) for at in range(0, one["size"], size)]
    random.Random(0).shuffle(spans)

    def fetch(span):
        return len(files.cat_file(span[0], start=span[1], end=span[1] + size)) / photo_bytes

    return lambda: ThreadPoolExecutor(threads).map(fetch, spans)
