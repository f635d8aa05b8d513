// Picking rows from several tables, in any order, and splitting rows into columns.
#pragma once

#include "common.h"

typedef struct {
    uint8_t *rows;
    size_t count;
} Table;

// Row `n` of the result is row `places[n]` of table `owners[n]`. Neither is trusted.
typedef struct {
    const Table *tables;
    size_t table_count;
    const int64_t *owners, *places;
    size_t count, row_size;
    bool swaps; // whether a table gets in exchange what the result held
} Gathering;

// Fails at the first row that does not exist.
bool gather_rows(const Gathering *gathering, uint8_t *out);

// A column's slot in each row, and the memory that is to hold those end to end.
typedef struct {
    size_t offset, size;
    uint8_t *out;
} Slot;

void split_rows(const uint8_t *rows, size_t count, size_t row_size, const Slot *slots, size_t slot_count);
