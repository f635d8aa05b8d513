// A decoded video frame: 4:2:0, in the colours and with the chroma positions of a JPEG.
#pragma once

#include "jpeg/planes.h"

// Neither member is trusted.
typedef struct {
    Bytes rows;
    int64_t stride;
} FramePlane;

// Copy what `wanted` needs of a frame of this size, since the kernels need margins that a decoder does not promise.
Status load_frame(Planes *planes, const FramePlane frame[3], int height, int width, Rectangle wanted);
