#include "png/unfilter.h"

typedef enum { NO_FILTER, SUB, UP, AVERAGE, PAETH } RowFilter;

// The bytes of one pixel, which are worked on together. Each must wait for the pixel to its left.
typedef int16_t Pixel __attribute__((vector_size(16)));
typedef uint8_t PixelBytes __attribute__((vector_size(8)));

ALWAYS_INLINE Pixel load_pixel(const uint8_t *bytes) {
    PixelBytes narrow;
    memcpy(&narrow, bytes, sizeof narrow);
    return __builtin_convertvector(narrow, Pixel);
}

ALWAYS_INLINE Pixel choose(Pixel condition, Pixel a, Pixel b) { return b ^ (condition & (a ^ b)); }

ALWAYS_INLINE Pixel absolute(Pixel a) { return (a ^ a >> 15) - (a >> 15); }

// Of its three neighbours, the one that is nearest to left + above - corner.
ALWAYS_INLINE Pixel paeth(Pixel left, Pixel above, Pixel corner) {
    Pixel from_left = absolute(above - corner), from_above = absolute(left - corner);
    Pixel from_corner = absolute(left + (above - corner - corner));
    Pixel other = choose(from_above > from_corner, corner, above);
    return choose((from_left > from_above) | (from_left > from_corner), other, left);
}

ALWAYS_INLINE void unfilter_with(RowFilter filter, uint8_t *row, const uint8_t *above, size_t size, size_t step) {
    Pixel left = {0}, corner = {0}, next = load_pixel(row);
    for (size_t at = 0; at < size; at += step) {
        Pixel upper = load_pixel(above + at);
        Pixel guess = filter == SUB ? left : filter == AVERAGE ? (left + upper) >> 1 : paeth(left, upper, corner);
        left = (next + guess) & 255;
        corner = upper;
        next = load_pixel(row + at + step);
        PixelBytes narrow = __builtin_convertvector(left, PixelBytes);
        memcpy(row + at, &narrow, step);
    }
}

ALWAYS_INLINE void unfilter_pixels(RowFilter filter, uint8_t *row, const uint8_t *above, size_t size, size_t step) {
    if (filter == SUB)
        unfilter_with(SUB, row, above, size, step);
    else if (filter == AVERAGE)
        unfilter_with(AVERAGE, row, above, size, step);
    else
        unfilter_with(PAETH, row, above, size, step);
}

// Most of a mask equals the row above it, which eight bytes at a time show.
static void unfilter_paeth_bytes(uint8_t *row, const uint8_t *above, size_t size) {
    int left = row[0] += above[0];
    for (size_t at = 1; at < size;) {
        size_t stop = at + 8 < size ? at + 8 : size;
        if (stop == at + 8 && !load_64(row + at) && left == above[at - 1]) {
            memcpy(row + at, above + at, 8);
            left = above[at + 7];
            at = stop;
        }
        for (; at < stop; at++) {
            int upper = above[at], corner = above[at - 1];
            int from_left = abs(upper - corner), from_above = abs(left - corner);
            int from_corner = abs(left + upper - 2 * corner), other = from_above > from_corner ? corner : upper;
            left = row[at] += from_left > min(from_above, from_corner) ? other : left;
        }
    }
}

static void unfilter_row(RowFilter filter, uint8_t *restrict row, const uint8_t *restrict above, size_t size,
                         size_t step) {
    if (filter == UP) {
        for (size_t at = 0; at < size; at++)
            row[at] += above[at];
    } else if (step == 1 && filter == PAETH) {
        unfilter_paeth_bytes(row, above, size);
    } else if (step == 1) { // each size gets loops of its own
        unfilter_pixels(filter, row, above, size, 1);
    } else if (step == 2) {
        unfilter_pixels(filter, row, above, size, 2);
    } else if (step == 3) {
        unfilter_pixels(filter, row, above, size, 3);
    } else if (step == 4) {
        unfilter_pixels(filter, row, above, size, 4);
    } else if (step == 6) {
        unfilter_pixels(filter, row, above, size, 6);
    } else {
        unfilter_pixels(filter, row, above, size, 8);
    }
}

bool unfilter(uint8_t *rows, size_t stride, int top, int count, size_t size, size_t step) {
    int first = top;
    while (first > 0 && rows[first * stride] > SUB)
        first--;
    for (int y = first; y < top + count; y++) {
        uint8_t *row = rows + y * stride;
        if (row[0] > PAETH)
            return false;
        if (row[0] != NO_FILTER)
            unfilter_row(row[0], row + 1, row + 1 - stride, size, step);
    }
    return true;
}
