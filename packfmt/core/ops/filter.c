#include "ops/filter.h"

#include <math.h>

static double sinc(double x) {
    double angle = 3.14159265358979323846 * x;
    return x ? sin(angle) / angle : 1;
}

double weight_at(Interpolation interpolation, double distance) {
    double x = fabs(distance);
    if (interpolation == BILINEAR)
        return x < 1 ? 1 - x : 0;
    if (interpolation == LANCZOS)
        return x < 3 ? sinc(x) * sinc(x / 3) : 0;
    if (x < 1) // Keys' cubic, with a = -0.5
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

static int place_of(const Scaling *scaling, int result) {
    return scaling->is_reversed ? scaling->count - 1 - result : result;
}

// Pillow keeps the box in single precision, and adds up its steps. Both decide where a tie falls.
static void choose_nearest(const Scaling *scaling, Filter *filter) {
    int last = (int)ceil(scaling->high) - 1;
    double first = scaling->is_mirrored ? scaling->high - scaling->start - scaling->length : scaling->start;
    float start = first, stop = first + scaling->length;
    double step = (double)(stop - start) / scaling->count, position = start + step / 2;
    for (int result = 0; result < scaling->count; result++, position += step) {
        int place = place_of(scaling, scaling->is_mirrored ? scaling->count - 1 - result : result);
        int pixel = min(position, last);
        filter->starts[place] = scaling->is_mirrored ? last - pixel : pixel;
    }
}

void round_weights(const double *exact, int count, double total, int16_t *weights) {
    double scale = (1 << WEIGHT_BITS) / total, sum = 0;
    int given = 0;
    for (int tap = 0; tap < count; tap++) {
        sum += exact[tap];
        int rounded = (int)(sum * scale + (1 << WEIGHT_BITS) + 0.5) - (1 << WEIGHT_BITS); // a cast needs it positive
        weights[tap] = rounded - given;
        given = rounded;
    }
}

// The filter is widened by `stretch` when the image shrinks, which is what keeps it from aliasing.
static void weigh(const Scaling *scaling, double stretch, double reach, double *exact, Filter *filter) {
    int pixels = ceil(scaling->high);
    double step = scaling->length / scaling->count, per_pixel = 1 / stretch;
    for (int result = 0; result < scaling->count; result++) {
        double centre = scaling->start + (result + 0.5) * step, total = 0;
        int first = min(max(centre - reach + 0.5, 0), pixels - 1);
        int count = min(max(min(centre + reach + 0.5, pixels) - first, 1), filter->taps);
        for (int tap = 0; tap < count; tap++)
            exact[tap] = weight_at(scaling->interpolation, (first + tap + 0.5 - centre) * per_pixel);
        if (first == 0) // a pixel of a reduced image may lie partly outside
            exact[0] *= 1 - scaling->low;
        if (first + count == pixels)
            exact[count - 1] *= 1 - (pixels - scaling->high);
        for (int tap = 0; tap < count; tap++)
            total += exact[tap];
        int place = place_of(scaling, result);
        filter->starts[place] = first;
        if (scaling->is_for_floats) {
            for (int tap = 0; tap < count; tap++)
                filter->fractions[(size_t)place * filter->taps + tap] = exact[tap] / total;
        } else {
            round_weights(exact, count, total, filter->weights + (size_t)place * filter->taps);
        }
    }
}

static bool is_same(const Scaling *a, const Scaling *b) {
    return a->start == b->start && a->length == b->length && a->low == b->low && a->high == b->high &&
           a->count == b->count && a->interpolation == b->interpolation && a->is_reversed == b->is_reversed &&
           a->is_mirrored == b->is_mirrored && a->is_for_floats == b->is_for_floats;
}

const Filter *filter_for(FilterCache *cache, const Scaling *scaling) {
    Filter *filter = &cache->filter;
    if (cache->memory.data && is_same(&cache->scaling, scaling))
        return filter;
    double stretch = fmax(scaling->length / scaling->count, 1);
    double reach = scaling->interpolation * stretch;
    int taps = scaling->interpolation == NEAREST ? 0 : min(ceil(2 * reach), ceil(scaling->high));
    filter->count = scaling->count;
    filter->taps = round_up(taps, 2);
    size_t places = round_up(scaling->count, PIXELS_AT_ONCE);
    size_t weight_size = scaling->is_for_floats ? sizeof *filter->fractions : sizeof *filter->weights;
    size_t size = places * (sizeof *filter->starts + filter->taps * weight_size);
    double *exact = reserve(&cache->memory, filter->taps * sizeof *exact + size);
    if (!exact)
        return NULL;
    filter->starts = memset(exact + filter->taps, 0, size);
    filter->weights = (int16_t *)(filter->starts + places);
    filter->fractions = (float *)(filter->starts + places);
    if (scaling->interpolation == NEAREST)
        choose_nearest(scaling, filter);
    else
        weigh(scaling, stretch, reach, exact, filter);
    cache->scaling = *scaling;
    return filter;
}
