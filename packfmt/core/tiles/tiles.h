// The codec `tiles`, as spec.md defines it. codecs/tiles/ has the same in NumPy, and gives the same bytes.
#pragma once

#include "pixel_type.h"

// Starts as zeros, and serves one image after another.
typedef struct {
    Scratch work, pixels;
} TileDecoder;

// Only the tiles under `wanted` are decoded. The image must have this size, and the raster gets the type that it
// states. The raster lasts until the decoder's next image.
Status decode_tiles(TileDecoder *decoder, Bytes stored, int height, int width, Rectangle wanted, Raster *raster);

void free_tile_decoder(TileDecoder *decoder);

// From a raster that starts at the image's corner. The result lies in `memory`.
Status encode_tiles(const Raster *raster, int height, int width, Scratch *memory, Bytes *stored);
