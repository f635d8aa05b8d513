// Undoing the filters of a PNG's rows.
#pragma once

#include "common.h"

// In place, for the first `size` bytes of `count` rows from `top` on, and for the rows above that they depend on.
// Each row starts with the number of its filter. A row of zeros must come before all rows, and slack after them.
// `step` is the size of a pixel, from 1 to 8 bytes. Fails at a filter that does not exist.
bool unfilter(uint8_t *rows, size_t stride, int top, int count, size_t size, size_t step);
