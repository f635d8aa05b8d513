#include "render/oblique.h"

#include <math.h>

#include "ops/floats.h"

typedef float Colour __attribute__((vector_size(16)));
typedef int32_t Integers __attribute__((vector_size(16)));

// The filter on one axis of the view, round one point.
typedef struct {
    int side;
    double stretch;
    int first, count;
    float *weights;
} Taps;

typedef struct {
    const Job *job;
    Interpolation interpolation;
    const uint8_t *pixels; // the view's, with slack
    size_t stride;
    Taps across, down;
    double top, left, bottom, right; // of what is drawn of the view
} Sampler;

static void find_taps(Taps *taps, Interpolation interpolation, double centre) {
    double reach = interpolation * taps->stretch, total = 0;
    taps->first = fmax(centre - reach + 0.5, 0);
    taps->count = fmin(centre + reach + 0.5, taps->side) - taps->first;
    for (int tap = 0; tap < taps->count; tap++)
        total += taps->weights[tap] = weight_at(interpolation, (taps->first + tap + 0.5 - centre) / taps->stretch);
    for (int tap = 0; tap < taps->count; tap++)
        taps->weights[tap] /= total;
}

// Each channel keeps its place in the word, and so is 1, 256 or 65536 times too large. Floats do not mind.
ALWAYS_INLINE Colour colour_at(const uint8_t *pixel) {
    Integers word = (Integers){0} + (int32_t)load_32(pixel);
    return __builtin_convertvector(word & (Integers){0xff, 0xff00, 0xff0000, 0}, Colour);
}

// It writes a fourth byte too.
ALWAYS_INLINE void store_colour(Colour colour, uint8_t *out) {
    Integers values = __builtin_convertvector(colour * (Colour){1, 1.0f / 256, 1.0f / 65536, 0} + 0.5f, Integers);
    values = ((values & (values > 0)) | (values > 255)) & 255;
    store_32(out, values[0] | values[1] << 8 | values[2] << 16);
}

// The usual case: a bilinear filter that is not widened.
ALWAYS_INLINE void blend_four(const Sampler *sampler, double x, double y, uint8_t *out) {
    int right = x + 0.5, below = y + 0.5;
    float across = x + 0.5 - right, down = y + 0.5 - below;
    const uint8_t *upper = sampler->pixels + max(below - 1, 0) * sampler->stride;
    const uint8_t *lower = sampler->pixels + min(below, sampler->down.side - 1) * sampler->stride;
    size_t first = 3 * max(right - 1, 0), second = 3 * min(right, sampler->across.side - 1);
    Colour top = colour_at(upper + first), bottom = colour_at(lower + first);
    top += (colour_at(upper + second) - top) * across;
    bottom += (colour_at(lower + second) - bottom) * across;
    store_colour(top + (bottom - top) * down, out);
}

static void filter_pixel(Sampler *sampler, double x, double y, uint8_t *out) {
    const Taps *across = &sampler->across, *down = &sampler->down;
    find_taps(&sampler->across, sampler->interpolation, x);
    find_taps(&sampler->down, sampler->interpolation, y);
    PixelType type = sampler->job->type;
    bool has_colours = sampler->job->format.content == COLOURS;
    Colour colour = {0};
    float sums[MOST_CHANNELS];
    memset(sums, 0, type.channels * sizeof *sums);
    for (int row = 0; row < down->count; row++) {
        const uint8_t *pixel = sampler->pixels + (down->first + row) * sampler->stride + across->first * size_of(type);
        for (int tap = 0; tap < across->count; tap++, pixel += size_of(type)) {
            float weight = down->weights[row] * across->weights[tap];
            if (has_colours)
                colour += colour_at(pixel) * weight;
            else if (weight)
                add_weighted(type.dtype, pixel, weight, type.channels, sums);
        }
    }
    if (has_colours)
        store_colour(colour, out);
    else
        store_floats(type.dtype, sums, type.channels, out);
}

// Narrows a row's columns to those, give or take one, at which `start + step * column` lies between `low` and `high`.
static void narrow(double start, double step, double low, double high, int *first, int *stop) {
    if (fabs(step) < 1e-6)
        return;
    double one = (low - start) / step, other = (high - start) / step;
    *first = fmin(fmax(fmin(one, other) - 2, *first), *stop);
    *stop = fmax(fmin(fmax(one, other) + 2, *stop), *first);
}

// The pixels whose centres lie within the limits follow each other, since those are a rectangle.
static void draw_row(Sampler *sampler, int row, int width, uint8_t *pixels) {
    const double *m = sampler->job->placement.matrix;
    double top = sampler->top, left = sampler->left, bottom = sampler->bottom, right = sampler->right;
    double first_x = m[1] * (row + 0.5) + m[2], first_y = m[4] * (row + 0.5) + m[5];
    bool takes_four = sampler->job->format.content == COLOURS && sampler->interpolation == BILINEAR &&
                      sampler->across.stretch == 1 && sampler->down.stretch == 1;
    size_t each = size_of(sampler->job->type);
    int first = 0, stop = width, count = 0;
    narrow(first_x, m[0], left, right, &first, &stop);
    narrow(first_y, m[3], top, bottom, &first, &stop);
    for (int column = first; column < stop; column++) {
        double x = m[0] * (column + 0.5) + first_x, y = m[3] * (column + 0.5) + first_y;
        if (!(x >= left && x < right && y >= top && y < bottom)) {
            if (count)
                break;
            first++;
            continue;
        }
        uint8_t *out = pixels + count++ * each;
        const uint8_t *nearest = sampler->pixels + (int)y * sampler->stride + (int)x * each;
        if (takes_four)
            blend_four(sampler, x, y, out);
        else if (sampler->interpolation != NEAREST)
            filter_pixel(sampler, x, y, out);
        else if (each <= 4)
            memcpy(out, nearest, 4);
        else
            memcpy(out, nearest, each);
    }
    write_at(sampler->job, row, first, pixels, count);
}

Status draw_oblique(const Job *job, int height, int width, Scratch *memory) {
    Rectangle view = job->placement.view;
    size_t each = size_of(job->type), stride = each * view.width, row_size = each * width + SLACK;
    size_t weights_size = ((size_t)view.width + view.height) * sizeof(float);
    float *weights = reserve(memory, weights_size + row_size + stride * view.height + SLACK);
    if (!weights)
        return NO_MEMORY;
    uint8_t *finished = (uint8_t *)weights + weights_size, *pixels = finished + row_size;
    for (int y = 0; y < view.height; y++)
        read_row_into(job, y, pixels + y * stride);
    const double *limits = job->placement.limits;
    Rectangle drawn = job->occupied ? *job->occupied : view;
    Sampler sampler = {
        .job = job,
        .interpolation = job->format.content == IDS ? NEAREST : job->target->interpolation,
        .pixels = pixels,
        .stride = stride,
        .across = {.side = view.width, .stretch = stretch_of(job->placement.matrix), .weights = weights},
        .down = {.side = view.height,
                 .stretch = stretch_of(job->placement.matrix + 3),
                 .weights = weights + view.width},
        .top = fmax(limits[0], max(drawn.top - view.top, 0)),
        .left = fmax(limits[1], max(drawn.left - view.left, 0)),
        .bottom = fmin(limits[2], min(drawn.top + drawn.height - view.top, view.height)),
        .right = fmin(limits[3], min(drawn.left + drawn.width - view.left, view.width)),
    };
    for (int row = 0; row < height; row++)
        draw_row(&sampler, row, width, finished);
    return DONE;
}
