#include "ops/blur.h"

#include <math.h>

#include "ops/filter.h"
#include "ops/floats.h"

enum { LARGEST_RADIUS = 127 };

typedef struct {
    int radius;
    int16_t weights[2 * LARGEST_RADIUS + 2]; // a zero follows them, since the kernel takes taps in pairs
} Bell;

static bool is_supported(double sigma, int kernel_width, int kernel_height) {
    return sigma >= 1e-6 && min(kernel_width, kernel_height) >= 1 &&
           max(kernel_width, kernel_height) / 2 <= LARGEST_RADIUS;
}

// Gives their sum.
static double gaussian_weights(double sigma, int radius, double *weights) {
    double total = 0;
    for (int tap = 0; tap <= 2 * radius; tap++) {
        double distance = (tap - radius) / sigma;
        total += weights[tap] = exp(-distance * distance / 2);
    }
    return total;
}

// Without the tails that round to nothing, which for most draws are most of it.
static Bell bell_of(double sigma, int radius) {
    double exact[2 * LARGEST_RADIUS + 1], total = gaussian_weights(sigma, radius, exact);
    int16_t weights[2 * LARGEST_RADIUS + 1];
    round_weights(exact, 2 * radius + 1, total, weights);
    Bell bell = {.radius = radius};
    while (!weights[radius - bell.radius] && !weights[radius + bell.radius])
        bell.radius--;
    memcpy(bell.weights, weights + radius - bell.radius, (2 * bell.radius + 1) * sizeof *weights);
    return bell;
}

static int mirrored(int place, int count) {
    int period = max(2 * (count - 1), 1), phase = abs(place) % period;
    return phase < count ? phase : period - phase;
}

// `count` items of `size` bytes get `radius` more before them, and one more than that after them.
ALWAYS_INLINE void extend(uint8_t *items, int count, ptrdiff_t size, int radius) {
    for (int place = -radius; place < 0; place++)
        memcpy(items + place * size, items + mirrored(place, count) * size, size);
    for (int place = count; place <= count + radius; place++)
        memcpy(items + place * size, items + mirrored(place, count) * size, size);
}

// Both passes are weighted sums of rows, as in resizing. For the first, each "row" starts one pixel further on.
Status blur(Canvas *canvas, double sigma, int kernel_width, int kernel_height) {
    if (!is_supported(sigma, kernel_width, kernel_height))
        return UNSUPPORTED;
    Bell across = bell_of(sigma, kernel_width / 2), down = bell_of(sigma, kernel_height / 2);
    int across_taps = 2 * across.radius + 2, down_taps = 2 * down.radius + 2;
    size_t stride = 3 * (size_t)canvas->width, wide_size = stride + 3 * across_taps + SLACK;
    uint8_t *wide = reserve(&canvas->rows, wide_size + (canvas->height + down_taps) * stride + SLACK);
    if (!wide)
        return NO_MEMORY;
    uint8_t *row = wide + 3 * across.radius, *tall = wide + wide_size, *rows = tall + down.radius * stride;
    for (int y = 0; y < canvas->height; y++) {
        memcpy(row, canvas->pixels + y * stride, stride);
        extend(row, canvas->width, 3, across.radius);
        canvas->kernels->resize_down(wide, 3, across.weights, across_taps, stride, rows + y * stride);
    }
    extend(rows, canvas->height, stride, down.radius);
    for (int y = 0; y < canvas->height; y++) {
        uint8_t *out = canvas->pixels + y * stride;
        canvas->kernels->resize_down(tall + y * stride, stride, down.weights, down_taps, stride, out);
    }
    return DONE;
}

// Each of `count` results is the weighted sum of floats that lie `step` apart, from its own place in `first` on.
static void add_bell(const float *first, size_t step, double sigma, int radius, size_t count, float *results) {
    double weights[2 * LARGEST_RADIUS + 1], total = gaussian_weights(sigma, radius, weights);
    memset(results, 0, count * sizeof *results);
    for (int tap = 0; tap <= 2 * radius; tap++)
        add_weighted(FLOAT32, first + tap * step, weights[tap] / total, count, results);
}

Status blur_floats(Canvas *canvas, float *values, double sigma, int kernel_width, int kernel_height) {
    if (!is_supported(sigma, kernel_width, kernel_height))
        return UNSUPPORTED;
    int reach = 5 * sigma + 1; // the rest changes no value
    int across = min(kernel_width / 2, reach), down = min(kernel_height / 2, reach);
    size_t channels = canvas->type.channels, stride = channels * canvas->width;
    size_t wide_count = stride + channels * (2 * across + 1);
    float *wide = reserve(&canvas->rows, (wide_count + (canvas->height + 2 * down + 1) * stride) * sizeof *wide);
    if (!wide)
        return NO_MEMORY;
    float *row = wide + channels * across, *tall = wide + wide_count, *rows = tall + down * stride;
    for (int y = 0; y < canvas->height; y++) {
        memcpy(row, values + y * stride, stride * sizeof *row);
        extend((uint8_t *)row, canvas->width, channels * sizeof *row, across);
        add_bell(wide, channels, sigma, across, stride, rows + y * stride);
    }
    extend((uint8_t *)rows, canvas->height, stride * sizeof *rows, down);
    for (int y = 0; y < canvas->height; y++)
        add_bell(tall + y * stride, stride, sigma, down, stride, values + y * stride);
    return DONE;
}
