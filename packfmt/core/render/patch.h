// What is to be rendered: a stored image, and its results.
#pragma once

#include "jpeg/frame.h"
#include "ops/augment.h"
#include "ops/filter.h"
#include "ops/pixels.h"

// A file is a JPEG or a PNG. Runs are a binary mask, whose zeros are drawn as padding.
typedef enum { IMAGE_FILE, VIDEO_FRAME, PIXEL_ROWS, TILES, RUNS } Form;

// Only the form and the type are trusted.
typedef struct {
    Form form;
    PixelType type;        // of its field; a file of colours, or a mask, may have another
    int64_t height, width; // once it is upright
    int64_t orientation;   // as EXIF numbers it; 0 is the same as 1
    int64_t background;    // 0xFFRRGGBB, or 0 to ignore alpha
    Bytes stored, seek_table;
    FramePlane frame[3]; // in the place of `stored`
} Image;

// What all results of one view have in common.
typedef struct {
    int height, width;  // of the memory for each; 1 to MOST_PIXELS
    bool resized_first; // whether pixels just outside a region bear on its edge
    bool pads;          // or else what a patch does not cover stays as it is, and there are no ops
    Interpolation interpolation;
    PixelFormat format;
    const uint8_t *fill; // one pixel: in RGB for colours, and otherwise in the format
} Target;

// What happens to a region once it is resized, in this order.
typedef struct {
    bool transposes, reverses_rows, reverses_columns;
} Turn;

// One result. Its numbers are not trusted. All patches of an image have formats of one content.
// transforms/geometry.py says more. Rectangles are top, left, height and width, in the upright image.
typedef struct {
    const Target *target;
    int64_t height, width; // the rest of the target, below and to the right, is padding
    double region[4];      // what fills the result; padding where it leaves the image
    Turn turn;
    const double *clip;   // a rectangle outside which all is padding, or NULL
    const double *matrix; // from the result to the image, in the place of the region and the turn; or NULL
    const Op *ops;
    size_t op_count;
    uint8_t *out; // gets result_size(target) bytes, and nothing beyond them
} Patch;

static inline size_t result_size(const Target *target) {
    return pixel_size(&target->format) * target->height * target->width;
}

static inline bool is_sideways(const Image *image) { return image->orientation >= 5; }

static inline int stored_height(const Image *image) { return is_sideways(image) ? image->width : image->height; }

static inline int stored_width(const Image *image) { return is_sideways(image) ? image->height : image->width; }
