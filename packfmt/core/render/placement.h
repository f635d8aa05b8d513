// Which pixels of a stored image a patch needs, and where they go. transforms/geometry.py has the same arithmetic.
#pragma once

#include "render/patch.h"

// One axis of a crop.
typedef struct {
    double start, length;          // the part of the region that lies in the image
    int low, high;                 // the pixels that resizing may use
    int offset, count;             // the pixels of the result that it fills
    bool is_reversed, is_mirrored; // as in Scaling
} Span;

typedef struct {
    Span rows, columns; // of the image as it is stored
    int reduction;
    Rectangle view;  // what is read of that, in its reduced pixels; empty if the result is all padding
    Rectangle place; // what it fills of the result; empty for an oblique patch
    bool is_resized, is_stored_sideways;
    bool is_transposed; // whether the stored rows become the result's columns
    double matrix[6];   // for an oblique patch: from the result to the view
    double limits[4];   // and the top, left, bottom and right of what it may show of that
} Placement;

Placement placement_of(const Image *image, const Patch *patch, int reduction);

// By how much a JPEG may be reduced while it is decoded: 1, 2, 4 or 8.
int reduction_for(const Image *image, const Patch *patch);

Scaling scaling_of(const Span *span, int reduction, Interpolation interpolation);

// By how much a filter is widened on one of the image's axes, from that axis' row of a matrix.
double stretch_of(const double row[2]);
