// Augmentations. An image in RGB gets the results of torchvision's for a PIL image, and ops/values.h serves the others.
#pragma once

#include "kernels/kernels.h"
#include "pixel_type.h"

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
    Scratch memory, rows, floats;
    const Kernels *kernels;
    PixelType type;
    int height, width;
    size_t size;             // of the image, in bytes
    uint8_t *pixels, *spare; // each has slack; an op may exchange them
} Canvas;

// Makes room for an image, which the caller then puts in `pixels`.
bool prepare_canvas(Canvas *canvas, const Kernels *kernels, PixelType type, int height, int width);

Status augment(Canvas *canvas, const Op *ops, size_t count);

void free_canvas(Canvas *canvas);
