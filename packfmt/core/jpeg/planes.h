// A rectangle of a picture in Y, Cb and Cr, as JFIF defines them, and its rows in RGB. Those are exactly libjpeg's.
#pragma once

#include "kernels/kernels.h"

typedef struct {
    uint8_t *pixels; // the rectangle's first
    int height, width;
    BlockShape shape;
} Plane;

// Starts as zeros, and serves one picture after another.
typedef struct {
    Scratch memory;
    const Kernels *kernels;
    Plane components[3];
    int top, left; // where the luma plane starts in the picture
    bool is_grey, doubles_across, doubles_down;
    int chroma_height; // in the whole picture
    uint8_t *chroma_rows[2];
} Planes;

// Give memory and a stride to each component, once its height and width are set. So must `is_grey` be.
bool reserve_planes(Planes *planes);

// Call this once the planes are filled, if they double across.
void repeat_edge_chroma(const Planes *planes, int picture_width);

// Some columns of the picture's row `y`. `out` needs slack.
void read_rgb_row(const Planes *planes, int y, int left, int width, uint8_t *out);
