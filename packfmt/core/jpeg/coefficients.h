// All coefficients of a JPEG, on their way from progressive scans to one baseline scan.
#pragma once

#include "jpeg/scan.h"

enum { MOST_COMPONENTS = 4 };

typedef int16_t Coefficients[64]; // of one block, in the order in which they are coded

typedef struct {
    int id;
    int blocks_across, blocks_down; // in an MCU
    int rows, columns;              // of the blocks that show in the image
    Coefficients *blocks;           // of whole MCUs, row by row
    int8_t lowest_bit[64];          // for each coefficient, the lowest that the scans so far gave; at first -1
} Grid;

typedef struct {
    int mcu_rows, mcu_columns;
    int count;
    Grid grids[MOST_COMPONENTS];
} Grids;

static inline int16_t *block_at(const Grids *all, const Grid *grid, size_t row, size_t column) {
    return grid->blocks[row * all->mcu_columns * grid->blocks_across + column];
}

// `header` is the scan's segment, and `at` where its data start. That is moved to the marker after them.
bool read_progressive_scan(Bytes file, size_t *at, Bytes header, const uint8_t *tables[HUFFMAN_TABLES],
                           int restart_interval, Grids *grids);

// The Huffman tables that suit the coefficients best, a scan's header, and its data. They lie in `memory`.
Status write_baseline_scan(const Grids *grids, Scratch *memory, Bytes *written);
