// The kernels in plain C: what the others must equal, and what runs on a CPU that has none of those.
#include "kernels/kernels.h"

static uint8_t to_byte(int value) { return min(max(value, 0), 255); }

static int decode_streams(Streams *streams) {
    int stream = 0;
    while (!streams->is_busy[stream])
        stream++;
    ScanReader *reader = &streams->readers[stream];
    for (size_t *place = &streams->places[stream]; *place < CHUNK_END;) {
        uint64_t bits = peek(reader->window, reader->bit);
        const Symbol *symbol = next_in_lookup(streams, bits, *place);
        if (symbol->length) {
            *place = put_symbol(streams, stream, symbol, bits, *place);
            reader->bit += symbol->length;
        } else if (!decode_long_symbol(streams, stream)) {
            break;
        }
    }
    return stream;
}

// Sums are unsigned, so that they wrap round where a damaged image makes them too large.
static void transform(const int16_t *in, int16_t *out, int step, int side, uint32_t bias, int shift) {
    for (int at = 0; at < (side + 1) / 2; at++) {
        const int16_t *cosines = COSINES[__builtin_ctz(side)][at];
        uint32_t even = bias, odd = 0;
        for (int k = 0; k < 8; k += 2) {
            even += in[k * step] * cosines[k];
            odd += in[(k + 1) * step] * cosines[k + 1];
        }
        out[at * step] = min(max((int32_t)(even + odd) >> shift, INT16_MIN), INT16_MAX);
        out[(side - 1 - at) * step] = min(max((int32_t)(even - odd) >> shift, INT16_MIN), INT16_MAX);
    }
}

static void inverse_dct(const Block *blocks, int count, const BlockShape *shape) {
    for (const Block *block = blocks; block < blocks + count; block++) {
        int16_t scaled[64], columns[64], row[8];
        for (int k = 0; k < 64; k++)
            scaled[k] = (int16_t)(block->coefficients[k] * shape->quantisation[k]);
        for (int x = 0; x < 8; x++)
            transform(scaled + x, columns + x, 8, shape->height, COLUMN_BIAS, COLUMN_SHIFT);
        for (int y = 0; y < shape->height; y++) {
            transform(columns + 8 * y, row, 1, shape->width, ROW_BIAS, ROW_SHIFT);
            for (int x = 0; x < shape->width; x++)
                block->pixels[y * shape->stride + x] = to_byte(row[x]);
        }
    }
}

static void upsample(const uint8_t *nearer, const uint8_t *farther, int count, int even_bias, int odd_bias,
                     uint8_t *out) {
    for (int x = 0; x < count; x++) {
        int middle = 3 * (3 * nearer[x] + farther[x]);
        out[2 * x] = (middle + 3 * nearer[x - 1] + farther[x - 1] + even_bias) >> 4;
        out[2 * x + 1] = (middle + 3 * nearer[x + 1] + farther[x + 1] + odd_bias) >> 4;
    }
}

// JFIF's factors, in units of 2^-16.
static void to_rgb(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, int count, uint8_t *out) {
    for (int x = 0; x < count; x++) {
        int cb = blue[x] - 128, cr = red[x] - 128;
        out[3 * x] = to_byte(luma[x] + ((91881 * cr + 32768) >> 16));
        out[3 * x + 1] = to_byte(luma[x] + ((-22554 * cb - 46802 * cr + 32768) >> 16));
        out[3 * x + 2] = to_byte(luma[x] + ((116130 * cb + 32768) >> 16));
    }
}

static uint8_t weighted_sum(const uint8_t *values, size_t step, const int16_t *weights, int taps) {
    int sum = 1 << (WEIGHT_BITS - 1);
    for (int tap = 0; tap < taps; tap++)
        sum += values[tap * step] * weights[tap];
    return to_byte(sum >> WEIGHT_BITS);
}

static void resize_across(const uint8_t *rows, size_t stride, const Filter *filter, uint8_t *out, size_t out_stride) {
    for (int y = 0; y < ROWS_AT_ONCE; y++) {
        for (int x = 0; x < filter->count; x++) {
            const uint8_t *first = rows + y * stride + 3 * filter->starts[x];
            const int16_t *weights = filter->weights + (size_t)x * filter->taps;
            for (int channel = 0; channel < 3; channel++)
                out[y * out_stride + 3 * x + channel] = weighted_sum(first + channel, 3, weights, filter->taps);
        }
    }
}

static void resize_down(const uint8_t *rows, size_t stride, const int16_t *weights, int taps, size_t size,
                        uint8_t *out) {
    for (size_t at = 0; at < size; at++)
        out[at] = weighted_sum(rows + at, stride, weights, taps);
}

static void mirror(const uint8_t *row, int count, uint8_t *out) {
    for (int x = 0; x < count; x++)
        memcpy(out + 3 * x, row + 3 * (count - 1 - x), 3);
}

static void to_grey(const uint8_t *pixels, size_t count, uint8_t *out) {
    for (size_t at = 0; at < 3 * count; at += 3)
        memset(out + at, LUMA(pixels[at], pixels[at + 1], pixels[at + 2]), 3);
}

// In each sixth of the circle of hues, one channel is highest, one lowest, and one on its way between them.
static void shift_hue(const uint8_t *pixels, size_t count, int shift, uint8_t *out) {
    static const int HIGHEST[6] = {0, 1, 1, 2, 2, 0}, LOWEST[6] = {2, 2, 0, 0, 1, 1};
    for (size_t at = 0; at < 3 * count; at += 3) {
        int r = pixels[at], g = pixels[at + 1], b = pixels[at + 2];
        int high = max(max(r, g), b), range = high - min(min(r, g), b);
        int angle = r == high ? g - b + (g < b ? 6 * range : 0) : g == high ? 2 * range + b - r : 4 * range + r - g;
        int hue = (255 * angle / max(6 * range, 1) + shift) & 255, saturation = 255 * range / max(high, 1);
        int sixth = 6 * hue / 255 % 6, rest = 6 * hue % 255, fallen = sixth % 2 ? rest : 255 - rest;
        memset(out + at, (high * (255 * 255 - saturation * fallen) + 255 * 255 / 2) / (255 * 255), 3);
        out[at + LOWEST[sixth]] = (high * (255 - saturation) + 255 / 2) / 255;
        out[at + HIGHEST[sixth]] = high;
    }
}

static void blend(const uint8_t *base, const uint8_t *bytes, float factor, size_t size, uint8_t *out) {
    for (size_t at = 0; at < size; at++)
        out[at] = to_byte(base[at] + factor * (bytes[at] - base[at]));
}

static void add_stripes(uint64_t sums[8], const uint8_t *data, const uint8_t *secret, size_t count) {
    for (size_t stripe = 0; stripe < count; stripe++) {
        for (int at = 0; at < 8; at++) {
            uint64_t word = load_64(data + STRIPE_BYTES * stripe + 8 * at);
            uint64_t keyed = word ^ load_64(secret + 8 * (stripe + at));
            sums[at ^ 1] += word;
            sums[at] += (keyed & UINT32_MAX) * (keyed >> 32);
        }
    }
}

const Kernels SCALAR_KERNELS = {"scalar",    decode_streams, inverse_dct, upsample,  to_rgb, resize_across,
                                resize_down, mirror,         to_grey,     shift_hue, blend,  add_stripes};
