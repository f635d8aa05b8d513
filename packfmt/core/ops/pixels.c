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

static void write_colours(const PixelFormat *format, const uint8_t *pixels, size_t count, uint8_t *out) {
    if (format->item_size == 8) {
        look_up(format, 8, pixels, count, out);
    } else if (format->item_size == 4) {
        look_up(format, 4, pixels, count, out);
    } else if (format->item_size == 2) {
        look_up(format, 2, pixels, count, out);
    } else {
        for (size_t at = 0; at < count; at++)
            out[at] = LUMA(pixels[3 * at], pixels[3 * at + 1], pixels[3 * at + 2]);
    }
}

ALWAYS_INLINE void widen_ids(const uint8_t *restrict ids, size_t id_size, size_t count, uint8_t *restrict out,
                             size_t item_size) {
    for (size_t at = 0; at < count; at++) {
        uint64_t id = id_size == 1 ? ids[at] : load_16(ids + 2 * at);
        memcpy(out + at * item_size, &id, item_size);
    }
}

ALWAYS_INLINE void write_ids(const uint8_t *ids, size_t id_size, size_t count, uint8_t *out, size_t item_size) {
    if (item_size == 8)
        widen_ids(ids, id_size, count, out, 8);
    else if (item_size == 4)
        widen_ids(ids, id_size, count, out, 4);
    else
        widen_ids(ids, id_size, count, out, 2);
}

bool can_hold(const PixelFormat *format, PixelType type) {
    if (format->content == COLOURS)
        return is_same_type(type, RGB_BYTES) || is_same_type(type, GREY_BYTES);
    if (format->content == IDS)
        return type.channels == 1 && type.dtype <= UINT16 && item_size_of(type.dtype) <= format->item_size;
    return type.channels == format->channels && item_size_of(type.dtype) == format->item_size;
}

void write_pixels(const PixelFormat *format, PixelType type, const uint8_t *pixels, size_t count, uint8_t *out) {
    if (format->channels == type.channels && format->item_size == item_size_of(type.dtype))
        memcpy(out, pixels, count * size_of(type));
    else if (format->content == COLOURS)
        write_colours(format, pixels, count, out);
    else if (type.dtype == UINT8)
        write_ids(pixels, 1, count, out, format->item_size);
    else
        write_ids(pixels, 2, count, out, format->item_size);
}
