// A rectangle of a PNG, with Pillow's pixels. Interlaced and animated files, and some rare types, are not supported.
#pragma once

#include "pixel_type.h"

// The functions of libdeflate, which the core does not link. All are NULL where they were not found.
typedef struct {
    void *(*allocate)(void);
    int (*inflate)(void *state, const void *data, size_t size, void *out, size_t out_size, size_t *written);
    void (*release)(void *state);
} Inflater;

// Set `inflater`, and the rest to zero. It serves one image after another.
typedef struct {
    Inflater inflater;
    void *state;
    Scratch stream, rows, pixels;
} PngDecoder;

typedef struct {
    int height, width; // which the file must have
    Rectangle wanted;
    Content content;
    uint32_t background; // for colours: 0xFFRRGGBB, or 0 to ignore alpha
} PngRequest;

bool is_png(Bytes file);

// Colours come as grey or RGB, ids as the samples or the palette's indices, and values as the samples.
// The raster lasts until the decoder's next image.
Status decode_png(PngDecoder *decoder, Bytes file, PngRequest request, Raster *raster);

void free_png_decoder(PngDecoder *decoder);
