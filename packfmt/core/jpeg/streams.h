// Several places in one scan that are decoded at once.
//
// Each symbol must wait for the length of the one before, which leaves most of a CPU idle. Symbols of other streams
// fill that time, provided that no branch depends on the data. So a stream is only a place among the coefficients of a
// chunk, and arrays say what applies there.
#pragma once

#include "jpeg/scan.h"

enum { STREAMS = 4, CHUNK_END = CHUNK_BLOCKS * 64 };

typedef struct {
    Huffman huffman;
    uint16_t lookup_at[CHUNK_END + 1]; // where each place's table starts in the look-up; the last is the empty table
    uint16_t slot_at[CHUNK_END];       // where its coefficient goes
    size_t places[STREAMS];            // A short chunk starts late, so that all end at CHUNK_END.
    bool is_busy[STREAMS];
    int16_t coefficients[STREAMS][CHUNK_END];
    ScanReader readers[STREAMS];
} Streams;

// Fails, and changes nothing, at the end of the chunk or at a code that is not valid. Needs LONGEST_SYMBOL `bits`.
ALWAYS_INLINE bool decode_symbol(Streams *streams, int stream, uint64_t *bits, size_t *bit, size_t *place) {
    const Symbol *symbol = &streams->huffman.lookup[streams->lookup_at[*place] + (*bits >> (64 - LOOKUP_BITS))];
    Symbol rare;
    if (RARELY(!symbol->length)) {
        if (*place == CHUNK_END)
            return false;
        rare = long_symbol(&streams->huffman, streams->lookup_at[*place] / LOOKUP_SIZE, *bits);
        if (!rare.length)
            return false;
        symbol = &rare;
    }
    // A run stops at the block's last coefficient, as in libjpeg. The code that ends a block writes a zero there.
    size_t target = *place + symbol->run, last = *place | 63, length = symbol->length;
    target = target < last ? target : last;
    streams->coefficients[stream][streams->slot_at[target]] = value_of(*symbol, *bits);
    *place = target + 1;
    *bits <<= length;
    *bit += length;
    return true;
}
