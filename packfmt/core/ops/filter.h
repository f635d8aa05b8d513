// The weights with which Pillow resizes, for one axis. A filter for the nearest pixels has only its starts.
#pragma once

#include "kernels/kernels.h"

// Each number is also how many pixels its filter reaches to either side.
typedef enum { NEAREST, BILINEAR, BICUBIC, LANCZOS } Interpolation;

double weight_at(Interpolation interpolation, double distance);

// `length` pixels from `start` become `count`. Only what lies between `low` and `high` bears on the result.
// All are counted from the first pixel that is used, so low < 1. They are fractions in a reduced image.
typedef struct {
    double start, length, low, high;
    int count;
    Interpolation interpolation;
    bool is_reversed; // the results run against the pixels
    bool is_mirrored; // the upright image runs against the pixels, so a tie falls the other way
    bool is_for_floats;
} Scaling;

// Starts as zeros. It keeps the last filter, which serves all the frames of a clip.
typedef struct {
    Scratch memory;
    Scaling scaling;
    Filter filter;
} FilterCache;

// NULL if there is no memory for it.
const Filter *filter_for(FilterCache *cache, const Scaling *scaling);

// The running sum is what gets rounded, so that the weights add up to exactly one however many they are.
void round_weights(const double *exact, int count, double total, int16_t *weights);
