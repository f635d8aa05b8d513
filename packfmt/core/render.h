// From a stored picture to its place in a batch: decode, crop, resize, flip, pad and normalise.
#pragma once

#include "filter.h"
#include "jpeg.h"

// What all pictures of a batch have in common.
typedef struct {
    int height, width;  // of each result; 1 to MOST_PIXELS
    bool is_raw;        // whether pictures are rows of RGB, and not files
    bool resized_first; // whether pixels just outside a region bear on its edge
    Interpolation interpolation;
    const void *levels; // [3][256] items of `item_size` bytes: what each value of each channel becomes; or NULL
    size_t item_size;   // 1 without levels, and otherwise 2, 4 or 8
} Target;

// None of this is trusted.
typedef struct {
    Bytes stored, seek_table;
    int64_t height, width;
    double region[4]; // top, left, height and width of what fills the result; black where it leaves the picture
    bool flip;
} Picture;

// Set `kernels`, and the rest to zero. It serves one thread.
typedef struct {
    const Kernels *kernels;
    JpegDecoder decoder;
    FilterCache across, down;
    Scratch rows;
} Renderer;

static inline size_t result_size(const Target *target) {
    return 3 * target->item_size * target->height * target->width;
}

// Writes result_size(target) bytes, and nothing beyond them. `out` must be aligned to its items.
Status render_picture(Renderer *renderer, const Target *target, const Picture *picture, uint8_t *out);

void free_renderer(Renderer *renderer);
