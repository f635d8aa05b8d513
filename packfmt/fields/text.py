"""Text and plain bytes."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

from packfmt.base.arrays import NDArray, objects, pieces
from packfmt.fields.registry import register_field
from packfmt.fields.value import BuiltinField


def encode_texts(texts: Iterable[str]) -> Iterator[bytes]:
    """UTF-8, in which file names that are not valid Unicode keep their bytes."""
    return map(str.encode, texts, repeat("utf-8"), repeat("surrogateescape"))


def decode_texts(texts: Iterable[bytes]) -> Iterator[str]:
    return map(bytes.decode, texts, repeat("utf-8"), repeat("surrogateescape"))


@register_field("str", feature=None)
class Str(BuiltinField):
    python_type = str
    fits_in_index = True

    def to_stored(self, value: Any) -> str:
        if not isinstance(value, str):
            raise ValueError(f"it needs a str, not {type(value).__name__}")
        if not value.isascii() and next(decode_texts(encode_texts([value]))) != value:
            raise ValueError("its surrogates would not read back the same")
        return str.__str__(value)

    def blank(self) -> str:
        return ""

    def to_heap(self, values: NDArray) -> tuple[NDArray, NDArray]:
        return super().to_heap(objects(encode_texts(values)))

    def from_heap(self, heap: bytes, offsets: NDArray, slots: NDArray) -> NDArray:
        return objects(decode_texts(pieces(heap, offsets)))


@register_field("bytes", feature=None)
class Bytes(BuiltinField):
    python_type = bytes

    def to_stored(self, value: Any) -> bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise ValueError(f"it needs bytes, not {type(value).__name__}")
        return bytes(value)


STR = Str()
