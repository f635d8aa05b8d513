"""Words in blocks of Rice codes, as spec.md defines them. The decoder raises ValueError."""

import numpy as np

from packfmt.base.arrays import NDArray

BLOCK_WORDS = 32
_ALL_ZERO, _ALL_BITS = 0, 15
_BITS = np.arange(15, -1, -1, dtype=np.uint16)  # a block's rows of low bits come from the highest down


def encode_rice(folded: NDArray, word_bits: int) -> bytes:
    """`folded` is flat uint16."""
    blocks = np.pad(folded, (0, -len(folded) % BLOCK_WORDS)).reshape(-1, BLOCK_WORDS)
    shifts = np.arange(_ALL_BITS - 1, dtype=np.uint16)
    sizes = (blocks >> shifts[:, None, None]).sum(axis=2) + BLOCK_WORDS * (shifts[:, None] + 1)
    codes = np.where(sizes.min(axis=0) <= BLOCK_WORDS * word_bits, sizes.argmin(axis=0) + 1, _ALL_BITS)
    codes[~blocks.any(axis=1)] = _ALL_ZERO
    low_bits, has_high_parts = _parts_of(codes, word_bits)
    rows = (blocks[:, None] >> _BITS[:, None] & 1)[low_bits > _BITS]
    ends = np.cumsum((blocks >> low_bits)[has_high_parts] + 1)
    unary = np.zeros(ends[-1] if len(ends) else 0, bool)
    unary[ends - 1] = True
    pairs = np.pad(codes, (0, len(codes) % 2)).astype(np.uint8)
    packed = (np.packbits(bits, axis=None, bitorder="little") for bits in (rows, unary))
    return b"".join(map(bytes, [pairs[0::2] | pairs[1::2] << 4, *packed]))


def decode_rice(stored: NDArray, count: int, word_bits: int) -> NDArray:
    """From uint8 to `count` words of uint16."""
    block_count = -(-count // BLOCK_WORDS)
    pairs, rest = np.split(stored, [-(-block_count // 2)])
    codes = np.column_stack([pairs & 15, pairs >> 4]).ravel()[:block_count].astype(np.int64)
    low_bits, has_high_parts = _parts_of(codes, word_bits)
    rows, unary = np.split(np.unpackbits(rest, bitorder="little"), [BLOCK_WORDS * low_bits.sum()])
    ends = np.flatnonzero(unary)
    if len(codes) < block_count or len(ends) != BLOCK_WORDS * has_high_parts.sum():
        raise ValueError("its codes do not fit its size")
    bits = np.zeros((block_count, len(_BITS), BLOCK_WORDS), np.uint16)
    bits[low_bits > _BITS] = rows.reshape(low_bits.sum(), BLOCK_WORDS)
    blocks = (bits << _BITS[:, None]).sum(axis=1)
    high_parts = (np.diff(ends, prepend=-1) - 1).reshape(-1, BLOCK_WORDS)
    blocks[has_high_parts] += (high_parts << low_bits[has_high_parts]).astype(blocks.dtype)
    words: NDArray = blocks.ravel()[:count].astype(np.uint16)
    return words


def _parts_of(codes: NDArray, word_bits: int) -> tuple[NDArray, NDArray]:
    """For each block: how many low bits its words have, as a column, and whether they have high parts."""
    low_bits = np.where(codes == _ALL_BITS, word_bits, np.maximum(codes - 1, 0))
    return low_bits[:, None], (codes != _ALL_ZERO) & (codes != _ALL_BITS)
