#include "ops/warp.h"

#include <math.h>

// Pixels move as words of four bytes, of which the last belongs to the next pixel or to the slack.
typedef float Channels __attribute__((vector_size(16)));
typedef int32_t Integers __attribute__((vector_size(16)));

static int64_t fixed(double value) { return floor(value * 65536 + 0.5); }

static void warp_by_nearest(const Canvas *canvas, const double m[6], uint32_t fill) {
    const uint8_t *pixels = canvas->pixels;
    uint8_t *out = canvas->spare;
    uint64_t width = canvas->width, height = canvas->height;
    int64_t x_step = fixed(m[0]), y_step = fixed(m[3]);
    for (int64_t row = 0; row < canvas->height; row++) {
        int64_t x = fixed(m[2] + m[0] / 2 + m[1] / 2) + row * fixed(m[1]);
        int64_t y = fixed(m[5] + m[3] / 2 + m[4] / 2) + row * fixed(m[4]);
        for (uint64_t column = 0; column < width; column++, x += x_step, y += y_step, out += 3) {
            uint64_t across = x >> 16, down = y >> 16;
            uint32_t pixel = across < width && down < height ? load_32(pixels + 3 * (down * width + across)) : fill;
            memcpy(out, &pixel, 4);
        }
    }
}

// Each channel keeps its place in the word, and so is 1, 256 or 65536 times too large. Floats do not mind.
ALWAYS_INLINE Channels channels_at(const uint8_t *pixel) {
    Integers word = (Integers){0} + (int32_t)load_32(pixel);
    return __builtin_convertvector(word & (Integers){0xff, 0xff00, 0xff0000, 0}, Channels);
}

ALWAYS_INLINE Channels between(const Channels v[4], int taps, float share) {
    if (taps == 2)
        return v[0] + (v[1] - v[0]) * share;
    Channels square = 2 * (v[0] - v[1]) + v[2] - v[3], cube = v[1] - v[0] - v[2] + v[3];
    return v[1] + share * (v[2] - v[0] + share * (square + share * cube));
}

ALWAYS_INLINE uint32_t interpolated(const Canvas *canvas, double x, double y, int taps) {
    int left = (int)(x + 0.5) - 1, top = (int)(y + 0.5) - 1; // of the four pixels round the point
    Channels rows[4], row[4];
    UNROLLED for (int down = 0; down < taps; down++) {
        size_t start = (size_t)min(max(top + down + 1 - taps / 2, 0), canvas->height - 1) * canvas->width;
        UNROLLED for (int across = 0; across < taps; across++) {
            int column = min(max(left + across + 1 - taps / 2, 0), canvas->width - 1);
            row[across] = channels_at(canvas->pixels + 3 * (start + column));
        }
        rows[down] = between(row, taps, x - 0.5 - left);
    }
    Channels exact = between(rows, taps, y - 0.5 - top) * (Channels){1, 1.0f / 256, 1.0f / 65536, 0};
    Integers values = __builtin_convertvector(exact, Integers);
    values = ((values & (values > 0)) | (values > 255)) & 255;
    return values[0] | values[1] << 8 | values[2] << 16;
}

ALWAYS_INLINE void warp_smoothly(Canvas canvas, const double m[6], uint32_t fill, int taps) {
    uint8_t *out = canvas.spare;
    for (double row = 0.5; row < canvas.height; row++) {
        for (double column = 0.5; column < canvas.width; column++, out += 3) {
            double x = m[0] * column + m[1] * row + m[2], y = m[3] * column + m[4] * row + m[5];
            bool is_inside = x >= 0 && x < canvas.width && y >= 0 && y < canvas.height;
            uint32_t pixel = is_inside ? interpolated(&canvas, x, y, taps) : fill;
            memcpy(out, &pixel, 4);
        }
    }
}

void warp_to_spare(Canvas *canvas, const double matrix[6], Interpolation interpolation, uint32_t colour) {
    uint32_t fill = __builtin_bswap32(colour) >> 8;
    bool is_shift = matrix[0] == 1 && matrix[1] == 0 && matrix[3] == 0 && matrix[4] == 1;
    if (interpolation == NEAREST || (is_shift && matrix[2] == (int)matrix[2] && matrix[5] == (int)matrix[5]))
        warp_by_nearest(canvas, matrix, fill);
    else if (interpolation == BILINEAR)
        warp_smoothly(*canvas, matrix, fill, 2);
    else
        warp_smoothly(*canvas, matrix, fill, 4);
}
