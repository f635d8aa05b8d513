// From a stored image to its places in a batch: decode once, then crop, resize, turn, pad, augment and normalise.
#pragma once

#include "jpeg/jpeg.h"
#include "png/png.h"
#include "render/resize.h"
#include "tiles/tiles.h"

// Set `kernels` and `png.inflater`, and the rest to zero. It serves one thread.
typedef struct {
    const Kernels *kernels;
    JpegDecoder jpeg;
    PngDecoder png;
    TileDecoder tiles;
    Planes planes;
    Resizer resizer;
    Scratch strip, mask;
    Canvas canvas;
} Renderer;

Status render_image(Renderer *renderer, const Image *image, const Patch *patches, size_t count);

// By how much a JPEG is reduced while it is decoded for these patches: 1, 2, 4 or 8. For any other image it is 1.
int reduction_of(const Image *image, const Patch *patches, size_t count);

bool has_a_sensible_size(const Image *image);

void free_renderer(Renderer *renderer);
