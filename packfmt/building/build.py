"""`build` and `merge`."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, overload

from packfmt.base.errors import UsageError, file_errors, whole_number
from packfmt.base.progress import Progress, Quiet, progress_display
from packfmt.base.text import GIB, quoted
from packfmt.building.forecast import Forecast, forecast
from packfmt.building.job import Job, Summary
from packfmt.reading.manifests import StorageOptions, is_pack
from packfmt.reading.pack import Pack, open_pack
from packfmt.reading.selection import Selection
from packfmt.reading.stored import StoredPack
from packfmt.reading.whole import PackOrPath, packs_behind
from packfmt.sources.command import Command
from packfmt.sources.options import READ_BY_SOURCES, Options, Path
from packfmt.sources.packs import PacksSource, PartsSource, is_a_part
from packfmt.sources.probe import SourceProbe
from packfmt.sources.recoding import Recoding
from packfmt.sources.registry import open_source
from packfmt.sources.source import Source
from packfmt.storage.address import Address
from packfmt.storage.paths import is_remote, local_path
from packfmt.writing.copy import staged, upload_folder
from packfmt.writing.shards import writable
from packfmt.writing.staging import SUFFIX, Staging

_AGAIN = "run the same command again; it goes on where it stopped"
_FEWEST_PARTS, _MOST_PARTS = 8, 1024


@overload
def build(src: Any, dst: Path, *, dry_run: Literal[True], progress: bool = ..., **options: Any) -> Forecast: ...
@overload
def build(src: Any, dst: Path, *, dry_run: Literal[False] = ..., progress: bool = ..., **options: Any) -> Summary: ...
def build(
    src: Any,
    dst: Path,
    *,
    executor: Any = None,
    parts: int | None = None,
    progress: bool = False,
    dry_run: bool = False,
    storage_options: StorageOptions = None,
    **options: Any,
) -> Summary | Forecast:
    """Pack a folder, an archive, a table or an array. The options are the flags of `packfmt build`, with underscores.

    `src` may also be anything with a length and an index. It then needs `schema`, and `convert(item)` may give each
    record's dict. With `dry_run`, nothing is written, and the result says what a build would make.
    If `dst` is a URL, the pack is built in the current folder and then copied, with `storage_options` for fsspec.

    The result has `path`, `records`, `size`, `shards`, `classes`, `seconds`, `resumed`, `report` and `understood`.

    With an `executor` (a concurrent.futures.Executor, a Dask Client, or anything else with such a `submit`),
    the source is built in `parts` pieces on its workers, which must see the same files, and then merged.
    """
    started = time.monotonic()
    checked = Options.of(options)
    if (parts and not executor) or (executor and (checked.part or checked.append)):
        raise UsageError("`parts` needs an `executor`, and an executor cannot be combined with `part` or `append`.")
    _check_used(storage_options, [dst])
    command = Command(src, dst, options)
    if dry_run:
        return _dry_run(command, local_path(upload_folder(dst) if is_remote(dst) else dst), checked, progress)
    with _staging(dst, packs_behind(src), checked, storage_options, progress) as (staging, display):
        source = _listed(
            SourceProbe(command, checked, [staging.destination, staging.work], staging.base, False), display
        )
        job = Job(source, checked, staging, display, started)
        if executor:
            usual = min(max(source.size // GIB, _FEWEST_PARTS), _MOST_PARTS)
            count = usual if parts is None else whole_number("parts", parts)
            summary = job.begin(count) or _run_on(executor, job, max(min(count, source.count), 1))
        else:
            summary = job.begin() or job.run()
    return _at(dst, summary)


def merge(
    packs: Sequence[PackOrPath] | PackOrPath,
    dst: Path,
    *,
    shuffle: bool | None = None,
    seed: int | None = None,
    shard_size: int | str | None = None,
    compress: str | None = None,
    memory: int | str = "2GiB",
    overwrite: bool = False,
    progress: bool = False,
    codec: str | None = None,
    gop: int | None = None,
    crf: int | None = None,
    storage_options: StorageOptions = None,
) -> Summary:
    """Join packs into one that is fully shuffled. The parts of a `--part` build give what a single build would have.

    A Pack may be a subset or a concatenation. Added fields are stored with the others, and nothing is decoded.

    With `codec`, the videos that are stored in another way are encoded anew, and with "tiles" images and masks too.
    With `gop` or `crf`, all videos are.
    """
    options = Options(
        shuffle=shuffle, seed=seed or 0, shard_size=shard_size, compress=compress, memory=memory, overwrite=overwrite
    )
    options = replace(options, codec=codec, gop=gop, crf=crf)
    given = [packs] if isinstance(packs, Pack | str | os.PathLike) else list(packs)
    _check_used(storage_options, [*given, dst])
    selections = [one for pack in given for one in _selections_to_merge(pack, dst, storage_options)]
    if not selections:
        raise UsageError("merge needs at least one pack.")
    recoding = Recoding(codec, options.image_encoding) if codec else None
    if any(map(is_a_part, selections)):
        source: PacksSource = PartsSource(selections, recoding)
    else:
        source = PacksSource(selections, recoding, in_order=shuffle is not None and not shuffle)
    joined = source.packs
    if isinstance(source, PartsSource):
        options = source.with_their_settings(options, keep_seed=seed is None)
    options = replace(options, compress=compress or joined[0].contents.compress)
    with _staging(dst, joined, options, storage_options, progress) as (staging, display):
        for stored in joined:
            writable(stored.contents, stored.location, display)  # says what is left out
        job = Job(source, options, staging, display, time.monotonic())
        if isinstance(source, PartsSource) and source.seed == job.settings.seed and not source.transcoded:
            return _at(dst, job.begin() or job.join(source.packs))
        return _at(dst, job.begin() or job.run())


def _selections_to_merge(pack: PackOrPath, dst: Path, storage_options: StorageOptions) -> list[Selection]:
    """Each is a whole pack or a subset."""
    if isinstance(pack, Pack) or is_remote(pack):
        selection = open_pack(pack, storage_options=storage_options if is_remote(pack) else None).selection
        return [selection] if selection.chosen is not None else [Selection((one,), None) for one in selection.packs]
    # If the merge held the pack that it replaces, it would count as a reader, and the old files would stay.
    is_replaced = not is_remote(dst) and os.path.realpath(local_path(pack)) == os.path.realpath(local_path(dst))
    return [Selection((StoredPack.open(pack, hold=not is_replaced),), None)]


def _listed(probe: SourceProbe, display: Progress) -> Source:
    display.stage("Listing")
    with file_errors(probe.path or "the dataset"):
        source = open_source(probe)
    for note in source.report.notes:
        display.note(note)
    return source


def _dry_run(command: Command, dst: str, options: Options, progress: bool) -> Forecast:
    started = time.monotonic()
    base = StoredPack.open(dst) if options.append and is_pack(dst) else None
    with progress_display(progress) as display:
        if is_pack(dst) and not (options.append or options.overwrite):
            display.note(f"{quoted(dst)} already exists, so a build needs --overwrite or --append.")
        source = _listed(SourceProbe(command, options, [dst, dst + SUFFIX], base, True), display)
        if base:
            source.check_appendable(base)
        with file_errors(command.src if isinstance(command.src, str | os.PathLike) else "the dataset"):
            return forecast(source, options, time.monotonic() - started)


@contextmanager
def _staging(
    dst: Path, packs: Sequence[StoredPack], options: Options, storage_options: StorageOptions, progress: bool
) -> Iterator[tuple[Staging, Progress]]:
    sources = [stored.storage for stored in packs]
    with (
        file_errors(dst, _AGAIN),
        progress_display(progress) as display,
        staged(dst, sources, storage_options, display, append=options.append, overwrite=options.overwrite) as staging,
    ):
        yield staging, display


def _check_used(storage_options: StorageOptions, paths: Sequence[PackOrPath]) -> None:
    if storage_options and not any(map(is_remote, paths)):
        raise UsageError("storage_options are for a pack at a URL, and there is none. Leave them out.")


def _at(dst: Path, summary: Summary) -> Summary:
    return replace(summary, path=Address(dst).location) if is_remote(dst) else summary


def _run_on(executor: Any, job: Job, count: int) -> Summary:
    if job.staging.journal.get("runs"):  # the parts are built already
        return job.run()
    job.staging.save()
    names = [f"part-{number}" for number in range(count)]
    read_already: dict[str, Any] = dict.fromkeys(READ_BY_SOURCES)
    options = replace(job.options, skip_bad=True, overwrite=False, **read_already)
    futures = []
    for number, name in enumerate(names):
        path = os.path.join(job.staging.work, name)
        if not is_pack(path):
            source, own_options = job.source.for_part(number, count), replace(options, part=(number, count))
            futures.append(executor.submit(_build_part, source, own_options, path, os.urandom(8)))
    job.progress.stage("Building parts", count, count - len(futures))
    try:
        for future in futures:
            future.result()
            job.progress.advance(1)
    except BaseException:
        for future in futures:
            future.cancel()
        raise
    return job.run(names)


def _build_part(source: Source, options: Options, path: str, nonce: bytes) -> None:
    """The nonce keeps an engine from answering with a remembered result."""
    with file_errors(path, _AGAIN), Staging(path) as staging:
        job = Job(source, options, staging, Quiet(), time.monotonic())
        if not job.begin():
            job.run()
