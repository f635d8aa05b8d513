// What the encoder and the decoder of tiles agree on.
#pragma once

#include "pixel_type.h"

#define TILES_MAGIC "\x89TIL"

enum {
    TILE_SIDE = 64,
    TILE_WORDS = TILE_SIDE * TILE_SIDE,
    TILES_HEADER_BYTES = 16, // the magic, the height, the width, the channels and the dtype
    SMALLEST_PLANE = 4,      // its size, its method and one byte
    BLOCK_WORDS = 32,
    MOST_BLOCKS = TILE_WORDS / BLOCK_WORDS,
};

// A plane's method is RUNS, or any of the differences together.
enum { ACROSS = 1, DOWN = 2, FROM_PREVIOUS = 4, RUNS = 8 };

// A block's code. Any other is one more than the number of its words' low bits.
enum { ALL_ZERO = 0, ALL_BITS = 15 };

// A word is one byte or two, so a float32 is two words. Each plane of a tile has one word of each pixel.
static inline size_t word_size_of(PixelType type) { return type.dtype == UINT8 ? 1 : 2; }

static inline int plane_count_of(PixelType type) { return size_of(type) / word_size_of(type); }

static inline int low_bits_of(int code, size_t word_size) {
    return code == ALL_BITS ? 8 * (int)word_size : max(code - 1, 0);
}

static inline bool has_high_parts(int code) { return code != ALL_ZERO && code != ALL_BITS; }
