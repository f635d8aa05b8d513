// Reading the short decimal numbers that fill most tables.
#pragma once

#include "common.h"

// Texts have the same `shape` if they differ only in their digits, and both or neither start with a zero.
typedef struct {
    double value;
    uint16_t shape;
} Decimal;

// For text such as "-12.5", with at most 15 digits. Any other gives zeros.
Decimal short_decimal(Bytes text);
