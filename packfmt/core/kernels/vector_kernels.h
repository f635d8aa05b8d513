// The kernels in vectors. Include this once for each width, with LANES, KERNELS and KERNELS_NAME defined.
#include "kernels/vector_colour.h"
#include "kernels/vectors.h"

// The streams take turns symbol by symbol, and all that changes from one to the next stays in registers.
static int decode_streams(Streams *streams) {
    uint64_t bits[STREAMS];
    size_t places[STREAMS];
    int stopped = -1;
    UNROLLED for (int stream = 0; stream < STREAMS; stream++) {
        bits[stream] = marked_bits(&streams->readers[stream]);
        places[stream] = streams->places[stream];
    }
    while (stopped < 0) {
        UNROLLED for (int turn = 0; turn < SYMBOLS_IN_A_WORD * STREAMS; turn++) {
            int stream = turn % STREAMS;
            const Symbol *symbol = next_in_lookup(streams, bits[stream], places[stream]);
            size_t length = symbol->length;
            if (RARELY(!length)) {
                if (places[stream] == CHUNK_END) {
                    stopped = streams->is_busy[stream] ? stream : stopped;
                    continue;
                }
                pass_used_bits(&streams->readers[stream], bits[stream]);
                streams->places[stream] = places[stream];
                stopped = decode_long_symbol(streams, stream) ? stopped : stream;
                bits[stream] = marked_bits(&streams->readers[stream]);
                places[stream] = streams->places[stream];
                continue;
            }
            places[stream] = put_symbol(streams, stream, symbol, bits[stream], places[stream]);
            bits[stream] <<= length;
        }
        UNROLLED for (int stream = 0; stream < STREAMS; stream++) {
            pass_used_bits(&streams->readers[stream], bits[stream]);
            bits[stream] = marked_bits(&streams->readers[stream]);
        }
    }
    UNROLLED for (int stream = 0; stream < STREAMS; stream++) streams->places[stream] = places[stream];
    return stopped;
}

// Four columns, from their rows in the pairs (0, 4), (2, 6), (1, 3) and (5, 7).
ALWAYS_INLINE void transform_half(const u8s pairs[4], u32s sums[8], int side, uint32_t bias) {
    const int16_t(*cosines)[8] = COSINES[__builtin_ctz(side)];
    int half = (side + 1) / 2;
    u32s even[4];
    // The even part has a symmetry of its own, in which coefficients 2 and 6 are negated.
    UNROLLED for (int at = 0; at < (half + 1) / 2; at++) {
        u32s kept = multiply_pairs(pairs[0], pair_of(cosines[at][0], cosines[at][4])) + bias;
        u32s negated = multiply_pairs(pairs[1], pair_of(cosines[at][2], cosines[at][6]));
        even[half - 1 - at] = kept - negated;
        even[at] = kept + negated;
    }
    UNROLLED for (int at = 0; at < half; at++) {
        u32s odd = multiply_pairs(pairs[2], pair_of(cosines[at][1], cosines[at][3])) +
                   multiply_pairs(pairs[3], pair_of(cosines[at][5], cosines[at][7]));
        sums[side - 1 - at] = even[at] - odd;
        sums[at] = even[at] + odd;
    }
}

// Transform the columns of the block in each lane. The first `side` rows get the results.
ALWAYS_INLINE void transform(u8s rows[8], int side, uint32_t bias, int shift) {
    static const int PAIRS[4][2] = {{0, 4}, {2, 6}, {1, 3}, {5, 7}};
    u8s left[4], right[4];
    UNROLLED for (int at = 0; at < 4; at++) {
        left[at] = ZIP_FIRST(16, rows[PAIRS[at][0]], rows[PAIRS[at][1]]);
        right[at] = ZIP_SECOND(16, rows[PAIRS[at][0]], rows[PAIRS[at][1]]);
    }
    u32s left_sums[8], right_sums[8];
    transform_half(left, left_sums, side, bias);
    transform_half(right, right_sums, side, bias);
    UNROLLED for (int at = 0; at < 8; at++) rows[at] =
        at < side ? (u8s)scale_down(left_sums[at], right_sums[at], shift) : (u8s){0};
}

// Interleaving the first rows with the last, three times over, is a transposition.
ALWAYS_INLINE void transpose(u8s rows[8]) {
    UNROLLED for (int round = 0; round < 3; round++) {
        u8s mixed[8];
        UNROLLED for (int at = 0; at < 4; at++) {
            mixed[2 * at] = ZIP_FIRST(16, rows[at], rows[at + 4]);
            mixed[2 * at + 1] = ZIP_SECOND(16, rows[at], rows[at + 4]);
        }
        UNROLLED for (int at = 0; at < 8; at++) rows[at] = mixed[at];
    }
}

// From eight columns of 16-bit pixels to bytes, with two rows in each lane.
ALWAYS_INLINE void transpose_to_bytes(const u8s columns[8], u8s rows[4]) {
    UNROLLED for (int at = 0; at < 4; at++) rows[at] = narrow_to_8((i16s)columns[2 * at], (i16s)columns[2 * at + 1]);
    UNROLLED for (int round = 0; round < 3; round++) {
        u8s mixed[4] = {ZIP_FIRST(8, rows[0], rows[2]), ZIP_SECOND(8, rows[0], rows[2]), ZIP_FIRST(8, rows[1], rows[3]),
                        ZIP_SECOND(8, rows[1], rows[3])};
        UNROLLED for (int at = 0; at < 4; at++) rows[at] = mixed[at];
    }
}

// One block in each lane. The last one fills the lanes that are left over.
ALWAYS_INLINE void inverse_dct_to(const Block *blocks, int count, const BlockShape *shape, int height, int width) {
    const uint16_t *quantisation = shape->quantisation;
    size_t stride = shape->stride;
    for (int first = 0; first < count; first += LANES) {
        Block in_lane[LANES];
        UNROLLED for (int lane = 0; lane < LANES; lane++) in_lane[lane] = blocks[min(first + lane, count - 1)];
        u8s rows[8], pixels[4];
        UNROLLED for (int y = 0; y < 8; y++) {
            const void *from[LANES];
            UNROLLED for (int lane = 0; lane < LANES; lane++) from[lane] = in_lane[lane].coefficients + 8 * y;
            rows[y] = (u8s)((u16s)load_lanes(from) * (u16s)load_apart(quantisation + 8 * y, 0));
        }
        transform(rows, height, COLUMN_BIAS, COLUMN_SHIFT);
        transpose(rows);
        transform(rows, width, ROW_BIAS, ROW_SHIFT);
        transpose_to_bytes(rows, pixels);
        UNROLLED for (int y = 0; y < height; y++) {
            UNROLLED for (int lane = 0; lane < LANES; lane++) {
                uint64_t row = ((u64s)pixels[y / 2])[2 * lane + y % 2];
                memcpy(in_lane[lane].pixels + y * stride, &row, width);
            }
        }
    }
}

static void inverse_dct(const Block *blocks, int count, const BlockShape *shape) {
    int side = shape->height == shape->width ? shape->width : 0;
    if (side == 8)
        inverse_dct_to(blocks, count, shape, 8, 8);
    else if (side == 4)
        inverse_dct_to(blocks, count, shape, 4, 4);
    else if (side == 2)
        inverse_dct_to(blocks, count, shape, 2, 2);
    else if (side == 1)
        inverse_dct_to(blocks, count, shape, 1, 1);
    else if (shape->height == 4 && shape->width == 8) // the chroma of 4:2:2, which cameras write
        inverse_dct_to(blocks, count, shape, 4, 8);
    else if (shape->height == 2 && shape->width == 4)
        inverse_dct_to(blocks, count, shape, 2, 4);
    else if (shape->height == 1 && shape->width == 2)
        inverse_dct_to(blocks, count, shape, 1, 2);
    else
        SCALAR_KERNELS.inverse_dct(blocks, count, shape);
}

// Of every other sample, from the first on.
ALWAYS_INLINE u16s blend_rows(const uint8_t *nearer, const uint8_t *farther) {
    return 3 * ((u16s)load(nearer) & 255) + ((u16s)load(farther) & 255);
}

// The two results of each sample, as the bytes of one item.
ALWAYS_INLINE u16s doubled(u16s before, u16s middle, u16s after, uint16_t even_bias, uint16_t odd_bias) {
    return (3 * middle + before + even_bias) >> 4 | ((3 * middle + after + odd_bias) << 4 & 0xff00);
}

static void upsample(const uint8_t *nearer, const uint8_t *farther, int count, int even_bias, int odd_bias,
                     uint8_t *out) {
    for (int x = 0; x < count; x += VECTOR_BYTES) {
        u16s sums[4];
        UNROLLED for (int at = 0; at < 4; at++) sums[at] = blend_rows(nearer + x + at - 1, farther + x + at - 1);
        u16s first = doubled(sums[0], sums[1], sums[2], even_bias, odd_bias);
        u16s second = doubled(sums[1], sums[2], sums[3], even_bias, odd_bias);
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            store_lane(out + 2 * x + 32 * lane, ZIP_FIRST(16, first, second), lane);
            store_lane(out + 2 * x + 32 * lane + 16, ZIP_SECOND(16, first, second), lane);
        }
    }
}

ALWAYS_INLINE i16s mix_chroma(i16s cb, i16s cr, u8s factors) {
    u32s first = multiply_pairs(ZIP_FIRST(16, cb, cr), factors);
    u32s second = multiply_pairs(ZIP_SECOND(16, cb, cr), factors);
    return scale_down(first + 32768, second + 32768, 16);
}

static void to_rgb(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, int count, uint8_t *out) {
    for (int x = 0; x < count; x += VECTOR_BYTES) {
        i16s r[2], g[2], b[2];
        UNROLLED for (int half = 0; half < 2; half++) {
            i16s y = widen(load(luma + x), half);
            i16s cb = widen(load(blue + x), half) - 128, cr = widen(load(red + x), half) - 128;
            // Whole multiples are taken out of the factors, so that the rest fits in 16 bits. Halving
            // the rest for red and blue changes no result.
            r[half] = y + cr + multiply_rounding(cr, (i16s){0} + (91881 - 65536) / 2);
            g[half] = y - cr + mix_chroma(cb, cr, pair_of(-22554, 65536 - 46802));
            b[half] = y + cb + cb + multiply_rounding(cb, (i16s){0} + (116130 - 2 * 65536) / 2);
        }
        u8s reds = narrow_to_8(r[0], r[1]), greens = narrow_to_8(g[0], g[1]), blues = narrow_to_8(b[0], b[1]);
        u8s rg[2] = {ZIP_FIRST(8, reds, greens), ZIP_SECOND(8, reds, greens)}, pixels[4];
        UNROLLED for (int half = 0; half < 2; half++) {
            pixels[2 * half] = drop_fourth_bytes(ZIP_FIRST(16, rg[half], widen(blues, half)));
            pixels[2 * half + 1] = drop_fourth_bytes(ZIP_SECOND(16, rg[half], widen(blues, half)));
        }
        // In ascending order, since each store covers the four spare bytes of the one before.
        UNROLLED for (int at = 0; at < 4 * LANES; at++) store_lane(out + 3 * x + 12 * at, pixels[at % 4], at / 4);
    }
}

// One pixel of the row in each lane, as four sums of which the last is unused.
ALWAYS_INLINE u32s sum_across(const uint8_t *from, size_t stride, const int16_t *weights, int taps) {
    u8s first_two = IN_EACH_LANE(0, NONE, 3, NONE, 1, NONE, 4, NONE, 2, NONE, 5, NONE, NONE, NONE, NONE, NONE);
    u8s next_two = IN_EACH_LANE(6, NONE, 9, NONE, 7, NONE, 10, NONE, 8, NONE, 11, NONE, NONE, NONE, NONE, NONE);
    u32s sums = (u32s){0} + (1 << (WEIGHT_BITS - 1));
    for (int tap = 0; tap < taps; tap += 4) {
        u8s pixels = load_apart(from + 3 * tap, stride);
        sums += multiply_pairs(pick(pixels, first_two), pair_at(weights + tap));
        if (tap + 2 < taps)
            sums += multiply_pairs(pick(pixels, next_two), pair_at(weights + tap + 2));
    }
    return sums;
}

ALWAYS_INLINE void resize_across_with(const uint8_t *rows, size_t stride, Filter filter, int taps, uint8_t *out,
                                      size_t out_stride) {
    for (int x = 0; x < filter.count; x += PIXELS_AT_ONCE) {
        u8s pixels[ROWS_AT_ONCE];
        UNROLLED for (int y = 0; y < ROWS_AT_ONCE; y += LANES) {
            u32s sums[PIXELS_AT_ONCE];
            UNROLLED for (int at = 0; at < PIXELS_AT_ONCE; at++) {
                const uint8_t *from = rows + y * stride + 3 * (size_t)filter.starts[x + at];
                sums[at] = sum_across(from, stride, filter.weights + (size_t)(x + at) * taps, taps);
            }
            i16s first = scale_down(sums[0], sums[1], WEIGHT_BITS), second = scale_down(sums[2], sums[3], WEIGHT_BITS);
            pixels[y] = drop_fourth_bytes(narrow_to_8(first, second));
        }
        UNROLLED for (int y = 0; y < ROWS_AT_ONCE; y++)
            store_lane(out + y * out_stride + 3 * x, pixels[y - y % LANES], y % LANES);
    }
}

// The usual numbers of taps get loops of their own.
static void resize_across(const uint8_t *rows, size_t stride, const Filter *filter, uint8_t *out, size_t out_stride) {
    if (filter->taps == 2)
        resize_across_with(rows, stride, *filter, 2, out, out_stride);
    else if (filter->taps == 4)
        resize_across_with(rows, stride, *filter, 4, out, out_stride);
    else if (filter->taps == 6)
        resize_across_with(rows, stride, *filter, 6, out, out_stride);
    else
        resize_across_with(rows, stride, *filter, filter->taps, out, out_stride);
}

ALWAYS_INLINE void resize_down_with(const uint8_t *rows, size_t stride, const int16_t *restrict weights, int taps,
                                    size_t size, uint8_t *restrict out) {
    for (size_t at = 0; at < size; at += VECTOR_BYTES) {
        u32s rounding = (u32s){0} + (1 << (WEIGHT_BITS - 1)), sums[4] = {rounding, rounding, rounding, rounding};
        for (int tap = 0; tap < taps; tap += 2) {
            u8s upper = load(rows + tap * stride + at), lower = load(rows + (tap + 1) * stride + at);
            u8s pairs[2] = {ZIP_FIRST(8, upper, lower), ZIP_SECOND(8, upper, lower)};
            UNROLLED for (int quarter = 0; quarter < 4; quarter++) sums[quarter] +=
                multiply_pairs((u8s)widen(pairs[quarter / 2], quarter % 2), pair_at(weights + tap));
        }
        i16s first = scale_down(sums[0], sums[1], WEIGHT_BITS), second = scale_down(sums[2], sums[3], WEIGHT_BITS);
        store(out + at, narrow_to_8(first, second));
    }
}

// Enlarging has two taps, whose weights then stay in a register.
static void resize_down(const uint8_t *rows, size_t stride, const int16_t *weights, int taps, size_t size,
                        uint8_t *out) {
    if (taps == 2)
        resize_down_with(rows, stride, weights, 2, size, out);
    else
        resize_down_with(rows, stride, weights, taps, size, out);
}

// Five pixels at a time, while a sixth is there to be read and written over.
static void mirror(const uint8_t *row, int count, uint8_t *out) {
    u8s reversed = IN_EACH_LANE(13, 14, 15, 10, 11, 12, 7, 8, 9, 4, 5, 6, 1, 2, 3, NONE);
    for (; count > 5; count -= 5, out += 15) {
        const uint8_t *last = row + 3 * count - 16;
        store_lane(out, pick(load_apart(last, 0), reversed), 0);
    }
    for (; count; count--, out += 3)
        memcpy(out, row + 3 * count - 3, 3);
}

static void add_stripes(uint64_t sums[8], const uint8_t *data, const uint8_t *secret, size_t count) {
    enum { PARTS = STRIPE_BYTES / VECTOR_BYTES };
    u8s swapped = IN_EACH_LANE(8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7);
    u64s products[PARTS] = {{0}}, words[PARTS] = {{0}};
    for (size_t stripe = 0; stripe < count; stripe++) {
        UNROLLED for (int part = 0; part < PARTS; part++) {
            u8s bytes = load(data + STRIPE_BYTES * stripe + VECTOR_BYTES * part);
            products[part] += multiply_halves((u64s)(bytes ^ load(secret + 8 * stripe + VECTOR_BYTES * part)));
            words[part] += (u64s)bytes;
        }
    }
    UNROLLED for (int part = 0; part < PARTS; part++) {
        uint64_t *some = sums + VECTOR_BYTES / 8 * part;
        store(some, (u8s)((u64s)load(some) + products[part] + (u64s)pick((u8s)words[part], swapped)));
    }
}

const Kernels KERNELS = {KERNELS_NAME, decode_streams, inverse_dct, upsample,  to_rgb, resize_across,
                         resize_down,  mirror,         to_grey,     shift_hue, blend,  add_stripes};
