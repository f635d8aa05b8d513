// Seek tables, as spec.md defines them: the places in a JPEG's scan at which decoding can begin.
#pragma once

#include "jpeg/scan.h"

typedef struct {
    size_t bit;
    int16_t predictors[3];
} SeekPoint;

// Each row of MCUs has a point at its start, and one after every `interval` MCUs.
typedef struct {
    int interval, points_per_row, count;
    const uint8_t *points;
} SeekTable;

// Checks that the table has the image's shape. Its points are checked where they are used.
bool open_seek_table(const Jpeg *jpeg, Bytes stored, SeekTable *table);

SeekPoint seek_point(const SeekTable *table, int number);

// Check a whole file, and make the table to store beside it in `memory`. It is empty if the file is too small for one.
Status make_seek_table(Bytes file, Scratch *memory, Bytes *stored);

// For an image that has no table: find the points that decoding these MCUs needs, and no others.
Status find_seek_points(const Jpeg *jpeg, const Huffman *huffman, Rectangle mcus, Scratch *memory, SeekTable *table);
