#include "tiles/rice.h"
#include "tiles/tiles.h"

enum { LONGEST_RUN = 256 };

// One plane of a tile, row after row.
typedef struct {
    int height, width, count;
    size_t word_size;
    uint16_t words[TILE_WORDS];
} TilePlane;

static void read_plane(const Raster *raster, Rectangle tile, int number, TilePlane *plane) {
    size_t word_size = word_size_of(raster->type), step = size_of(raster->type);
    plane->height = tile.height;
    plane->width = tile.width;
    plane->count = tile.height * tile.width;
    plane->word_size = word_size;
    for (int y = 0; y < tile.height; y++) {
        const uint8_t *first = pixel_at(raster, tile.top + y, tile.left) + number * word_size;
        for (int x = 0; x < tile.width; x++)
            plane->words[y * tile.width + x] = word_size == 1 ? first[x * step] : load_16(first + x * step);
    }
}

// The differences that a method names, folded. Gives their sum.
static uint32_t fold_differences(const TilePlane *plane, const TilePlane *previous, int method,
                                 uint16_t *restrict folded) {
    uint16_t above[TILE_SIDE] = {0}, row[1 + TILE_SIDE] = {0};
    uint16_t previous_mask = method & FROM_PREVIOUS ? UINT16_MAX : 0, above_mask = method & DOWN ? UINT16_MAX : 0;
    uint16_t left_mask = method & ACROSS ? UINT16_MAX : 0;
    uint32_t sum = 0;
    for (int first = 0, width = plane->width; first < plane->count; first += width) {
        for (int x = 0; x < width; x++) {
            uint16_t word = plane->words[first + x] - (previous->words[first + x] & previous_mask);
            row[1 + x] = word - (above[x] & above_mask);
            above[x] = word;
        }
        for (int x = 0; x < width; x++)
            sum += folded[first + x] = fold(row[1 + x] - (row[x] & left_mask), plane->word_size);
    }
    return sum;
}

// With the first of the methods whose differences are smallest. `previous` is NULL for a tile's first plane.
static uint8_t *encode_differences(const TilePlane *plane, const TilePlane *previous, uint8_t *out) {
    uint16_t folded[TILE_WORDS] = {0};
    uint32_t smallest = UINT32_MAX;
    for (int method = 0; method < (previous ? RUNS : FROM_PREVIOUS); method++) {
        uint32_t sum = fold_differences(plane, previous ? previous : plane, method, folded);
        if (sum < smallest) {
            smallest = sum;
            *out = method;
        }
    }
    fold_differences(plane, previous ? previous : plane, *out, folded);
    return encode_rice(folded, divide_up(plane->count, BLOCK_WORDS), plane->word_size, out + 1);
}

static int run_at(const TilePlane *plane, int start) {
    int length = 1;
    while (length < LONGEST_RUN && start + length < plane->count && plane->words[start + length] == plane->words[start])
        length++;
    return length;
}

// Only if that takes fewer bytes than lie between `out` and `end`. Gives the new end.
static uint8_t *encode_runs(const TilePlane *plane, uint8_t *out, uint8_t *end) {
    size_t runs = 0;
    for (int at = 0; at < plane->count; at += run_at(plane, at)) {
        if (1 + ++runs * (1 + plane->word_size) >= (size_t)(end - out))
            return end;
    }
    *out++ = RUNS;
    end = out + runs;
    for (int at = 0, length; at < plane->count; at += length, end += plane->word_size) {
        length = run_at(plane, at);
        *out++ = length - 1;
        memcpy(end, &plane->words[at], plane->word_size);
    }
    return end;
}

static uint8_t *encode_tile(const Raster *raster, Rectangle tile, uint8_t *out) {
    TilePlane planes[2];
    for (int number = 0; number < plane_count_of(raster->type); number++) {
        TilePlane *plane = &planes[number % 2], *previous = number ? &planes[1 - number % 2] : NULL;
        read_plane(raster, tile, number, plane);
        uint8_t *end = encode_runs(plane, out + 2, encode_differences(plane, previous, out + 2));
        store_16(out, end - out - 2);
        out = end;
    }
    return out;
}

Status encode_tiles(const Raster *raster, int height, int width, Scratch *memory, Bytes *stored) {
    PixelType type = raster->type;
    size_t tiles = (size_t)divide_up(height, TILE_SIDE) * divide_up(width, TILE_SIDE);
    // At worst a block has all its bits, and a plane has its size, its method and a last block that is nearly empty.
    size_t most_blocks = (size_t)height * width / BLOCK_WORDS + tiles;
    size_t most_in_a_plane = most_blocks * (1 + BLOCK_WORDS * word_size_of(type)) + 3 * tiles;
    uint8_t *start = reserve(memory, TILES_HEADER_BYTES + 4 * tiles + most_in_a_plane * plane_count_of(type) + SLACK);
    if (!start)
        return NO_MEMORY;
    memcpy(start, TILES_MAGIC, 4);
    store_32(start + 4, height);
    store_32(start + 8, width);
    store_16(start + 12, type.channels);
    store_16(start + 14, type.dtype);
    uint8_t *ends = start + TILES_HEADER_BYTES, *out = ends + 4 * tiles;
    for (int top = 0; top < height; top += TILE_SIDE) {
        for (int left = 0; left < width; left += TILE_SIDE, ends += 4) {
            Rectangle tile = {top, left, min(TILE_SIDE, height - top), min(TILE_SIDE, width - left)};
            out = encode_tile(raster, tile, out);
            store_32(ends, out - start);
        }
    }
    *stored = (Bytes){start, out - start};
    return stored->size <= UINT32_MAX ? DONE : UNSUPPORTED;
}
