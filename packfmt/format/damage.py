"""The errors for damaged files and records, each with its remedy."""

from collections.abc import Callable
from dataclasses import dataclass

from packfmt.base.errors import BadMediaError, CorruptError
from packfmt.base.text import quoted
from packfmt.base.urls import is_url, without_credentials


class RecordDamage(CorruptError):
    """One record is damaged, and the others may be sound."""


class UnreadableRecord(RecordDamage):
    """The disk keeps failing to give a record. Its bytes may be sound, so this is no reason to remove anything."""


@dataclass(slots=True)
class Damage:
    """Why a record cannot be used. A lost shard has millions of these, so the error is worded only on demand."""

    word: Callable[[int, object], RecordDamage]
    record: int
    cause: object

    def error(self) -> RecordDamage:
        return self.word(self.record, self.cause)


def repair_advice(location: str) -> str:
    name = without_credentials(location).rstrip("/")
    fixed = quoted((name.rpartition("/")[2] if is_url(name) else name) + ".repaired")
    return f"Restore it from a copy, or run `packfmt repair {quoted(location)} {fixed}` to save all that is sound."


def damaged_file(location: str, name: str, cause: object) -> CorruptError:
    return CorruptError(f"{quoted(f'{location}/{name}')} cannot be used: {cause}. {repair_advice(location)}", cause)


def damaged_record(location: str, shard: str, number: int, key: str | None, cause: object) -> RecordDamage:
    where = f"{quoted(f'{location}/{shard}')}: record {number}{'' if key is None else f' ({key!r})'}"
    if isinstance(cause, FileNotFoundError):
        cause = "the file is missing"
    if isinstance(cause, OSError):
        text = f"reading fails ({cause.strerror})"
        advice = f"Check the disk, then try again. If it still fails, the pack is damaged. {repair_advice(location)}"
        error = UnreadableRecord(f"{where}: {text}. {advice}", text)
        error.__cause__ = cause
        return error
    # An image that does not decode has passed its checksum, so a repair would keep it.
    stored_so = 'It was stored that way. Build the pack again, or give a loader on_error="skip".'
    advice = stored_so if isinstance(cause, BadMediaError) else repair_advice(location)
    return RecordDamage(f"{where} is damaged: {cause}. {advice}", cause)
