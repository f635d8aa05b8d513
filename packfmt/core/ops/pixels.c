#include "ops/pixels.h"

// A lookup table serves any floating type, and gives exactly what the caller's own arithmetic gave.
ALWAYS_INLINE void look_up(const PixelFormat *format, size_t item_size, const uint8_t *pixel, size_t count,
                           uint8_t *out) {
    const uint8_t *lookup_table = format->lookup_table, *end = pixel + 3 * count;
    if (format->channels == 1) {
        for (; pixel < end; pixel += 3, out += item_size)
            memcpy(out, lookup_table + LUMA(pixel[0], pixel[1], pixel[2]) * item_size, item_size);
        return;
    }
    for (; pixel < end; pixel += 3, out += 3 * item_size) {
        UNROLLED for (int channel = 0; channel < 3; channel++)
            memcpy(out + channel * item_size, lookup_table + (256 * channel + pixel[channel]) * item_size, item_size);
    }
}

void write_pixels(const PixelFormat *format, const uint8_t *pixels, size_t count, uint8_t *out) {
    if (format->item_size == 8) {
        look_up(format, 8, pixels, count, out);
    } else if (format->item_size == 4) {
        look_up(format, 4, pixels, count, out);
    } else if (format->item_size == 2) {
        look_up(format, 2, pixels, count, out);
    } else if (format->channels == 3) {
        memcpy(out, pixels, 3 * count);
    } else {
        for (size_t at = 0; at < count; at++)
            out[at] = LUMA(pixels[3 * at], pixels[3 * at + 1], pixels[3 * at + 2]);
    }
}
