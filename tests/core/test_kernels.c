// Each vector kernel against its scalar twin, on random input. Memory has no more slack than kernels.h allows, so a
// sanitizer sees any step beyond it. cases.c compares the Huffman decoders.
#include "io/checksum.h"
#include "ops/filter.h"
#include "require.h"

enum { ROUNDS = 1500, MOST_ALLOCATIONS = 8 };

static uint64_t random_state = 1;
static void *allocations[MOST_ALLOCATIONS];
static int allocation_count;

static int below(int limit) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 33) % limit;
}

// It lasts until the round's end. Some of it is only black and white, which is what makes sums overflow.
static void *noise(size_t size) {
    uint8_t *bytes = allocations[allocation_count++] = malloc(size ? size : 1);
    bool is_stark = below(4) == 0;
    for (size_t at = 0; at < size; at++)
        bytes[at] = is_stark ? 255 * below(2) : below(256);
    return bytes;
}

static void test_inverse_dct(const Kernels *kernels) {
    int count = 1 + below(CHUNK_BLOCKS), height = 1 << below(4), width = 1 << below(4);
    uint16_t *quantisation = noise(64 * sizeof *quantisation);
    int16_t *coefficients = noise(64 * count * sizeof *coefficients);
    if (below(2)) { // as in a real image, and otherwise as in a damaged one
        for (int k = 0; k < 64; k++)
            quantisation[k] = 1 + quantisation[k] % 16;
        for (int k = 0; k < 64 * count; k++)
            coefficients[k] %= 40 / (1 + k % 64 / 4);
    }
    BlockShape shape = {quantisation, height, width, count * width};
    uint8_t *found = noise(height * shape.stride), *expected = noise(height * shape.stride);
    Block ours[CHUNK_BLOCKS], twins[CHUNK_BLOCKS];
    for (int at = 0; at < count; at++) {
        ours[at] = (Block){coefficients + 64 * at, found + at * width};
        twins[at] = (Block){coefficients + 64 * at, expected + at * width};
    }
    kernels->inverse_dct(ours, count, &shape);
    SCALAR_KERNELS.inverse_dct(twins, count, &shape);
    REQUIRE(!memcmp(found, expected, height * shape.stride));
}

static void test_upsample(const Kernels *kernels) {
    int count = 1 + below(100), even_bias = below(9), odd_bias = below(9);
    uint8_t *nearer = noise(1 + count + SLACK), *farther = noise(1 + count + SLACK);
    uint8_t *found = noise(2 * count + SLACK), *expected = noise(2 * count);
    kernels->upsample(nearer + 1, farther + 1, count, even_bias, odd_bias, found);
    SCALAR_KERNELS.upsample(nearer + 1, farther + 1, count, even_bias, odd_bias, expected);
    REQUIRE(!memcmp(found, expected, 2 * count));
}

static void test_to_rgb(const Kernels *kernels) {
    int count = 1 + below(100);
    uint8_t *luma = noise(count + SLACK), *blue = noise(count + SLACK), *red = noise(count + SLACK);
    uint8_t *found = noise(3 * count + SLACK), *expected = noise(3 * count);
    kernels->to_rgb(luma, blue, red, count, found);
    SCALAR_KERNELS.to_rgb(luma, blue, red, count, expected);
    REQUIRE(!memcmp(found, expected, 3 * count));
}

static const Filter *random_filter(FilterCache *cache, int pixels) {
    Scaling scaling = {0, pixels, 0, pixels, 0, NEAREST, false, false, false};
    scaling.count = 1 + below(60);
    scaling.interpolation = BILINEAR + below(3);
    scaling.is_reversed = below(2);
    return filter_for(cache, &scaling);
}

static void test_resize_across(const Kernels *kernels) {
    FilterCache cache = {0};
    int pixels = 1 + below(120);
    const Filter *filter = random_filter(&cache, pixels);
    size_t stride = 3 * (pixels + filter->taps) + SLACK, size = 3 * filter->count, out_stride = size + 16;
    uint8_t *rows = noise(ROWS_AT_ONCE * stride);
    uint8_t *found = noise(ROWS_AT_ONCE * out_stride), *expected = noise(ROWS_AT_ONCE * out_stride);
    kernels->resize_across(rows, stride, filter, found, out_stride);
    SCALAR_KERNELS.resize_across(rows, stride, filter, expected, out_stride);
    for (int y = 0; y < ROWS_AT_ONCE; y++)
        REQUIRE(!memcmp(found + y * out_stride, expected + y * out_stride, size));
    free(cache.memory.data);
}

static void test_resize_down(const Kernels *kernels) {
    FilterCache cache = {0};
    const Filter *filter = random_filter(&cache, 1 + below(60));
    const int16_t *weights = filter->weights + below(filter->count) * filter->taps;
    size_t size = 1 + below(200);
    uint8_t *rows = noise(filter->taps * size + SLACK), *found = noise(size + SLACK), *expected = noise(size);
    kernels->resize_down(rows, size, weights, filter->taps, size, found);
    SCALAR_KERNELS.resize_down(rows, size, weights, filter->taps, size, expected);
    REQUIRE(!memcmp(found, expected, size));
    free(cache.memory.data);
}

static void test_mirror(const Kernels *kernels) {
    int count = 1 + below(50);
    uint8_t *row = noise(3 * count), *found = noise(3 * count), *expected = noise(3 * count);
    kernels->mirror(row, count, found);
    SCALAR_KERNELS.mirror(row, count, expected);
    REQUIRE(!memcmp(found, expected, 3 * count));
}

static void test_to_grey(const Kernels *kernels) {
    int count = 1 + below(50);
    uint8_t *pixels = noise(3 * count + SLACK), *found = noise(3 * count + SLACK), *expected = noise(3 * count);
    kernels->to_grey(pixels, count, found);
    SCALAR_KERNELS.to_grey(pixels, count, expected);
    REQUIRE(!memcmp(found, expected, 3 * count));
}

static void test_shift_hue(const Kernels *kernels) {
    int count = 1 + below(500), shift = below(255) - 127;
    uint8_t *pixels = noise(3 * count + SLACK), *found = noise(3 * count + SLACK), *expected = noise(3 * count);
    kernels->shift_hue(pixels, count, shift, found);
    SCALAR_KERNELS.shift_hue(pixels, count, shift, expected);
    REQUIRE(!memcmp(found, expected, 3 * count));
}

static void test_blend(const Kernels *kernels) {
    size_t size = 1 + below(200);
    float factor = below(8) ? below(2000) / 1000.0f : below(200000) - 100000;
    uint8_t *base = noise(size + SLACK), *bytes = noise(size + SLACK);
    uint8_t *found = noise(size + SLACK), *expected = noise(size);
    kernels->blend(base, bytes, factor, size, found);
    SCALAR_KERNELS.blend(base, bytes, factor, size, expected);
    REQUIRE(!memcmp(found, expected, size));
}

static void test_checksum(const Kernels *kernels) {
    size_t size = below(3000);
    Bytes bytes = {noise(size), size};
    REQUIRE(checksum(kernels, bytes, random_state) == checksum(&SCALAR_KERNELS, bytes, random_state));
}

int main(void) {
    void (*const tests[])(const Kernels *) = {test_inverse_dct, test_upsample, test_to_rgb,  test_resize_across,
                                              test_resize_down, test_mirror,   test_to_grey, test_shift_hue,
                                              test_blend,       test_checksum};
    const Kernels *sets[MOST_KERNEL_SETS];
    int vector_sets = usable_kernels(sets) - 1;
    REQUIRE(vector_sets > 0);
    for (int set = 0; set < vector_sets; set++) {
        for (size_t round = 0; round < ROUNDS * (sizeof tests / sizeof *tests); round++) {
            tests[round / ROUNDS](sets[set]);
            while (allocation_count)
                free(allocations[--allocation_count]);
        }
        printf("The %s kernels equal the scalar ones.\n", sets[set]->name);
    }
}
