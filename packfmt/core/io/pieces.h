// Reading many pieces of a file, each into memory of its own.
#pragma once

#include "common.h"

// Memory that is to hold the bytes of a file from `offset` on.
typedef struct {
    uint8_t *data;
    size_t size;
    int64_t offset;
} Piece;

// Neighbours are read in one system call. A piece that the file ends in gets a smaller size. Gives 0, or errno.
int read_pieces(int file, Piece *pieces, size_t count);
