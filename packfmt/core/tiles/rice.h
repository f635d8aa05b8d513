// A plane's words in blocks of Rice codes. The low bits of all blocks lie apart from the high parts, which are unary,
// so that neither has to wait for the other and both are decoded eight at a time.
#pragma once

#include "tiles/layout.h"

typedef uint16_t Words __attribute__((vector_size(16)));

enum { WORDS_AT_ONCE = 8 };

// Call `prepare_rice` once for it.
typedef struct {
    Words bits[256];   // for each byte, its bits
    Words places[256]; // and where its ones are
    uint8_t ones[256];
    uint16_t ends[1 + TILE_WORDS + 2 * WORDS_AT_ONCE]; // the place of each one in the unary codes
} RiceDecoder;

void prepare_rice(RiceDecoder *decoder);

// Gives whole blocks of differences. Fails unless the bytes hold exactly those.
bool decode_rice(RiceDecoder *decoder, Bytes stored, int blocks, size_t word_size, uint16_t *differences);

// From whole blocks of differences that have been folded. Gives the end of what it wrote, after which it needs slack.
uint8_t *encode_rice(const uint16_t *folded, int blocks, size_t word_size, uint8_t *out);

// 0, -1, 1, -2 and so on become 0, 1, 2, 3.
ALWAYS_INLINE uint16_t fold(uint16_t difference, size_t word_size) {
    int16_t value = word_size == 1 ? (int8_t)difference : (int16_t)difference;
    return (uint16_t)(2 * value) ^ (uint16_t)(value >> 15);
}

ALWAYS_INLINE Words load_words(const uint16_t *from) {
    Words words;
    memcpy(&words, from, sizeof words);
    return words;
}

ALWAYS_INLINE void store_words(uint16_t *to, Words words) { memcpy(to, &words, sizeof words); }
