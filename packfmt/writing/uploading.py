"""Writing a pack for a URL: it is made in the current folder, copied, and removed."""

import contextlib
import re
import shutil
from collections.abc import Iterator, Sequence

from xxhash import xxh32_hexdigest

from packfmt.base.errors import UsageError
from packfmt.base.progress import Progress
from packfmt.reading.manifests import StorageOptions
from packfmt.reading.stored import StoredPack
from packfmt.storage.access import ONLY_THE_OWNER
from packfmt.storage.address import Address
from packfmt.storage.paths import is_remote
from packfmt.storage.protocol import Storage
from packfmt.writing.copy import Path, copy_pack
from packfmt.writing.destinations import RemoteDestination
from packfmt.writing.staging import Staging


@contextlib.contextmanager
def staged(
    dst: Path,
    sources: Sequence[Storage],
    storage_options: StorageOptions,
    progress: Progress,
    *,
    append: bool,
    overwrite: bool,
) -> Iterator[Staging]:
    """The body must publish. For a URL, wrong credentials and a name that is taken show before any work is done."""
    if not is_remote(dst):
        with Staging(dst, append=append, overwrite=overwrite, sources=sources) as staging:
            yield staging
        return
    if append:
        raise UsageError("A pack in a store cannot be appended to. Append to a local copy, then `copy --overwrite`.")
    address = Address(dst, storage_options)
    RemoteDestination(address, overwrite)
    with Staging(upload_folder(dst), overwrite=True, readers=ONLY_THE_OWNER) as staging:
        yield staging
        staging.load_journal()
        copy_pack(StoredPack.open(staging.destination), RemoteDestination(address, overwrite), progress)
        staging.forget()
    shutil.rmtree(staging.destination)


def upload_folder(url: Path) -> str:
    """The same for each run, so that the work can be resumed."""
    location = Address(url).location
    name = re.sub(r"[^\w.-]", "_", location.rpartition("/")[2])[:64]
    return f"{name}.{xxh32_hexdigest(location.encode(errors='replace'))}.upload"
