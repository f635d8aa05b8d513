// The format's checksum: XXH3-64 with a seed. The xxhash package gives the same, but holds the GIL.
#pragma once

#include "kernels/kernels.h"

uint64_t checksum(const Kernels *kernels, Bytes bytes, uint64_t seed);
