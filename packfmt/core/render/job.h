// The work on one patch: its rows are read from the decoded image, and written to their place in the result.
#pragma once

#include "render/placement.h"

// The rows of a transposed image become columns this many at a time, which the CPU's cache holds.
enum { STRIP_ROWS = 64 };

typedef struct {
    const Kernels *kernels;
    const Target *target;
    int height, width; // of the memory at `out`
    Placement placement;
    const Planes *planes; // the decoded image, or NULL if that is `raster`
    Raster raster;
    const Rectangle *occupied; // all of the raster outside it is padding too; or NULL
    PixelType type;            // of the rows that are read and written
    uint8_t *strip;            // for a transposed image: strip_size(job) bytes, for rows on their way to the result
    PixelFormat format;
    uint8_t *out;
} Job;

size_t strip_size(const Job *job);

// Row `y` of the view. It lies in `memory`, which needs slack, or else in the raster, where it has none.
const uint8_t *read_row(const Job *job, int y, uint8_t *memory);

// The same, always in `memory`.
void read_row_into(const Job *job, int y, uint8_t *memory);

// A row that has been resized. The rows must come in order.
void write_row(const Job *job, int y, const uint8_t *row);

// Pixels of one row of the result, from (y, x) of the place on.
void write_at(const Job *job, int y, int x, const uint8_t *pixels, int count);

// Fill all that the image does not cover.
Status pad(const Job *job, Scratch *memory);
