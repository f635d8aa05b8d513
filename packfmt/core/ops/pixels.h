// The form that pixels have in a batch: in colour or grey, and as bytes or normalised.
#pragma once

#include "kernels/kernels.h"

typedef struct {
    int channels;             // 3, or 1 for luma
    const void *lookup_table; // [channels][256] items: what each value of each channel becomes; or NULL
    size_t item_size;         // 1 without a lookup table, and otherwise 2, 4 or 8
} PixelFormat;

static inline size_t pixel_size(const PixelFormat *format) { return format->channels * format->item_size; }

// From RGB. Neither side needs slack.
void write_pixels(const PixelFormat *format, const uint8_t *pixels, size_t count, uint8_t *out);
