// One scan of a progressive JPEG, as annex G of the standard defines it. Whatever libjpeg would warn of fails.
#include "jpeg/coefficients.h"

enum { HIGHEST_SHIFT = 13 };

typedef struct {
    Grid *grid;
    Codes codes;
    int16_t predictor;
} Member;

typedef struct {
    int count;
    Member members[MOST_COMPONENTS];
    int first, last; // of the coefficients
    int shift;       // the lowest of their bits that it gives
    bool refines;    // whether it gives only that bit
    int ended;       // how many more blocks have no new coefficient
    ScanReader reader;
} Scan;

// Up to 16 bits.
static int take(Scan *scan, int count) {
    uint64_t bits = peek(scan->reader.window, scan->reader.bit);
    scan->reader.bit += count;
    return bits >> 48 >> (16 - count);
}

// A value whose first bit is 0 is negative.
static int take_value(Scan *scan, int count) {
    int bits = take(scan, count);
    return count && bits < 1 << (count - 1) ? bits - (1 << count) + 1 : bits;
}

// Gives -1 for a code that does not exist.
static int take_symbol(Scan *scan, const Codes *codes) {
    uint32_t padded = peek(scan->reader.window, scan->reader.bit) >> 48;
    if (padded >= codes->limits[16])
        return -1;
    int length = 1;
    while (padded >= codes->limits[length])
        length++;
    return codes->meanings[take(scan, length) + codes->bases[length]];
}

static bool read_dc(Scan *scan, Member *member, int16_t *block) {
    if (scan->refines) {
        block[0] |= take(scan, 1) << scan->shift;
        return true;
    }
    int size = take_symbol(scan, &member->codes);
    if (size < 0 || size > LONGEST_DC_VALUE)
        return false;
    member->predictor += take_value(scan, size);
    block[0] = member->predictor * (1 << scan->shift);
    return true;
}

static bool read_first_ac(Scan *scan, const Codes *codes, int16_t *block) {
    for (int k = scan->first; !scan->ended && k <= scan->last; k++) {
        int symbol = take_symbol(scan, codes), run = symbol >> 4, size = symbol & 15;
        if (symbol < 0 || size > LONGEST_AC_VALUE)
            return false;
        if (!size && symbol != SIXTEEN_ZEROS) {
            scan->ended = (1 << run) + take(scan, run);
        } else if ((k += run) <= scan->last) {
            block[k] = take_value(scan, size) * (1 << scan->shift);
        } else {
            return false;
        }
    }
    scan->ended -= scan->ended > 0;
    return true;
}

// From `k` on, each coefficient that is not zero gets one more bit. Stops at the zero after `zeros` others.
static int refine_known(Scan *scan, int16_t *block, int k, int zeros) {
    for (; k <= scan->last && (block[k] || zeros--); k++) {
        if (block[k] && take(scan, 1))
            block[k] += block[k] > 0 ? 1 << scan->shift : -(1 << scan->shift);
    }
    return k;
}

static bool read_refined_ac(Scan *scan, const Codes *codes, int16_t *block) {
    int k = scan->first;
    while (!scan->ended && k <= scan->last) {
        int symbol = take_symbol(scan, codes), run = symbol >> 4, size = symbol & 15;
        if (symbol < 0 || size > 1)
            return false;
        if (!size && symbol != SIXTEEN_ZEROS) {
            scan->ended = (1 << run) + take(scan, run);
            break;
        }
        int value = take_value(scan, size) * (1 << scan->shift);
        if ((k = refine_known(scan, block, k, run)) > scan->last)
            return false;
        block[k++] = value;
    }
    if (scan->ended) {
        refine_known(scan, block, k, 64);
        scan->ended--;
    }
    return true;
}

static bool read_block(Scan *scan, Member *member, int16_t *block) {
    top_up(&scan->reader);
    bool is_valid = scan->first == 0 ? read_dc(scan, member, block)
                    : scan->refines  ? read_refined_ac(scan, &member->codes, block)
                                     : read_first_ac(scan, &member->codes, block);
    return is_valid && !has_overrun(&scan->reader);
}

// In a scan of one component, each block is an MCU.
static bool read_mcu(Scan *scan, const Grids *grids, int row, int column) {
    for (Member *member = scan->members; member < scan->members + scan->count; member++) {
        int across = scan->count > 1 ? member->grid->blocks_across : 1;
        int down = scan->count > 1 ? member->grid->blocks_down : 1;
        for (int at = 0; at < across * down; at++) {
            int16_t *block = block_at(grids, member->grid, row * down + at / across, column * across + at % across);
            if (!read_block(scan, member, block))
                return false;
        }
    }
    return true;
}

// Each bit of each coefficient must come once, from the highest down, and DC before AC.
static bool note_progress(const Scan *scan, Grid *grid) {
    for (int k = scan->first; k <= scan->last; k++) {
        if (grid->lowest_bit[k] != (scan->refines ? scan->shift + 1 : -1) || (k && grid->lowest_bit[0] < 0))
            return false;
        grid->lowest_bit[k] = scan->shift;
    }
    return true;
}

static bool read_header(Bytes header, const uint8_t *tables[HUFFMAN_TABLES], Grids *grids, Scan *scan) {
    scan->count = header.size ? header.data[0] : 0;
    if (scan->count < 1 || scan->count > grids->count || header.size != 4 + 2u * scan->count)
        return false;
    const uint8_t *selection = header.data + 1 + 2 * scan->count;
    scan->first = selection[0];
    scan->last = selection[1];
    scan->shift = selection[2] & 15;
    scan->refines = selection[2] >> 4;
    bool has_band =
        scan->first == 0 ? scan->last == 0 : scan->first <= scan->last && scan->last < 64 && scan->count == 1;
    if (!has_band || scan->shift > HIGHEST_SHIFT || (scan->refines && selection[2] >> 4 != scan->shift + 1))
        return false;
    Grid *grid = grids->grids, *end = grid + grids->count;
    for (int at = 0; at < scan->count; at++, grid++) {
        int id = header.data[1 + 2 * at], choice = header.data[2 + 2 * at];
        while (grid < end && grid->id != id)
            grid++;
        if (grid == end || !note_progress(scan, grid) || choice & 0xCC)
            return false;
        scan->members[at] = (Member){.grid = grid};
        const uint8_t *table = tables[scan->first ? FIRST_AC_TABLE + (choice & 3) : choice >> 4];
        bool needs_table = scan->first || !scan->refines;
        if (needs_table && (!table || !prepare_codes(table, &scan->members[at].codes)))
            return false;
    }
    return true;
}

bool read_progressive_scan(Bytes file, size_t *at, Bytes header, const uint8_t *tables[HUFFMAN_TABLES],
                           int restart_interval, Grids *grids) {
    Scan scan = {0};
    if (!read_header(header, tables, grids, &scan))
        return false;
    int rows = scan.count > 1 ? grids->mcu_rows : scan.members->grid->rows;
    int columns = scan.count > 1 ? grids->mcu_columns : scan.members->grid->columns;
    start_reading(&scan.reader, file.data, 8 * *at, file.size);
    for (int mcu = 0; mcu < rows * columns; mcu++) {
        if (mcu && restart_interval && mcu % restart_interval == 0) {
            if (scan.ended || !pass_marker(&scan.reader, restart_marker(mcu, restart_interval)))
                return false;
            for (int member = 0; member < scan.count; member++)
                scan.members[member].predictor = 0;
        }
        if (!read_mcu(&scan, grids, mcu / columns, mcu % columns))
            return false;
    }
    *at = scan.reader.next;
    return (scan.reader.bit + 7) / 8 == scan.reader.filled;
}
