// The segments of a JPEG file.
#pragma once

#include "common.h"

enum {
    BASELINE_FRAME = 0xC0,
    EXTENDED_FRAME = 0xC1,
    PROGRESSIVE_FRAME = 0xC2,
    HUFFMAN_SEGMENT = 0xC4,
    FIRST_RESTART_MARKER = 0xD0,
    START_OF_IMAGE = 0xD8,
    END_OF_IMAGE = 0xD9,
    START_OF_SCAN = 0xDA,
    QUANTISATION_SEGMENT = 0xDB,
    RESTART_SEGMENT = 0xDD,
    FIRST_APPLICATION_SEGMENT = 0xE0,
    ADOBE_SEGMENT = 0xEE,
    LAST_APPLICATION_SEGMENT = 0xEF,
    COMMENT = 0xFE,
};

enum {
    HUFFMAN_TABLES = 8, // four for DC, then four for AC
    FIRST_AC_TABLE = 4,
    LONGEST_SIDE = 65500,
};

static inline int big_endian(const uint8_t *bytes) { return bytes[0] << 8 | bytes[1]; }

static inline bool is_jpeg(Bytes file) {
    return file.size >= 2 && file.data[0] == 0xFF && file.data[1] == START_OF_IMAGE;
}

static inline bool is_metadata(int marker) {
    return marker == COMMENT || (marker >= FIRST_APPLICATION_SEGMENT && marker <= LAST_APPLICATION_SEGMENT);
}

// Gives the marker of the segment at `at`, and moves past it. Gives 0 if no whole segment starts there.
int next_segment(Bytes file, size_t *at, Bytes *contents);

// Each table that the segment defines gets a pointer to its 16 counts, after which that many symbols follow.
bool read_huffman_tables(Bytes segment, const uint8_t *tables[HUFFMAN_TABLES]);

// The same, with pointers to a byte whose high half says whether the 64 numbers after it have two bytes each.
bool read_quantisation_tables(Bytes segment, const uint8_t *tables[4]);
