// Shears, shifts and rotations, with the arithmetic of Pillow's `transform`.
#pragma once

#include "ops/augment.h"
#include "ops/filter.h"

// The matrix leads from the result to the image. `colour`, as 0xRRGGBB, goes where it leads outside.
void warp_to_spare(Canvas *canvas, const double matrix[6], Interpolation interpolation, uint32_t colour);
