"""Limits, far above real use, that let a reader refuse absurd sizes before it allocates. spec.md lists them."""

import json
from typing import Any

import numpy as np

from packfmt.base.errors import UsageError
from packfmt.base.text import GIB, MIB, size_text

MAX_DOCUMENT_BYTES = 128 * MIB
MAX_NESTING = 64
MAX_FIELDS = 16384
MAX_AXES = 16
MAX_RECORDS = 1 << 48
MAX_VALUE_BYTES = 2 * GIB - 1
MAX_GROUP_ROWS = 4096
MAX_DECOMPRESSED_BYTES = 64 * MIB
MAX_PIXELS = 1 << 27
MAX_FRAMES = 1 << 26

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_CHANGE = bytes(1 if byte in b"[{" else 255 for byte in range(256))


def check_nesting(text: bytes) -> None:
    """Raise ValueError for JSON nested too deeply to parse safely."""
    if text.count(b"[") + text.count(b"{") <= MAX_NESTING:
        return
    structure = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    changes = np.frombuffer(b"".join(structure.split(b'"')[::2]).translate(_DEPTH_CHANGE), np.int8)
    depth = 0
    for start in range(0, len(changes), MIB):
        depths = depth + np.cumsum(changes[start : start + MIB], dtype=np.int32)
        if depths.max() > MAX_NESTING:
            raise ValueError(f"JSON is nested more than {MAX_NESTING} deep")
        depth = int(depths[-1])


def check_document_size(size: int) -> None:
    """For a manifest or a directory that is about to be written."""
    if size > MAX_DOCUMENT_BYTES:
        raise UsageError(
            f"The pack's description would take {size_text(size)}, and the limit is 128 MiB. "
            "Use fewer or shorter class and field names, or larger shards."
        )


def parse_json(text: bytes) -> Any:
    """Raises ValueError for anything but JSON within the limits."""
    check_nesting(text)
    return json.loads(text.decode())


def dump_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def expect(value: Any, kind: type, what: str) -> Any:
    """Check the type of something parsed from a pack. Integers must be counts or sizes."""
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 1 << 62):
        raise ValueError(f"{what} is not a valid {kind.__name__}")
    return value


def expect_list(values: Any, kind: type, what: str) -> list[Any]:
    return [expect(value, kind, what) for value in expect(values, list, what)]
