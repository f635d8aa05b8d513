// A patch whose axes are not the image's: rotated or sheared. Each of its pixels is resampled once.
#pragma once

#include "render/job.h"

// Writes only the pixels of a result of this size whose centres lie within the placement's limits.
Status draw_oblique(const Job *job, int height, int width, Scratch *memory);
