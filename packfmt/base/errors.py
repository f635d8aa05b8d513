"""The errors and the warning that packfmt raises."""

import errno
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from packfmt.base.urls import without_credentials


class PackError(Exception):
    """A problem with data, files or arguments. The message names the cause and the remedy.

    All other errors of packfmt are of this kind.
    """


class CorruptError(PackError):
    """Part of a pack is not what was written. `cause` says how, without the file and the remedy."""

    def __init__(self, message: str, cause: object = "") -> None:
        super().__init__(message)
        self.cause = str(cause)


class UnavailableError(PackError):
    """A store has kept failing for too long. That says nothing about the pack, so no record is skipped for it."""


class UsageError(PackError, ValueError):
    """An argument that cannot work, whatever the data."""


class MissingExtraError(PackError, ImportError):
    """An optional dependency is not installed."""


class BadMediaError(PackError, ValueError):
    """An image or a video that cannot be decoded. The message is the reason alone."""


class MisalignedError(PackError):
    """A field would not line up with its image. Whoever knows the record names it, in a UsageError."""


class BadFilesError(PackError):
    """A build met files that it cannot use. `files` holds (name, reason) pairs."""

    def __init__(self, message: str, files: Sequence[tuple[str, str]] = ()) -> None:
        super().__init__(message)
        self.files = list(files)


class PackWarning(UserWarning):
    """Something that works, but probably not as the user hopes."""


def warn(message: str) -> None:
    warnings.warn(message, PackWarning, stacklevel=3)


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Return an argument as an int, or refuse it."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value.__index__())


def one_of(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


@contextmanager
def needs_extra(extra: str, package: str) -> Iterator[None]:
    """Wrap the import of an optional dependency."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"This needs packfmt's {extra!r} extra, which cannot be imported ({error}). "
            f'Run `pip install {package}`, or `pip install ".[{extra}]"` in a clone of packfmt.'
        ) from error


_REMEDIES = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some of your quota",
    errno.EACCES: "Check the permissions",
    errno.EPERM: "Check the permissions",
    errno.EROFS: "Choose a place that can be written to",
    errno.EMFILE: "Raise `ulimit -n`",
    errno.EIO: "Check the disk",
}


@contextmanager
def file_errors(path: str | os.PathLike[str], then: str = "try again") -> Iterator[None]:
    """Turn an OSError into a PackError that names the file and a remedy."""
    try:
        yield
    except OSError as error:
        name = error.filename if isinstance(error.filename, str) else without_credentials(os.fspath(path))
        remedy = _REMEDIES.get(error.errno or 0, "Check the path")
        raise PackError(f"{name!r}: {error.strerror or error}. {remedy}, then {then}.") from error
