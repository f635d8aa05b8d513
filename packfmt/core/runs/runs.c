#include "runs/runs.h"

enum { FIRST_DIGIT = 48, DIGIT_BITS = 5, MOST_DIGITS = 7, GOES_ON = 32, IS_NEGATIVE = 16 };

static bool take_number(Bytes *text, int64_t *number) {
    *number = 0;
    for (int count = 1; count <= MOST_DIGITS && text->size; count++) {
        int digit = *text->data++ - FIRST_DIGIT;
        text->size--;
        if (digit < 0 || digit >= 2 * GOES_ON)
            return false;
        *number |= (int64_t)(digit % GOES_ON) << DIGIT_BITS * (count - 1);
        if (!(digit & GOES_ON)) {
            *number -= digit & IS_NEGATIVE ? (int64_t)1 << DIGIT_BITS * count : 0;
            return true;
        }
    }
    return false;
}

// A run goes down a column, and on into the next ones.
static void draw_run(uint8_t *pixels, int height, int width, int start, int count, Rectangle *occupied) {
    for (int x = start / height, top = start % height; count; x++, top = 0) {
        int length = min(count, height - top);
        for (int y = top; y < top + length; y++)
            pixels[y * width + x] = 1;
        *occupied = joined(*occupied, (Rectangle){top, x, length, 1});
        count -= length;
    }
}

Status decode_runs(Bytes text, int height, int width, Scratch *memory, Raster *raster, Rectangle *occupied) {
    int size = height * width, done = 0;
    uint8_t *pixels = reserve(memory, size);
    if (!pixels)
        return NO_MEMORY;
    *raster = (Raster){memset(pixels, 0, size), width, 0, 0, GREY_BYTES};
    *occupied = (Rectangle){0};
    int64_t last[2] = {0}; // the lengths of the last run of zeros, and of ones
    for (size_t run = 0; text.size; run++) {
        int64_t count;
        if (!take_number(&text, &count))
            return DAMAGED;
        count += run > 2 ? last[run % 2] : 0;
        if (count < 0 || count > size - done)
            return DAMAGED;
        if (run % 2)
            draw_run(pixels, height, width, done, count, occupied);
        done += last[run % 2] = count;
    }
    return done == size ? DONE : DAMAGED;
}
