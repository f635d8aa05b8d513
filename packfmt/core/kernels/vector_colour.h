// The kernels that change colours, in vectors. vector_kernels.h includes this.
#pragma once

#include "kernels/kernels.h"
#include "kernels/vectors.h"

enum { VECTOR_PIXELS = 4 * LANES };

ALWAYS_INLINE i32s channel_of(const uint8_t *pixels, uint8_t channel) {
    u8s places = IN_EACH_LANE(0, NONE, NONE, NONE, 3, NONE, NONE, NONE, 6, NONE, NONE, NONE, 9, NONE, NONE, NONE);
    return (i32s)pick(load_apart(pixels, 12), places + channel);
}

ALWAYS_INLINE void store_pixels(uint8_t *out, i32s red, i32s green, i32s blue) {
    u8s bytes = drop_fourth_bytes((u8s)(red | green << 8 | blue << 16));
    UNROLLED for (int lane = 0; lane < LANES; lane++) store_lane(out + 12 * lane, bytes, lane);
}

ALWAYS_INLINE i32s choose(i32s condition, i32s a, i32s b) { return (condition & a) | (~condition & b); }

ALWAYS_INLINE floats to_floats(i32s values) { return __builtin_convertvector(values, floats); }

// Floats give exactly the quotient of whole numbers below 2^24, as long as that is below 256. A divisor of 0 counts
// as 1.
ALWAYS_INLINE i32s quotient(i32s a, i32s b) {
    return __builtin_convertvector(to_floats(a) / to_floats(b - (b == 0)), i32s);
}

static void to_grey(const uint8_t *pixels, size_t count, uint8_t *out) {
    for (size_t at = 0; at < 3 * count; at += 3 * VECTOR_PIXELS) {
        i32s luma = LUMA(channel_of(pixels + at, 0), channel_of(pixels + at, 1), channel_of(pixels + at, 2));
        store_pixels(out + at, luma, luma, luma);
    }
}

static void shift_hue(const uint8_t *pixels, size_t count, int shift, uint8_t *out) {
    i32s full = (i32s){0} + 255;
    for (size_t at = 0; at < 3 * count; at += 3 * VECTOR_PIXELS) {
        i32s r = channel_of(pixels + at, 0), g = channel_of(pixels + at, 1), b = channel_of(pixels + at, 2);
        i32s high = choose(r > g, r, g), low = choose(r > g, g, r);
        high = choose(b > high, b, high);
        i32s range = high - choose(b < low, b, low);
        i32s angle = choose(g == high, 2 * range + b - r, 4 * range + r - g);
        angle = choose(r == high, g - b + ((g < b) & 6 * range), angle);
        i32s hue = (quotient(255 * angle, 6 * range) + shift) & 255, saturation = quotient(255 * range, high);
        i32s sixth = quotient(6 * hue, full), rest = 6 * hue - 255 * sixth;
        i32s fallen = choose((sixth & 1) == 1, rest, 255 - rest);
        i32s middle = quotient(high * (255 * 255 - saturation * fallen) + 255 * 255 / 2, 255 * full);
        low = quotient(high * (255 - saturation) + 255 / 2, full);
        sixth &= sixth < 6;
        r = choose((sixth == 0) | (sixth == 5), high, choose((sixth == 2) | (sixth == 3), low, middle));
        g = choose((sixth == 1) | (sixth == 2), high, choose(sixth > 3, low, middle));
        b = choose((sixth == 3) | (sixth == 4), high, choose(sixth < 2, low, middle));
        store_pixels(out + at, r, g, b);
    }
}

ALWAYS_INLINE floats quarter_of(u8s bytes, int quarter) {
    u8s half = (u8s)widen(bytes, quarter / 2);
    return to_floats((i32s)(quarter % 2 ? ZIP_SECOND(16, half, (u8s){0}) : ZIP_FIRST(16, half, (u8s){0})));
}

static void blend(const uint8_t *base, const uint8_t *bytes, float factor, size_t size, uint8_t *out) {
    for (size_t at = 0; at < size; at += VECTOR_BYTES) {
        i32s results[4];
        UNROLLED for (int quarter = 0; quarter < 4; quarter++) {
            floats from = quarter_of(load(base + at), quarter), to = quarter_of(load(bytes + at), quarter);
            results[quarter] = __builtin_convertvector(from + factor * (to - from), i32s);
        }
        store(out + at, narrow_to_8(narrow_to_16(results[0], results[1]), narrow_to_16(results[2], results[3])));
    }
}
