// A rectangle of an image in Y, Cb and Cr, as JFIF defines them, and its rows in RGB. Those are exactly libjpeg's.
#pragma once

#include "kernels/kernels.h"

typedef struct {
    uint8_t *pixels; // the rectangle's first
    int height, width;
    BlockShape shape;
} Plane;

// Starts as zeros, and serves one image after another.
typedef struct {
    Scratch memory;
    const Kernels *kernels;
    Plane components[3];
    int top, left; // where the luma plane starts in the image
    bool is_grey, doubles_across, doubles_down;
    int chroma_height; // in the whole image
    uint8_t *chroma_rows[2];
} Planes;

// Give memory and a stride to each component, once its height and width are set. So must `is_grey` be.
bool reserve_planes(Planes *planes);

// Call this once the planes are filled, if they double across.
void repeat_edge_chroma(const Planes *planes, int image_width);

// Some columns of the image's row `y`. `out` needs slack.
void read_rgb_row(const Planes *planes, int y, int left, int width, uint8_t *out);
