"""Telling a store that is unavailable from one that refuses, and waiting for the first."""

import errno
import os
import random
import time
from collections.abc import Callable
from typing import Any, TypeVar

from packfmt.base.errors import PackError, UnavailableError, UsageError
from packfmt.base.text import printable, quoted
from packfmt.base.workers import CancelledError, watcher
from packfmt.storage.address import Address

DEADLINE_VARIABLE = "PACKFMT_STORE_SECONDS"
_SECONDS, _SECONDS_IF_NEVER_REACHED = 120, 20  # a store that has never answered is more likely a wrong address
_FIRST_PAUSE, _LONGEST_PAUSE, _NAP = 0.05, 2, 0.05
_LONGEST_CAUSE = 300
_RANGE_NOT_SATISFIABLE = 416
_NO_CREDENTIALS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "DefaultCredentialsError"}
_BAD_SETTINGS = {"ParamValidationError", "SSLCertVerificationError", "ClientConnectorCertificateError"}
_BAD_LOGINS = {"AuthenticationException", "BadAuthenticationType"}

Result = TypeVar("Result")

_jitter = random.SystemRandom()  # leaves the program's own random numbers alone


class PastTheEndError(OSError):
    """A range starts after the file's end."""


class RefusedError(PackError):
    """Trying again will not help."""


class Retrying:
    """No error of a client gets past this, since its text may hold credentials. The deadline counts from a failure."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self.has_answered = False

    def __call__(self, name: str, request: Callable[[], Result]) -> Result:
        """Raises FileNotFoundError or PastTheEndError for what the store lacks, and a PackError for all else."""
        where = f"{self._address.location}/{name}".rstrip("/")
        pause = _FIRST_PAUSE
        first_failure = None
        while True:
            watcher().cancellation.check()
            watcher().count(requests=1)
            try:
                result = request()
                self.has_answered = True
                return result
            except (PackError, CancelledError, MemoryError):
                raise
            except Exception as error:
                cause = self._cause(error)
                lasting = _lasting_error(error, where, cause, self.has_answered)
            if lasting:
                raise lasting
            first_failure = first_failure or time.monotonic()
            waited = time.monotonic() - first_failure
            if waited >= self._deadline():
                raise UnavailableError(
                    f"{quoted(where)} has been unavailable for {waited:.0f} s ({cause}). Nothing is damaged. Check the "
                    f"address, the network and the store, then try again. {DEADLINE_VARIABLE} sets how long to wait."
                )
            watcher().count(retries=1)
            _sleep(pause * _jitter.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _deadline(self) -> float:
        text = os.environ.get(DEADLINE_VARIABLE)
        try:
            return float(text or (_SECONDS if self.has_answered else _SECONDS_IF_NEVER_REACHED))
        except ValueError:
            raise UsageError(f"{DEADLINE_VARIABLE} must be a number of seconds, not {text!r}.") from None

    def _cause(self, error: Exception) -> str:
        root, status = _chain(error)[-1], _status(error)
        kind = f"status {status}" if status else type(root).__name__
        text = getattr(root, "message", None) if status else None
        text = self._address.censored(str(text or root))[:_LONGEST_CAUSE]
        return printable(f"{kind}: {text}".strip(": ."))


def _lasting_error(error: Exception, where: str, cause: str, has_answered: bool) -> Exception | None:
    """None if the failure may pass."""
    root, status = _chain(error)[-1], _status(error)
    kinds = {type(one).__name__ for one in _chain(error)}
    if "NoSuchBucket" in cause or "bucket does not exist" in cause:
        return RefusedError(f"{quoted(where)}: the bucket does not exist. Check its name and the endpoint, or make it.")
    if kinds & _NO_CREDENTIALS:
        return RefusedError(
            f"{quoted(where)}: there are no credentials ({cause}). Set them in the environment, such as "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or in storage_options. For a public bucket, that is "
            """{"anon": True}, or in a shell FSSPEC_S3='{"anon": true}'."""
        )
    if status in (408, 429) or status >= 500 or "RequestTimeout)" in cause:
        return None
    if status in (401, 403) or isinstance(error, PermissionError) or kinds & _BAD_LOGINS:
        return RefusedError(f"{quoted(where)}: access is refused ({cause}). Check the credentials and their rights.")
    if status == _RANGE_NOT_SATISFIABLE:
        return PastTheEndError()
    if status == 404 or (isinstance(error, FileNotFoundError) and isinstance(root, FileNotFoundError | KeyError)):
        return FileNotFoundError(errno.ENOENT, "No such file", where)
    is_misused = isinstance(root, TypeError | ValueError | NotImplementedError) or kinds & _BAD_SETTINGS
    is_another_protocol = "SSLError" in kinds and not has_answered and "ALERT_INTERNAL_ERROR" not in cause
    if status >= 300 or is_misused or is_another_protocol:
        return RefusedError(f"{quoted(where)} cannot be used ({cause}). Check the URL, the keys and the settings.")
    return None


def _chain(error: BaseException) -> list[BaseException]:
    cause = error.__cause__ or getattr(error, "kwargs", {}).get("error")  # where botocore keeps it
    return [error, *_chain(cause)] if isinstance(cause, BaseException) else [error]


def _status(error: Exception) -> int:
    """Of HTTP, or 0. Clients turn it into errors that mislead: fsspec calls a file not found after a 503."""
    for one in _chain(error):
        response: Any = getattr(one, "response", None)
        of_s3 = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
        of_gcs = getattr(one, "code", None) if type(one).__module__.startswith("gcsfs") else None
        if type(one) is OSError and str(one).startswith("Forbidden"):
            of_gcs = 403
        of_the_hub = getattr(response, "status_code", None)
        for status in (of_s3, of_gcs, of_the_hub, getattr(one, "status", None), getattr(one, "status_code", None)):
            if isinstance(status, int):
                return status
    return 0


def _sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        watcher().cancellation.check()
        time.sleep(min(left, _NAP))
