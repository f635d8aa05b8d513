"""A folder that gets its files only when all of them are whole, and that the same job can fill after any failure."""

import contextlib
import errno
import os
import shutil
from collections.abc import Callable

from packfmt.base.errors import PackError
from packfmt.base.text import quoted
from packfmt.storage.access import Readers
from packfmt.storage.durable import replace_file, try_lock


def fill_folder(folder: str, identity: str, readers: Readers, write: Callable[[str], int]) -> int:
    """`write` puts files into the folder that it is given, and returns their count. `identity` names the job.

    The work lies inside `folder`, which may be a mount point, and nothing outside the work is ever removed.
    """
    is_new = not os.path.isdir(folder)
    work = os.path.join(folder, f"extract-{identity}.partial")
    files, count_file = os.path.join(work, "files"), os.path.join(work, "count")
    os.makedirs(folder, exist_ok=True)
    if is_new:
        readers.limit(folder)
    if set(os.listdir(folder)) - {os.path.basename(work), "lost+found"} and not os.path.exists(count_file):
        raise PackError(f"{quoted(folder)} is not empty. Extract into a new folder, so that nothing is replaced.")
    os.makedirs(work, exist_ok=True)
    readers.limit(work)
    with open(os.path.join(work, "lock"), "ab") as lock:
        if not try_lock(lock.fileno()):
            raise PackError(f"Another extract is writing {quoted(folder)}. Wait for it, or choose another folder.")
        if not os.path.exists(count_file):  # otherwise an earlier run was stopped while it moved the files
            _write_afresh(files, count_file, write)
        with open(count_file) as file:
            count = int(file.read())
        _move_all(files, folder, readers)
    shutil.rmtree(work)
    return count


def _write_afresh(files: str, count_file: str, write: Callable[[str], int]) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(files)
    try:
        os.mkdir(files)
        replace_file(count_file, str(write(files)).encode())
    except BaseException:
        shutil.rmtree(os.path.dirname(files), ignore_errors=True)  # the disk may be full
        raise


def _move_all(files: str, folder: str, readers: Readers) -> None:
    if not os.path.isdir(files):
        return
    for name in os.listdir(files):
        source, target = os.path.join(files, name), os.path.join(folder, name)
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, "It is in the way of an extracted file", target)
        readers.limit(source)
        os.rename(source, target)
