// What a pixel consists of, and pixels that lie in memory.
#pragma once

#include "common.h"

// In the order of PIXEL_DTYPES in fields/pixels.py.
typedef enum { UINT8, UINT16, INT16, FLOAT16, FLOAT32, DTYPE_COUNT } Dtype;

enum { MOST_CHANNELS = 256 };

typedef struct {
    Dtype dtype;
    int channels;
} PixelType;

// What pixels mean decides how they are rendered.
typedef enum {
    COLOURS, // grey or RGB of 8 bits; always rendered in RGB, and with Pillow's arithmetic
    VALUES,  // any other type; it is kept, and resized in floats
    IDS,     // a mask's classes, of 8 or 16 bits; a result may have wider integers
} Content;

// A rectangle of an image.
typedef struct {
    const uint8_t *pixels;
    size_t stride;
    int top, left; // where its first pixel lies in the image
    PixelType type;
} Raster;

static const PixelType GREY_BYTES = {UINT8, 1}, RGB_BYTES = {UINT8, 3};

static inline size_t item_size_of(Dtype dtype) { return dtype == UINT8 ? 1 : dtype == FLOAT32 ? 4 : 2; }

static inline size_t size_of(PixelType type) { return item_size_of(type.dtype) * type.channels; }

static inline bool is_same_type(PixelType a, PixelType b) { return a.dtype == b.dtype && a.channels == b.channels; }

static inline const uint8_t *pixel_at(const Raster *raster, int y, int x) {
    return raster->pixels + (y - raster->top) * raster->stride + (x - raster->left) * size_of(raster->type);
}
