// A JPEG's Huffman tables, laid out so that one look-up gives a whole coefficient.
#pragma once

#include "jpeg/jpeg_header.h"

enum {
    LOOKUP_BITS = 11,
    LOOKUP_SIZE = 1 << LOOKUP_BITS,
    EMPTY_TABLE = HUFFMAN_TABLES, // has no symbol, and so stops a decoder without a test of its own
    LONGEST_SYMBOL = 16 + 11,     // in bits
    SYMBOLS_IN_A_WORD = 3,        // of the look-up, in the 56 bits that one read gives
    LONGEST_IN_LOOKUP = 56 / SYMBOLS_IN_A_WORD,
    MOST_BYTES_IN_A_BLOCK = 64 * LONGEST_SYMBOL / 8,
};

enum { SIXTEEN_ZEROS = 0xF0, LONGEST_DC_VALUE = 11, LONGEST_AC_VALUE = 10 };

// A code with the bits of its value.
typedef struct {
    uint8_t length; // of both; 0 if they are too long for the look-up, or is not valid
    uint8_t run;    // the zeros before the value; 63 ends the block
    int16_t offset; // The value is this plus the symbol's bits, read as a number.
} Symbol;

typedef struct {
    uint32_t limits[17]; // Codes of up to each length lie below this, once padded to 16 bits.
    int32_t bases[17];   // A code plus this, for its length, is its place in `meanings`.
    const uint8_t *meanings;
} Codes;

typedef struct {
    Symbol lookup[(HUFFMAN_TABLES + 1) * LOOKUP_SIZE];
    Codes codes[HUFFMAN_TABLES];
} Huffman;

// From a table's 16 counts and its symbols.
bool prepare_codes(const uint8_t *counts, Codes *codes);

bool prepare_huffman(const Jpeg *jpeg, Huffman *huffman);

// For bits that the look-up has no symbol for. The next bit is the highest.
Symbol long_symbol(const Huffman *huffman, int table, uint64_t bits);

static inline int16_t value_of(Symbol symbol, uint64_t bits) {
    return (int16_t)((bits >> (-symbol.length & 63)) + (uint16_t)symbol.offset);
}
