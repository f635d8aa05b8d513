// A case is an image, a seek table and a crop together, in bytes that a fuzzer may change at will.
#pragma once

#include "common.h"

// Aborts if the core breaks a promise. Gives a checksum of the result, or 0 if there is none.
uint64_t run_case(Bytes input);
