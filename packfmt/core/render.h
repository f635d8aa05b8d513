// From a stored image to its places in a batch: decode once, then crop, resize, turn, pad, augment and normalise.
#pragma once

#include "jpeg/frame.h"
#include "jpeg/jpeg.h"
#include "ops/augment.h"
#include "ops/filter.h"
#include "ops/pixels.h"

// What all results of one view have in common.
typedef struct {
    int height, width;  // 1 to MOST_PIXELS
    bool resized_first; // whether pixels just outside a region bear on its edge
    Interpolation interpolation;
    uint8_t fill[3];
    PixelFormat format;
} Target;

// Rows of pixels are numbered by their channels.
typedef enum { JPEG_FILE, GREY_ROWS, VIDEO_FRAME, RGB_ROWS } Form;

// None of this but the form is trusted.
typedef struct {
    Form form;
    int64_t height, width; // once it is upright
    int64_t orientation;   // as EXIF numbers it; 0 is the same as 1
    Bytes stored, seek_table;
    FramePlane frame[3]; // in the place of `stored`
} Image;

// One result. Its region and its ops are not trusted.
typedef struct {
    const Target *target;
    double region[4]; // top, left, height and width of what fills the result; padding where it leaves the image
    bool flip;
    const Op *ops;
    size_t op_count;
    uint8_t *out; // gets result_size(target) bytes, and nothing beyond them
} Patch;

// Set `kernels`, and the rest to zero. It serves one thread.
typedef struct {
    const Kernels *kernels;
    JpegDecoder decoder;
    Planes planes;
    FilterCache across, down;
    Scratch rows, strip;
    Canvas canvas;
} Renderer;

static inline size_t result_size(const Target *target) {
    return pixel_size(&target->format) * target->height * target->width;
}

Status render_image(Renderer *renderer, const Image *image, const Patch *patches, size_t count);

void free_renderer(Renderer *renderer);
