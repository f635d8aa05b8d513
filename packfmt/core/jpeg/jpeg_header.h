// The header of a baseline JPEG with one scan, in grey or YCbCr.
#pragma once

#include "jpeg/segments.h"

enum { MOST_BLOCKS_IN_AN_MCU = 8 };

typedef struct {
    int blocks_across, blocks_down; // in an MCU
    int dc_table, ac_table;
    uint16_t quantisation[64]; // row by row
} Component;

typedef struct {
    Bytes file;
    size_t scan_start;
    int height, width;
    int component_count;
    Component components[3];
    const uint8_t *huffman[HUFFMAN_TABLES]; // 16 counts, and then that many symbols; NULL if no component uses it
    int restart_interval;                   // in MCUs, or 0
    int mcu_rows, mcu_columns;
    int block_count; // in an MCU
    int component_of_block[MOST_BLOCKS_IN_AN_MCU];
} Jpeg;

// Where each coefficient lies in its block, in the order in which they are coded.
extern const uint8_t ZIGZAG[64];

// Accepts only what libjpeg reads without a warning, so that a build can take this check for libjpeg's.
bool read_jpeg_header(Bytes file, Jpeg *jpeg);
