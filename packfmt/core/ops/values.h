// The augmentations that need no agreed white, for images of any type. They work in floats, and round once.
#pragma once

#include "ops/augment.h"

// Any other op is not supported.
Status augment_values(Canvas *canvas, const Op *ops, size_t count);
