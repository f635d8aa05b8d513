// A Gaussian blur, for which the image is mirrored round its outermost pixels.
#pragma once

#include "ops/augment.h"

// The kernel's sides are odd.
Status blur(Canvas *canvas, double sigma, int kernel_width, int kernel_height);

// The same for floats that have the canvas's size and channels.
Status blur_floats(Canvas *canvas, float *values, double sigma, int kernel_width, int kernel_height);
