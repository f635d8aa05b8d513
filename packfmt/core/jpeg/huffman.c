#include "jpeg/huffman.h"

// A value whose first bit is 0 is negative.
static Symbol symbol_of(int table, int meaning, int code, int code_length, bool is_negative) {
    bool is_ac = table >= FIRST_AC_TABLE;
    int value_bits = meaning & 15;
    if (value_bits > (is_ac ? LONGEST_AC_VALUE : LONGEST_DC_VALUE))
        return (Symbol){0};
    bool ends_block = is_ac && !value_bits && meaning != SIXTEEN_ZEROS;
    int offset = -(code << value_bits);
    if (is_negative)
        offset -= (1 << value_bits) - 1;
    return (Symbol){code_length + value_bits, ends_block ? 63 : meaning >> 4, (int16_t)offset};
}

static void fill(Symbol *symbols, int count, Symbol symbol) {
    uint32_t word = symbol.length <= LONGEST_IN_LOOKUP ? load_32(&symbol)
                                                       : 0; // copied as one number, so that the loop uses vectors
    for (int at = 0; at < count; at++)
        memcpy(symbols + at, &word, sizeof word);
}

bool prepare_codes(const uint8_t *counts, Codes *codes) {
    codes->meanings = counts + 16;
    codes->limits[0] = 0;
    for (int length = 1, code = 0, place = 0; length <= 16; length++, code <<= 1) {
        codes->bases[length] = place - code;
        code += counts[length - 1];
        place += counts[length - 1];
        if (code >= 1 << length) // no code may be all ones
            return false;
        codes->limits[length] = code << (16 - length);
    }
    return true;
}

static bool prepare_table(const uint8_t *counts, int table, Huffman *huffman) {
    Symbol *lookup = huffman->lookup + table * LOOKUP_SIZE;
    Codes *codes = &huffman->codes[table];
    if (!prepare_codes(counts, codes))
        return false;
    int place = 0, filled = 0;
    for (int length = 1; length <= 16; length++) {
        for (int left = counts[length - 1]; left; left--, place++) {
            int meaning = codes->meanings[place], code = place - codes->bases[length];
            if (table < FIRST_AC_TABLE && meaning > 15)
                return false;
            if (length >= LOOKUP_BITS) // the look-up must also see the value's first bit
                continue;
            int half = 1 << (LOOKUP_BITS - length - 1);
            fill(lookup + filled, half, symbol_of(table, meaning, code, length, true));
            fill(lookup + filled + half, half, symbol_of(table, meaning, code, length, false));
            filled += 2 * half;
        }
    }
    fill(lookup + filled, LOOKUP_SIZE - filled, (Symbol){0});
    return true;
}

bool prepare_huffman(const Jpeg *jpeg, Huffman *huffman) {
    for (int table = 0; table < HUFFMAN_TABLES; table++) {
        if (jpeg->huffman[table] && !prepare_table(jpeg->huffman[table], table, huffman))
            return false;
    }
    fill(huffman->lookup + EMPTY_TABLE * LOOKUP_SIZE, LOOKUP_SIZE, (Symbol){0});
    return true;
}

Symbol long_symbol(const Huffman *huffman, int table, uint64_t bits) {
    const Codes *codes = &huffman->codes[table];
    uint32_t padded = bits >> 48;
    if (padded >= codes->limits[16])
        return (Symbol){0};
    int length = 0;
    for (int shorter = 0; shorter < 16; shorter++) // counted, since a branch here would be mispredicted
        length += padded >= codes->limits[shorter];
    int code = padded >> (16 - length);
    bool is_negative = !(bits << length >> 63);
    return symbol_of(table, codes->meanings[code + codes->bases[length]], code, length, is_negative);
}
