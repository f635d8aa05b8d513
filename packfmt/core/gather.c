#include "gather.h"

// Rows lie all over memory, so each is asked for well before its turn.
enum { ROWS_AHEAD = 16, CACHE_LINE = 64, MOST_BYTES_AHEAD = 256 };

// NULL if there is no such row.
ALWAYS_INLINE uint8_t *row_for(const Gathering *gathering, size_t number, size_t row_size) {
    uint64_t owner = gathering->owners[number], place = gathering->places[number];
    if (RARELY(owner >= gathering->table_count || place >= gathering->tables[owner].count))
        return NULL;
    return gathering->tables[owner].rows + place * row_size;
}

ALWAYS_INLINE bool copy_rows(Gathering gathering, size_t row_size, uint8_t *out) {
    for (size_t number = 0; number < gathering.count; number++) {
        size_t later = number + ROWS_AHEAD;
        const uint8_t *ahead = later < gathering.count ? row_for(&gathering, later, row_size) : NULL;
        for (size_t at = 0; ahead && at < row_size && at < MOST_BYTES_AHEAD; at += CACHE_LINE)
            __builtin_prefetch(ahead + at);
        const uint8_t *row = row_for(&gathering, number, row_size);
        if (!row)
            return false;
        memcpy(out + number * row_size, row, row_size);
    }
    return true;
}

static bool swap_rows(const Gathering *gathering, uint8_t *out) {
    for (size_t number = 0; number < gathering->count; number++) {
        uint8_t *row = row_for(gathering, number, gathering->row_size);
        if (!row)
            return false;
        for (size_t at = 0; at < gathering->row_size; at++, out++) {
            uint8_t held = *out;
            *out = row[at];
            row[at] = held;
        }
    }
    return true;
}

// Single numbers get loops of their own.
bool gather_rows(const Gathering *gathering, uint8_t *out) {
    if (gathering->swaps)
        return swap_rows(gathering, out);
    if (gathering->row_size == 8)
        return copy_rows(*gathering, 8, out);
    if (gathering->row_size == 4)
        return copy_rows(*gathering, 4, out);
    return copy_rows(*gathering, gathering->row_size, out);
}
