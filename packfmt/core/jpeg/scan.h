// Reading a JPEG's scan from any bit on.
//
// The scan is copied into a window, a stretch at a time, without the zero that follows each 0xFF. A decoder can then
// read a chunk of blocks with no test at all, since the window has room for the longest that they could be. Whether
// it read past the data is asked afterwards.
#pragma once

#include "jpeg/huffman.h"

enum {
    CHUNK_BLOCKS = 24, // whole MCUs for every sampling
    MOST_BYTES_IN_A_CHUNK = CHUNK_BLOCKS * MOST_BYTES_IN_A_BLOCK,
    WINDOW_DATA = 2 * MOST_BYTES_IN_A_CHUNK,
    WINDOW_SIZE = WINDOW_DATA + MOST_BYTES_IN_A_CHUNK + 64,
};

typedef struct {
    size_t bit;    // the next one in the window
    size_t filled; // the bytes of data in the window
    const uint8_t *file;
    size_t next, end;             // what is left to copy, as offsets in the file
    size_t counted, counted_from; // a byte of the window, and its offset in the file
    uint8_t window[WINDOW_SIZE];
} ScanReader;

// Needs bit / 8 <= end <= the file's size. Nothing from the byte `end` on is read.
void start_reading(ScanReader *reader, const uint8_t *file, size_t bit, size_t end);

// Call this before each chunk, and only while the reader has not overrun.
void top_up(ScanReader *reader);

static inline bool has_overrun(const ScanReader *reader) { return reader->bit > 8 * reader->filled; }

// The offset of the next bit, counted in bits from the start of the file. The reader must not have overrun.
size_t bit_in_file(ScanReader *reader);

// Go on after `marker`. Fails unless that comes next, after nothing but the padding of a byte.
bool pass_marker(ScanReader *reader, int marker);

// Leave out all data up to the next marker.
void skip_to_marker(ScanReader *reader);

// The marker before an MCU that starts a restart interval.
static inline int restart_marker(int mcu, int interval) { return FIRST_RESTART_MARKER + (mcu / interval - 1) % 8; }

// At least 57 bits, with the next one highest.
static inline uint64_t peek(const uint8_t *window, size_t bit) {
    return __builtin_bswap64(load_64(window + bit / 8)) << bit % 8;
}
