#include "io/gather.h"

// Rows lie all over memory, so each is asked for well before its turn.
enum { ROWS_AHEAD = 16, CACHE_LINE = 64, MOST_BYTES_AHEAD = 256 };
enum { ROWS_IN_THE_CACHE = 64 };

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

ALWAYS_INLINE void copy_slots(const uint8_t *from, size_t count, size_t row_size, size_t size, uint8_t *out) {
    for (size_t row = 0; row < count; row++)
        memcpy(out + row * size, from + row * row_size, size);
}

// A few rows at a time, so that each comes from memory once.
void split_rows(const uint8_t *rows, size_t count, size_t row_size, const Slot *slots, size_t slot_count) {
    for (size_t first = 0; first < count; first += ROWS_IN_THE_CACHE) {
        size_t some = count - first < ROWS_IN_THE_CACHE ? count - first : ROWS_IN_THE_CACHE;
        for (const Slot *slot = slots; slot < slots + slot_count; slot++) {
            const uint8_t *from = rows + first * row_size + slot->offset;
            uint8_t *out = slot->out + first * slot->size;
            if (slot->size == 8)
                copy_slots(from, some, row_size, 8, out);
            else if (slot->size == 4)
                copy_slots(from, some, row_size, 4, out);
            else if (slot->size)
                copy_slots(from, some, row_size, slot->size, out);
        }
    }
}
