// Several places in one scan that are decoded at once.
//
// Each symbol must wait for the length of the one before, which leaves most of a CPU idle. Symbols of other streams
// fill that time, provided that no branch depends on the data. So a stream is only a place among the coefficients of a
// chunk, and arrays say what applies there.
#pragma once

#include "jpeg/scan.h"

enum { STREAMS = 4, CHUNK_END = CHUNK_BLOCKS * 64 };

typedef struct {
    uint16_t lookup_at[CHUNK_END + 1]; // where each place's table starts in the look-up; the last is the empty table
    uint16_t slot_at[CHUNK_END];       // where its coefficient goes
    Huffman huffman;
    size_t places[STREAMS]; // A short chunk starts late, so that all end at CHUNK_END.
    bool is_busy[STREAMS];
    int16_t coefficients[STREAMS][CHUNK_END];
    ScanReader readers[STREAMS];
} Streams;

ALWAYS_INLINE const Symbol *next_in_lookup(const Streams *streams, uint64_t bits, size_t place) {
    return &streams->huffman.lookup[streams->lookup_at[place] + (bits >> (64 - LOOKUP_BITS))];
}

// Gives the next place. A run stops at the block's last coefficient, as in libjpeg. The code that ends a block writes
// a zero there.
ALWAYS_INLINE size_t put_symbol(Streams *streams, int stream, const Symbol *symbol, uint64_t bits, size_t place) {
    size_t target = place + symbol->run, last = place | 63;
    target = target < last ? target : last;
    streams->coefficients[stream][streams->slot_at[target]] = value_of(*symbol, bits);
    return target + 1;
}

// For a stream whose next symbol is not in the look-up. Fails, and changes nothing, at a code that is not valid.
bool decode_long_symbol(Streams *streams, int stream);

// The next bits, highest first, and then a one. Where that has got to shows how many have been shifted out.
ALWAYS_INLINE uint64_t marked_bits(const ScanReader *reader) {
    return (__builtin_bswap64(load_64(reader->window + reader->bit / 8)) | 1) << reader->bit % 8;
}

ALWAYS_INLINE void pass_used_bits(ScanReader *reader, uint64_t marked) {
    reader->bit = reader->bit / 8 * 8 + __builtin_ctzll(marked);
}
