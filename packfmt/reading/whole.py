"""For the jobs that take only whole packs, open or not."""

import os

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted
from packfmt.reading.manifests import StorageOptions, open_storage
from packfmt.reading.pack import Pack, open_pack
from packfmt.reading.stored import StoredPack
from packfmt.reading.survey import Survey

PackOrPath = Pack | str | os.PathLike[str]


def whole_packs(job: str, pack: PackOrPath, options: StorageOptions) -> tuple[StoredPack, ...]:
    """A concatenation has several."""
    selection = open_pack(pack, storage_options=options).selection
    if selection.chosen is not None:
        raise UsageError(
            f"{job} takes a whole pack, and this is a subset of {quoted(selection.packs[0].location)}. "
            "Give its `path` for all of the records, or write the subset to a pack with a Writer."
        )
    return selection.packs


def one_whole_pack(job: str, pack: PackOrPath, options: StorageOptions) -> StoredPack:
    first, *others = whole_packs(job, pack, options)
    if others:
        raise UsageError(f"{job} takes one pack, and this is a concatenation. Give each, or join them with `merge`.")
    return first


def survey_of(job: str, pack: PackOrPath, options: StorageOptions) -> Survey:
    """A path need not open, since its manifest or its index may be what is damaged."""
    if not isinstance(pack, Pack):
        return Survey(open_storage(pack, options))
    stored = one_whole_pack(job, pack, options)
    survey = Survey(stored.storage)
    if survey.complete and survey.contents.shards != stored.contents.shards:
        raise changed_since_opened(stored)
    return survey


def changed_since_opened(stored: StoredPack) -> PackError:
    return PackError(f"{quoted(stored.location)} has changed since it was opened. Open it again.")
