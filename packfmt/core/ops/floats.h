// Values of any dtype as floats, in which they are resized and augmented. The values need not be aligned.
#pragma once

#include "pixel_type.h"

// Add each value, times `weight`, to its sum.
void add_weighted(Dtype dtype, const void *values, float weight, size_t count, float *sums);

// Each becomes the nearest value that the dtype has. Infinities and NaN stay in the floating types.
void store_floats(Dtype dtype, const float *floats, size_t count, void *values);
