// Writing coefficients as one baseline scan. A first pass counts the symbols, and a second one writes them.
#include "jpeg/coefficients.h"

enum {
    LONGEST_CODE = 16,
    RESERVED = 256, // a symbol that never occurs, so that no other gets the code that is all ones
    MOST_HEADER_BYTES = 2048,
};

typedef struct {
    uint32_t frequencies[RESERVED + 1];
    uint16_t codes[256];
    uint8_t lengths[256];
} CodeTable;

typedef struct {
    CodeTable tables[2][2]; // DC and AC, for the first component and for all others
    uint8_t *out;           // NULL in the first pass
    uint64_t bits;
    int bit_count;
    size_t symbol_count;
} Writer;

static void put_bits(Writer *writer, uint32_t bits, int count) {
    writer->bits = writer->bits << count | bits;
    for (writer->bit_count += count; writer->bit_count >= 8; writer->bit_count -= 8) {
        if ((*writer->out++ = writer->bits >> (writer->bit_count - 8)) == 0xFF)
            *writer->out++ = 0;
    }
}

// The symbol says how many zeros come before the value, and how many bits that has. Fails if those are too many.
static bool put_value(Writer *writer, CodeTable *table, int zeros, int value, int most_bits) {
    int size = value ? 32 - __builtin_clz(abs(value)) : 0, symbol = zeros << 4 | size;
    if (size > most_bits)
        return false;
    if (writer->out) {
        uint32_t bits = (value < 0 ? value - 1 : value) & ((1 << size) - 1);
        put_bits(writer, (uint32_t)table->codes[symbol] << size | bits, table->lengths[symbol] + size);
    } else {
        table->frequencies[symbol]++;
        writer->symbol_count++;
    }
    return true;
}

static bool put_block(Writer *writer, CodeTable tables[2], const int16_t *block, int predictor) {
    bool fits = put_value(writer, &tables[0], 0, block[0] - predictor, LONGEST_DC_VALUE);
    int zeros = 0;
    for (int k = 1; k < 64; k++) {
        if (!block[k]) {
            zeros++;
            continue;
        }
        for (; zeros > 15; zeros -= 16)
            put_value(writer, &tables[1], 15, 0, 0);
        fits &= put_value(writer, &tables[1], zeros, block[k], LONGEST_AC_VALUE);
        zeros = 0;
    }
    if (zeros)
        put_value(writer, &tables[1], 0, 0, 0);
    return fits;
}

static bool put_blocks(Writer *writer, const Grids *grids) {
    int predictors[MOST_COMPONENTS] = {0};
    for (int mcu = 0; mcu < grids->mcu_rows * grids->mcu_columns; mcu++) {
        for (int number = 0; number < grids->count; number++) {
            const Grid *grid = &grids->grids[number];
            int across = grid->blocks_across, down = grid->blocks_down;
            int top = mcu / grids->mcu_columns * down, left = mcu % grids->mcu_columns * across;
            for (int at = 0; at < across * down; at++) {
                const int16_t *block = block_at(grids, grid, top + at / across, left + at % across);
                if (!put_block(writer, writer->tables[number > 0], block, predictors[number]))
                    return false;
                predictors[number] = block[0];
            }
        }
    }
    return true;
}

// The last of the rarest groups, but not `other`. Gives -1 if there is none.
static int rarest(const uint64_t weights[RESERVED + 1], int other) {
    int found = -1;
    for (int group = 0; group <= RESERVED; group++) {
        if (weights[group] && group != other && (found < 0 || weights[group] <= weights[found]))
            found = group;
    }
    return found;
}

// Huffman's method, with each frequency divided by `divisor`. Gives the longest length.
static int find_lengths(const CodeTable *table, uint32_t divisor, int lengths[RESERVED + 1]) {
    uint64_t weights[RESERVED + 1];
    int group_of[RESERVED + 1], longest = 0;
    for (int symbol = 0; symbol <= RESERVED; symbol++) {
        weights[symbol] = table->frequencies[symbol] ? 2 + table->frequencies[symbol] / divisor : symbol == RESERVED;
        group_of[symbol] = symbol;
        lengths[symbol] = 0;
    }
    for (int first, second; (second = rarest(weights, first = rarest(weights, -1))) >= 0;) {
        weights[first] += weights[second];
        weights[second] = 0;
        for (int symbol = 0; symbol <= RESERVED; symbol++) {
            if (group_of[symbol] == first || group_of[symbol] == second) {
                group_of[symbol] = first;
                longest = max(longest, ++lengths[symbol]);
            }
        }
    }
    return longest;
}

// Choose the codes, and write their segment. Frequencies that are nearer to each other give shorter longest codes.
static uint8_t *put_table(CodeTable *table, int name, uint8_t *out) {
    int lengths[RESERVED + 1];
    for (uint32_t divisor = 1; find_lengths(table, divisor, lengths) > LONGEST_CODE;)
        divisor *= 2;
    uint8_t *counts = memset(out + 5, 0, LONGEST_CODE), *end = counts + LONGEST_CODE;
    for (int length = 1, code = 0; length <= LONGEST_CODE; length++, code <<= 1) {
        for (int symbol = 0; symbol < RESERVED; symbol++) {
            if (lengths[symbol] == length) {
                table->codes[symbol] = code++;
                table->lengths[symbol] = length;
                counts[length - 1]++;
                *end++ = symbol;
            }
        }
    }
    size_t size = end - out - 2;
    memcpy(out, (uint8_t[]){0xFF, HUFFMAN_SEGMENT, size >> 8, size, name}, 5);
    return end;
}

static uint8_t *put_scan_header(const Grids *grids, uint8_t *out) {
    memcpy(out, (uint8_t[]){0xFF, START_OF_SCAN, 0, 6 + 2 * grids->count, grids->count}, 5);
    out += 5;
    for (int number = 0; number < grids->count; number++) {
        *out++ = grids->grids[number].id;
        *out++ = number ? 0x11 : 0;
    }
    return (uint8_t *)memcpy(out, (uint8_t[]){0, 63, 0}, 3) + 3;
}

Status write_baseline_scan(const Grids *grids, Scratch *memory, Bytes *written) {
    Writer writer = {0};
    if (!put_blocks(&writer, grids))
        return UNSUPPORTED;
    // A zero may follow every byte.
    uint8_t *start = reserve(memory, MOST_HEADER_BYTES + 2 * (writer.symbol_count * LONGEST_SYMBOL / 8 + 1)),
            *out = start;
    if (!start)
        return NO_MEMORY;
    for (int number = 0; number < min(grids->count, 2); number++) {
        for (int is_ac = 0; is_ac < 2; is_ac++)
            out = put_table(&writer.tables[number][is_ac], is_ac << 4 | number, out);
    }
    writer.out = put_scan_header(grids, out);
    put_blocks(&writer, grids);
    put_bits(&writer, 0x7F, 7); // ones fill the last byte
    *written = (Bytes){start, writer.out - start};
    return DONE;
}
