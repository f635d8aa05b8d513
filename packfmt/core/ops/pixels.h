// The form that pixels have in a batch: in colour or grey, as bytes or normalised, and for ids in any width.
#pragma once

#include "kernels/kernels.h"
#include "pixel_type.h"

typedef struct {
    Content content;
    int channels;             // for colours 3, or 1 for luma
    size_t item_size;         // 1, 2, 4 or 8; colours of more than 1 need a lookup table
    const void *lookup_table; // [channels][256] items: what each value of each channel becomes; or NULL
} PixelFormat;

static inline size_t pixel_size(const PixelFormat *format) { return format->channels * format->item_size; }

// Whether this format holds all that pixels of this type say.
bool can_hold(const PixelFormat *format, PixelType type);

// From pixels that the format can hold, of which colours are in RGB. Neither side needs slack.
void write_pixels(const PixelFormat *format, PixelType type, const uint8_t *pixels, size_t count, uint8_t *out);
