#include "tiles/rice.h"
#include "tiles/tiles.h"

enum { ROW_PARTS = TILE_SIDE / WORDS_AT_ONCE };

typedef uint64_t Halves __attribute__((vector_size(16)));

typedef struct {
    RiceDecoder rice;
    uint16_t differences[TILE_WORDS + TILE_SIDE]; // row after row, and then slack
    Words plane[TILE_SIDE][ROW_PARTS];            // the words of the last plane
} Work;

static bool decode_runs(Bytes stored, size_t count, size_t word_size, uint16_t *words) {
    size_t runs = stored.size / (1 + word_size), done = 0;
    const uint8_t *values = stored.data + runs;
    for (size_t run = 0; run < runs; run++) {
        size_t stop = done + stored.data[run] + 1;
        if (stop > count)
            return false;
        uint16_t word = word_size == 1 ? values[run] : load_16(values + 2 * run);
        for (; done < stop; done += WORDS_AT_ONCE)
            store_words(words + done, (Words){0} + word);
        done = stop;
    }
    return done == count && stored.size == runs * (1 + word_size);
}

// Each word plus all before it. `carry` has the sum of the earlier vectors in every place.
ALWAYS_INLINE Words running_sums(Words words, Words *carry) {
    words += (Words)((Halves)words << 16);
    words += (Words)((Halves)words << 32);
    Halves totals = (Halves)words >> 48;
    totals |= totals << 16;
    totals |= totals << 32;
    words += *carry + (Words)(Halves){0, totals[0]};
    *carry += (Words)totals + (Words)(Halves){totals[1], totals[0]};
    return words;
}

// Whole rows are worked on, whatever the tile's width. What lies beyond that is never used.
ALWAYS_INLINE void add_up_with(Work *work, bool is_across, int method, int height, int width) {
    Words above[ROW_PARTS] = {{0}};
    uint16_t above_mask = method & DOWN ? UINT16_MAX : 0, previous_mask = method & FROM_PREVIOUS ? UINT16_MAX : 0;
    for (int y = 0; y < height; y++) {
        Words carry = {0};
        UNROLLED for (int part = 0; part < ROW_PARTS; part++) {
            Words words = load_words(work->differences + y * width + WORDS_AT_ONCE * part);
            above[part] = (is_across ? running_sums(words, &carry) : words) + (above[part] & above_mask);
            work->plane[y][part] = above[part] + (work->plane[y][part] & previous_mask);
        }
    }
}

// Only its first `rows` become words.
static bool decode_plane(Work *work, Bytes stored, bool is_first, size_t word_size, Rectangle tile, int rows) {
    int method = stored.data[0], count = tile.height * tile.width;
    if (method > RUNS || (is_first && method & FROM_PREVIOUS))
        return false;
    Bytes coded = {stored.data + 1, stored.size - 1};
    if (method == RUNS ? !decode_runs(coded, count, word_size, work->differences)
                       : !decode_rice(&work->rice, coded, divide_up(count, BLOCK_WORDS), word_size, work->differences))
        return false;
    if (method & ACROSS)
        add_up_with(work, true, method, rows, tile.width);
    else
        add_up_with(work, false, method, rows, tile.width);
    return true;
}

ALWAYS_INLINE void spread_with(const uint16_t *restrict words, int count, size_t word_size, size_t step,
                               uint8_t *restrict out) {
    UNROLLED for (int x = 0; x < count; x++) {
        if (word_size == 1)
            out[x * step] = words[x];
        else
            store_16(out + x * step, words[x]);
    }
}

// Put words `step` bytes apart. The usual pixels get loops of their own.
static void spread(const uint16_t *words, int count, size_t word_size, size_t step, uint8_t *out) {
    if (step == 1)
        spread_with(words, count, 1, 1, out);
    else if (step == 3)
        spread_with(words, count, 1, 3, out);
    else if (word_size == 1)
        spread_with(words, count, 1, step, out);
    else if (step == 2)
        spread_with(words, count, 2, 2, out);
    else
        spread_with(words, count, 2, step, out);
}

static Rectangle overlap(Rectangle a, Rectangle b) {
    int top = max(a.top, b.top), left = max(a.left, b.left);
    return (Rectangle){top, left, min(a.top + a.height, b.top + b.height) - top,
                       min(a.left + a.width, b.left + b.width) - left};
}

static bool decode_tile(Work *work, Bytes stored, Rectangle tile, Rectangle wanted, const Raster *raster) {
    Rectangle part = overlap(tile, wanted);
    size_t word_size = word_size_of(raster->type), step = size_of(raster->type), at = 0;
    uint8_t *corner = (uint8_t *)pixel_at(raster, part.top, part.left);
    for (int plane = 0; plane < plane_count_of(raster->type); plane++) {
        size_t size = stored.size - at >= 2 ? load_16(stored.data + at) : 0;
        if (!size || size > stored.size - at - 2)
            return false;
        int first_row = part.top - tile.top;
        if (!decode_plane(work, (Bytes){stored.data + at + 2, size}, plane == 0, word_size, tile,
                          first_row + part.height))
            return false;
        for (int y = 0; y < part.height; y++) {
            const uint16_t *words = (const uint16_t *)work->plane[first_row + y] + part.left - tile.left;
            spread(words, part.width, word_size, step, corner + y * raster->stride + plane * word_size);
        }
        at += 2 + size;
    }
    return at == stored.size;
}

// The bytes must be enough for all planes of all tiles, which bounds the memory that they can ask for.
static bool read_header(Bytes stored, uint32_t height, uint32_t width, size_t tiles, PixelType *type) {
    if (stored.size < TILES_HEADER_BYTES || memcmp(stored.data, TILES_MAGIC, 4))
        return false;
    int channels = load_16(stored.data + 12), dtype = load_16(stored.data + 14);
    if (load_32(stored.data + 4) != height || load_32(stored.data + 8) != width || channels < 1 ||
        channels > MOST_CHANNELS || dtype >= DTYPE_COUNT)
        return false;
    *type = (PixelType){dtype, channels};
    return stored.size >= TILES_HEADER_BYTES + tiles * (4 + SMALLEST_PLANE * plane_count_of(*type));
}

static bool find_tile(Bytes stored, size_t tiles, size_t number, Bytes *tile) {
    const uint8_t *ends = stored.data + TILES_HEADER_BYTES;
    size_t first = TILES_HEADER_BYTES + 4 * tiles;
    size_t start = number ? load_32(ends + 4 * (number - 1)) : first, end = load_32(ends + 4 * number);
    if (start < first || end < start || end > stored.size)
        return false;
    *tile = (Bytes){stored.data + start, end - start};
    return true;
}

static Work *work_of(TileDecoder *decoder) {
    if (!decoder->work.data && reserve(&decoder->work, sizeof(Work)))
        prepare_rice(&((Work *)memset(decoder->work.data, 0, sizeof(Work)))->rice);
    return decoder->work.data;
}

Status decode_tiles(TileDecoder *decoder, Bytes stored, int height, int width, Rectangle wanted, Raster *raster) {
    size_t columns = divide_up(width, TILE_SIDE), tiles = columns * divide_up(height, TILE_SIDE);
    PixelType type;
    if (!read_header(stored, height, width, tiles, &type))
        return DAMAGED;
    size_t stride = size_of(type) * wanted.width;
    Work *work = work_of(decoder);
    *raster = (Raster){reserve(&decoder->pixels, stride * wanted.height), stride, wanted.top, wanted.left, type};
    if (!work || !raster->pixels)
        return NO_MEMORY;
    for (int top = wanted.top / TILE_SIDE * TILE_SIDE; top < wanted.top + wanted.height; top += TILE_SIDE) {
        for (int left = wanted.left / TILE_SIDE * TILE_SIDE; left < wanted.left + wanted.width; left += TILE_SIDE) {
            Rectangle tile = {top, left, min(TILE_SIDE, height - top), min(TILE_SIDE, width - left)};
            Bytes bytes;
            if (!find_tile(stored, tiles, top / TILE_SIDE * columns + left / TILE_SIDE, &bytes) ||
                !decode_tile(work, bytes, tile, wanted, raster))
                return DAMAGED;
        }
    }
    return DONE;
}

void free_tile_decoder(TileDecoder *decoder) {
    free(decoder->work.data);
    free(decoder->pixels.data);
}
