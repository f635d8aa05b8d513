// A progressive JPEG as a baseline one with the same coefficients, and so with the same pixels.
#pragma once

#include "common.h"

// The result lies in `memory`. It has all the file's metadata, and what followed its end.
Status make_baseline(Bytes file, Scratch *memory, Bytes *baseline);
