// Augmentations of an image in RGB, with the results of torchvision's for a PIL image.
#pragma once

#include "kernels/kernels.h"

// transforms/ops.py describes these.
typedef enum {
    NOTHING,
    BRIGHTNESS,
    CONTRAST,
    SATURATION,
    HUE,
    GREY,
    SOLARIZE,
    POSTERIZE,
    AUTOCONTRAST,
    EQUALIZE,
    SHARPNESS,
    BLUR,
    AFFINE,
    OP_COUNT
} OpCode;

// None of this is trusted.
typedef struct {
    double code, values[6], interpolation, colour;
} Op;

// Starts as zeros, and serves one image after another.
typedef struct {
    Scratch memory, rows;
    const Kernels *kernels;
    int height, width;
    size_t size;             // of the image, in bytes
    uint8_t *pixels, *spare; // each has slack; an op may exchange them
} Canvas;

// Makes room for an image, which the caller then puts in `pixels`.
bool prepare_canvas(Canvas *canvas, const Kernels *kernels, int height, int width);

Status augment(Canvas *canvas, const Op *op);

void free_canvas(Canvas *canvas);
