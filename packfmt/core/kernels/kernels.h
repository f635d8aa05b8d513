// The inner loops. Each set of them gives exactly the same results, so no CPU changes a pixel.
#pragma once

#include "jpeg/streams.h"

enum { WEIGHT_BITS = 14, ROWS_AT_ONCE = 4, PIXELS_AT_ONCE = 4, STRIPE_BYTES = 64, WIDEST_VECTOR = 64 };

// One axis of a resize. Each result is the weighted sum of `taps` neighbours, from its entry in `starts` on.
typedef struct {
    int count; // of results; the arrays are padded to a multiple of PIXELS_AT_ONCE
    int taps;  // even
    int32_t *starts;
    int16_t *weights;
    float *fractions; // in the place of `weights`, for values that are resized in floats
} Filter;

typedef struct {
    const int16_t *coefficients;
    uint8_t *pixels;
} Block;

// How the blocks of one component become pixels. A side of 4, 2 or 1 gives the means of neighbouring pixels.
typedef struct {
    const uint16_t *quantisation;
    int height, width;
    size_t stride;
} BlockShape;

// For each side of 1, 2, 4 and 8: what each coefficient adds to the pixels of the first half, in units of 2^-13. The
// second half is its mirror image, with the odd coefficients negated. The numbers for 8 give libjpeg's own results.
static const int16_t COSINES[4][4][8] = {
    {{8192, 0, 0, 0, 0, 0, 0, 0}},
    {{8192, 7423, 0, -2606, 0, 1742, 0, -1477}},
    {{8192, 10498, 7568, 3687, 0, -2463, -3136, -2088}, {8192, 4349, -7568, -8899, 0, 5947, 3136, -865}},
    {{8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
     {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
     {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
     {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363}},
};

// Columns are transformed first and keep two more bits. Rows then lose those, and gain the 128 that the encoder took.
enum {
    COLUMN_SHIFT = 11,
    COLUMN_BIAS = 1 << (COLUMN_SHIFT - 1),
    ROW_SHIFT = 18,
    ROW_BIAS = (1 << (ROW_SHIFT - 1)) + (128 << ROW_SHIFT),
};

// Pillow's weights. They serve numbers and vectors alike.
#define LUMA(red, green, blue) (((red)*19595 + (green)*38470 + (blue)*7471 + 32768) >> 16)

typedef struct {
    const char *name;

    // Go on until a busy stream can go no further, and give its number. One must be busy.
    int (*decode_streams)(Streams *streams);

    void (*inverse_dct)(const Block *blocks, int count, const BlockShape *shape);

    // Double `count` samples across, from 3/4 of the nearer row and 1/4 of the farther. Reads one more on each side.
    // The biases, in sixteenths, round the even and the odd results.
    void (*upsample)(const uint8_t *nearer, const uint8_t *farther, int count, int even_bias, int odd_bias,
                     uint8_t *out);

    void (*to_rgb)(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, int count, uint8_t *out);

    // ROWS_AT_ONCE rows of RGB.
    void (*resize_across)(const uint8_t *rows, size_t stride, const Filter *filter, uint8_t *out, size_t out_stride);

    // One row of `size` bytes, from an even number of rows. It writes whole vectors.
    void (*resize_down)(const uint8_t *rows, size_t stride, const int16_t *weights, int taps, size_t size,
                        uint8_t *out);

    // Reverse a row of RGB. This one needs no slack.
    void (*mirror)(const uint8_t *row, int count, uint8_t *out);

    // Each of `count` pixels of RGB gets its luma in all channels. `out` must be other memory.
    void (*to_grey)(const uint8_t *pixels, size_t count, uint8_t *out);

    // Through Pillow's HSV, whose hue is a byte. `out` must be other memory.
    void (*shift_hue)(const uint8_t *pixels, size_t count, int shift, uint8_t *out);

    // From `base` by `factor` of the way to `bytes`, rounded down.
    void (*blend)(const uint8_t *base, const uint8_t *bytes, float factor, size_t size, uint8_t *out);

    // XXH3's inner loop. This one needs no slack.
    void (*add_stripes)(uint64_t sums[8], const uint8_t *data, const uint8_t *secret, size_t count);
} Kernels;

enum { MOST_KERNEL_SETS = 4 };

extern const Kernels SCALAR_KERNELS, NARROW_KERNELS, WIDE_KERNELS, WIDEST_KERNELS;

// The sets that this CPU can run, the fastest first. Gives their number.
int usable_kernels(const Kernels *sets[MOST_KERNEL_SETS]);
