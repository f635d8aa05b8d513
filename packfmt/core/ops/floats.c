#include "ops/floats.h"

enum {
    HALF_INFINITY = 0x7c00,
    HALF_NAN = 0x7e00,
    SMALLEST_NORMAL_HALF = 0x400,
    FLOAT_INFINITY = 0x7f800000,
    MORE_FRACTION_BITS = 13, // in a float than in a half
    MORE_EXPONENT_BIAS = 112 << 23,
};

ALWAYS_INLINE float float_with(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

ALWAYS_INLINE uint32_t bits_of(float value) { return load_32(&value); }

ALWAYS_INLINE float from_half(uint32_t half) {
    int32_t magnitude = half & 0x7fff;
    uint32_t bits = (magnitude << MORE_FRACTION_BITS) + MORE_EXPONENT_BIAS;
    if (magnitude >= HALF_INFINITY)
        bits |= FLOAT_INFINITY;
    if (magnitude < SMALLEST_NORMAL_HALF)
        bits = bits_of(magnitude * 0x1p-24f);
    return float_with(bits | (half & 0x8000) << 16);
}

// Adding and removing a number whose last place is 1 rounds to the nearest, and a tie to the even one.
ALWAYS_INLINE int32_t rounded(float value, float lowest, float highest) {
    float clipped = value > lowest ? value : lowest;
    clipped = clipped < highest ? clipped : highest;
    return bits_of(clipped + 0x1.8p23f) - bits_of(0x1.8p23f);
}

ALWAYS_INLINE uint16_t to_half(float value) {
    int32_t magnitude = bits_of(value) & 0x7fffffff;
    int32_t tie = magnitude >> MORE_FRACTION_BITS & 1;
    int32_t half = min((magnitude - MORE_EXPONENT_BIAS + 0xfff + tie) >> MORE_FRACTION_BITS, HALF_INFINITY - 1);
    if (half < SMALLEST_NORMAL_HALF)
        half = rounded(float_with(magnitude) * 0x1p24f, 0, SMALLEST_NORMAL_HALF);
    if (magnitude >= FLOAT_INFINITY)
        half = magnitude == FLOAT_INFINITY ? HALF_INFINITY : HALF_NAN;
    return half | (bits_of(value) >> 16 & 0x8000);
}

ALWAYS_INLINE float value_at(Dtype dtype, const uint8_t *values, size_t at) {
    switch (dtype) {
    case UINT8:
        return values[at];
    case UINT16:
        return load_16(values + 2 * at);
    case INT16:
        return (int16_t)load_16(values + 2 * at);
    case FLOAT16:
        return from_half(load_16(values + 2 * at));
    default:
        return float_with(load_32(values + 4 * at));
    }
}

ALWAYS_INLINE void add_all(Dtype dtype, const uint8_t *restrict values, float weight, size_t count,
                           float *restrict sums) {
    for (size_t at = 0; at < count; at++)
        sums[at] += weight * value_at(dtype, values, at);
}

// Each dtype gets a loop of its own, which the compiler turns into vectors.
void add_weighted(Dtype dtype, const void *values, float weight, size_t count, float *sums) {
    if (dtype == UINT8)
        add_all(UINT8, values, weight, count, sums);
    else if (dtype == UINT16)
        add_all(UINT16, values, weight, count, sums);
    else if (dtype == INT16)
        add_all(INT16, values, weight, count, sums);
    else if (dtype == FLOAT16)
        add_all(FLOAT16, values, weight, count, sums);
    else
        add_all(FLOAT32, values, weight, count, sums);
}

void store_floats(Dtype dtype, const float *restrict floats, size_t count, void *restrict values) {
    uint8_t *bytes = values;
    if (dtype == FLOAT32) {
        memcpy(values, floats, count * sizeof *floats);
    } else if (dtype == FLOAT16) {
        for (size_t at = 0; at < count; at++)
            store_16(bytes + 2 * at, to_half(floats[at]));
    } else if (dtype == UINT8) {
        for (size_t at = 0; at < count; at++)
            bytes[at] = rounded(floats[at], 0, UINT8_MAX);
    } else {
        float lowest = dtype == INT16 ? INT16_MIN : 0, highest = lowest + UINT16_MAX;
        for (size_t at = 0; at < count; at++)
            store_16(bytes + 2 * at, rounded(floats[at], lowest, highest));
    }
}
