// A Gaussian blur, for which the image is mirrored round its outermost pixels.
#pragma once

#include "ops/augment.h"

// The kernel's sides are odd.
Status blur(Canvas *canvas, double sigma, int kernel_width, int kernel_height);
