#include "tiles/rice.h"

enum { PARTS = BLOCK_WORDS / WORDS_AT_ONCE, ROW_OF_BITS = BLOCK_WORDS / 8 };

void prepare_rice(RiceDecoder *decoder) {
    memset(decoder, 0, sizeof *decoder);
    for (int byte = 0; byte < 256; byte++) {
        for (int bit = 0; bit < 8; bit++) {
            decoder->bits[byte][bit] = byte >> bit & 1;
            if (byte >> bit & 1)
                decoder->places[byte][decoder->ones[byte]++] = bit;
        }
    }
    decoder->ends[0] = -1;
}

static int code_of(const uint8_t *codes, int block) { return codes[block / 2] >> 4 * (block % 2) & 15; }

// A place may wrap round, since only the distances between them count.
static bool find_ends(RiceDecoder *decoder, Bytes unary, size_t expected) {
    Words first_bit = {0};
    size_t found = 0;
    for (size_t at = 0; at < unary.size && found <= expected; at++, first_bit += 8) {
        uint8_t byte = unary.data[at];
        store_words(decoder->ends + 1 + found, first_bit + decoder->places[byte]);
        found += decoder->ones[byte];
    }
    return found == expected;
}

bool decode_rice(RiceDecoder *decoder, Bytes stored, int blocks, size_t word_size, uint16_t *differences) {
    size_t codes_size = divide_up(blocks, 2), unary_start = codes_size, unary_count = 0;
    if (stored.size < codes_size)
        return false;
    for (int block = 0; block < blocks; block++) {
        unary_start += ROW_OF_BITS * low_bits_of(code_of(stored.data, block), word_size);
        unary_count += BLOCK_WORDS * has_high_parts(code_of(stored.data, block));
    }
    if (stored.size < unary_start ||
        !find_ends(decoder, (Bytes){stored.data + unary_start, stored.size - unary_start}, unary_count))
        return false;
    const uint8_t *rows = stored.data + codes_size;
    const uint16_t *ends = decoder->ends;
    for (int block = 0; block < blocks; block++, differences += BLOCK_WORDS) {
        int code = code_of(stored.data, block);
        Words words[PARTS] = {{0}};
        if (has_high_parts(code)) {
            UNROLLED for (int part = 0; part < PARTS; part++, ends += WORDS_AT_ONCE) {
                words[part] = load_words(ends + 1) - load_words(ends) - 1;
            }
        }
        for (int left = low_bits_of(code, word_size); left; left--, rows += ROW_OF_BITS) {
            UNROLLED for (int part = 0; part < PARTS; part++) words[part] += words[part] + decoder->bits[rows[part]];
        }
        UNROLLED for (int part = 0; part < PARTS; part++) {
            store_words(differences + WORDS_AT_ONCE * part, words[part] >> 1 ^ -(words[part] & 1));
        }
    }
    return true;
}

static uint32_t bits_needed(const uint16_t *block, int low_bits) {
    uint32_t bits = BLOCK_WORDS * (low_bits + 1);
    for (int at = 0; at < BLOCK_WORDS; at++)
        bits += block[at] >> low_bits;
    return bits;
}

// The lowest of the codes that need the fewest bits.
static int best_code(const uint16_t *block, size_t word_size) {
    uint32_t fewest = bits_needed(block, 0), bits;
    if (fewest == BLOCK_WORDS)
        return ALL_ZERO;
    int code = 1;
    for (; code + 1 < ALL_BITS && (bits = bits_needed(block, code)) < fewest; code++)
        fewest = bits;
    return fewest <= BLOCK_WORDS * 8 * word_size ? code : ALL_BITS;
}

// One bit of each word, the first word's lowest.
static uint32_t row_of_bits(const uint16_t *block, int bit) {
    uint32_t row = 0;
    for (int at = 0; at < BLOCK_WORDS; at += 4) { // the product moves the bits of four words next to each other
        uint64_t bits = load_64(block + at) >> bit & 0x0001000100010001;
        row |= (uint32_t)(bits * 0x1000200040008000 >> 60) << at;
    }
    return row;
}

uint8_t *encode_rice(const uint16_t *folded, int blocks, size_t word_size, uint8_t *out) {
    uint8_t *codes = memset(out, 0, divide_up(blocks, 2));
    out += divide_up(blocks, 2);
    for (int block = 0; block < blocks; block++) {
        int code = best_code(folded + BLOCK_WORDS * block, word_size);
        codes[block / 2] |= code << 4 * (block % 2);
        for (int bit = low_bits_of(code, word_size) - 1; bit >= 0; bit--, out += ROW_OF_BITS)
            store_32(out, row_of_bits(folded + BLOCK_WORDS * block, bit));
    }
    uint32_t bits = 0, used = 0;
    for (int block = 0; block < blocks; block++) {
        int code = code_of(codes, block);
        for (int at = 0; has_high_parts(code) && at < BLOCK_WORDS; at++) {
            for (used += folded[BLOCK_WORDS * block + at] >> (code - 1); used >= 32; used -= 32, out += 4, bits = 0)
                store_32(out, bits);
            bits |= 1u << used++;
        }
    }
    store_32(out, bits);
    return out + divide_up(used, 8);
}
