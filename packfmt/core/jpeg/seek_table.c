#include "jpeg/seek_table.h"

enum {
    HEADER_BYTES = 4,
    POINT_BYTES = 8,
    OFFSET_BITS = 31,
    PREDICTOR_BITS = 11,
    PREDICTOR_BIAS = 1 << (PREDICTOR_BITS - 1),
    LARGEST_FILE = (1 << (OFFSET_BITS - 3)) - 1,
    PERCENT_OF_THE_FILE = 3,
    BYTES_IN_THE_INDEX = 2 * 12, // a table's size and checksum, in its shard's footer and in the index
    MOST_POINTS_PER_ROW = 16,    // With more, starting at each would cost more than the nearer start saves.
    FOUND_POINTS_PER_ROW = 8,
};

// Goes through a scan without keeping any coefficient.
typedef struct {
    const Jpeg *jpeg;
    const Huffman *huffman;
    bool may_jump; // whether to pass over whole restart intervals unchecked
    int mcu;
    int16_t predictors[3];
    ScanReader reader;
} Walk;

static SeekTable shape_of(const Jpeg *jpeg, int interval) {
    int points_per_row = divide_up(jpeg->mcu_columns, interval);
    return (SeekTable){interval, points_per_row, points_per_row * jpeg->mcu_rows, NULL};
}

static size_t stored_size(const SeekTable *table) { return HEADER_BYTES + (size_t)table->count * POINT_BYTES; }

bool open_seek_table(const Jpeg *jpeg, Bytes stored, SeekTable *table) {
    uint32_t interval = stored.size < HEADER_BYTES ? 0 : load_32(stored.data);
    if (interval < 1 || interval > (uint32_t)jpeg->mcu_columns)
        return false;
    *table = shape_of(jpeg, interval);
    table->points = stored.data + HEADER_BYTES;
    return stored.size == stored_size(table);
}

SeekPoint seek_point(const SeekTable *table, int number) {
    uint64_t word = load_64(table->points + (size_t)number * POINT_BYTES);
    SeekPoint point = {.bit = word % (1u << OFFSET_BITS)};
    word >>= OFFSET_BITS;
    for (int component = 0; component < 3; component++, word >>= PREDICTOR_BITS)
        point.predictors[component] = (int)(word % (1u << PREDICTOR_BITS)) - PREDICTOR_BIAS;
    return point;
}

static bool store_point(Walk *walk, uint8_t *to) {
    uint64_t word = bit_in_file(&walk->reader);
    for (int component = 0; component < 3; component++) {
        uint64_t biased = walk->predictors[component] + PREDICTOR_BIAS;
        if (biased >> PREDICTOR_BITS) // no image of 8 bits has such a value
            return false;
        word |= biased << (OFFSET_BITS + component * PREDICTOR_BITS);
    }
    memcpy(to, &word, POINT_BYTES);
    return true;
}

ALWAYS_INLINE Symbol next_symbol(const Huffman *huffman, int table, uint64_t bits) {
    Symbol symbol = huffman->lookup[(size_t)table * LOOKUP_SIZE + (bits >> (64 - LOOKUP_BITS))];
    return RARELY(!symbol.length) ? long_symbol(huffman, table, bits) : symbol;
}

static bool skip_block(Walk *walk, int component) {
    const Huffman *huffman = walk->huffman;
    const uint8_t *window = walk->reader.window;
    int ac_table = walk->jpeg->components[component].ac_table;
    size_t bit = walk->reader.bit;
    uint64_t bits = peek(window, bit);
    Symbol symbol = next_symbol(huffman, walk->jpeg->components[component].dc_table, bits);
    if (!symbol.length)
        return false;
    walk->predictors[component] += value_of(symbol, bits);
    for (int k = 1; k < 64; k += symbol.run + 1) {
        // Reading from where the last symbol began leaves enough bits, and need not wait for that symbol's length.
        bits = peek(window, bit) << symbol.length;
        bit += symbol.length;
        symbol = next_symbol(huffman, ac_table, bits);
        if (!symbol.length)
            return false;
    }
    walk->reader.bit = bit + symbol.length;
    return true;
}

static bool skip_mcu(Walk *walk) {
    top_up(&walk->reader);
    for (int block = 0; block < walk->jpeg->block_count; block++) {
        if (!skip_block(walk, walk->jpeg->component_of_block[block]))
            return false;
    }
    return !has_overrun(&walk->reader);
}

static bool walk_to(Walk *walk, int mcu) {
    const Jpeg *jpeg = walk->jpeg;
    int total = jpeg->mcu_rows * jpeg->mcu_columns, interval = jpeg->restart_interval;
    while (walk->mcu < mcu) {
        int restart = interval ? (walk->mcu / interval + 1) * interval : total;
        if (walk->may_jump && restart <= mcu) {
            skip_to_marker(&walk->reader);
            walk->mcu = restart;
        }
        for (; walk->mcu < min(mcu, restart); walk->mcu++) {
            if (!skip_mcu(walk))
                return false;
        }
        if (walk->mcu == restart && restart < total) {
            if (!pass_marker(&walk->reader, restart_marker(restart, interval)))
                return false;
            memset(walk->predictors, 0, sizeof walk->predictors);
        }
    }
    return true;
}

static void start_walk(Walk *walk, const Jpeg *jpeg, const Huffman *huffman, bool may_jump) {
    walk->jpeg = jpeg;
    walk->huffman = huffman;
    walk->may_jump = may_jump;
    walk->mcu = 0;
    memset(walk->predictors, 0, sizeof walk->predictors);
    start_reading(&walk->reader, jpeg->file.data, 8 * jpeg->scan_start, jpeg->file.size);
}

// Write a stored table of this shape, but only its points from `first` to before `stop`.
static bool write_points(Walk *walk, const SeekTable *shape, int first, int stop, uint8_t *stored) {
    uint32_t interval = shape->interval;
    memcpy(stored, &interval, HEADER_BYTES);
    for (int number = first; number < stop; number++) {
        int row = number / shape->points_per_row, column = number % shape->points_per_row * shape->interval;
        if (!walk_to(walk, row * walk->jpeg->mcu_columns + column))
            return false;
        if (!store_point(walk, stored + HEADER_BYTES + (size_t)number * POINT_BYTES))
            return false;
    }
    return true;
}

Status make_seek_table(Bytes file, Scratch *memory, Bytes *stored) {
    Jpeg jpeg;
    Huffman huffman;
    if (file.size > LARGEST_FILE || !read_jpeg_header(file, &jpeg) || !prepare_huffman(&jpeg, &huffman))
        return UNSUPPORTED;
    int room = (int)(file.size * PERCENT_OF_THE_FILE / 100) - HEADER_BYTES - BYTES_IN_THE_INDEX;
    int points_per_row = min(room / POINT_BYTES / jpeg.mcu_rows, MOST_POINTS_PER_ROW);
    Walk walk;
    start_walk(&walk, &jpeg, &huffman, false);
    *stored = (Bytes){0};
    if (points_per_row > 0) {
        SeekTable shape = shape_of(&jpeg, divide_up(jpeg.mcu_columns, points_per_row));
        if (!reserve(memory, stored_size(&shape)))
            return NO_MEMORY;
        if (!write_points(&walk, &shape, 0, shape.count, memory->data))
            return DAMAGED;
        *stored = (Bytes){memory->data, stored_size(&shape)};
    }
    bool is_whole = walk_to(&walk, jpeg.mcu_rows * jpeg.mcu_columns) && pass_marker(&walk.reader, END_OF_IMAGE);
    return is_whole ? DONE : DAMAGED;
}

Status find_seek_points(const Jpeg *jpeg, const Huffman *huffman, Rectangle mcus, Scratch *memory, SeekTable *table) {
    if (jpeg->file.size > LARGEST_FILE)
        return UNSUPPORTED;
    // Where every row starts with a restart marker, those points are found without reading any symbol.
    bool rows_are_marked = jpeg->restart_interval && jpeg->mcu_columns % jpeg->restart_interval == 0;
    *table = shape_of(jpeg, rows_are_marked ? jpeg->mcu_columns : divide_up(jpeg->mcu_columns, FOUND_POINTS_PER_ROW));
    uint8_t *stored = reserve(memory, stored_size(table));
    if (!stored)
        return NO_MEMORY;
    table->points = stored + HEADER_BYTES;
    Walk walk;
    start_walk(&walk, jpeg, huffman, true);
    int stop = min((mcus.top + mcus.height) * table->points_per_row + 1, table->count);
    return write_points(&walk, table, mcus.top * table->points_per_row, stop, stored) ? DONE : DAMAGED;
}
