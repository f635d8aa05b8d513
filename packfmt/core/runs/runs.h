// Binary masks as COCO's compressed runs. fields/rle.py describes them.
#pragma once

#include "pixel_type.h"

// The whole mask, as bytes of 0 and 1 in `memory`. `occupied` gets the rectangle round its ones.
Status decode_runs(Bytes text, int height, int width, Scratch *memory, Raster *raster, Rectangle *occupied);
