// Rendering many images, each into one or more outputs. codecs/render/plan.py describes the arrays.
#pragma once

#include "render/render.h"
#include "video/h264.h"

// Its arrays have a row for each image.
typedef struct {
    Target target;
    const int64_t *sizes;
    const double *regions;
    const uint8_t *turns;
    const double *clips, *matrices; // each may be NULL; a matrix of zeros is none
    const Op *ops;
    size_t op_count;
    const int64_t *places; // among the `place_count` results in `out`; not trusted
    size_t place_count;
    uint8_t *out;
} Output;

typedef struct {
    size_t count;
    const Image *images;
    const int64_t *originals; // where this is an earlier row, the two are the same image; not trusted
    size_t output_count;
    const Output *outputs;
    Inflater inflater;
    Stream stream;        // for video frames that are yet to be decoded
    const int64_t *picks; // and each row's packet in it; or NULL
    const int64_t *order; // and the rows in the order of those
} Batch;

// Each image is decoded once, however many rows and outputs show it. Sets `is_done` for the rows that it rendered.
void render_batch(const Kernels *kernels, const Batch *batch, bool *is_done);
