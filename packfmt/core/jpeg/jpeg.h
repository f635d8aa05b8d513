// A rectangle of a JPEG as planes. At full scale they are exactly libjpeg's, and so Pillow's.
#pragma once

#include "jpeg/jpeg_blocks.h"

// Starts as zeros, and serves one image after another.
typedef struct {
    Scratch streams, points;
} JpegDecoder;

// `wanted` lies in the image as it is once divided by `reduction`, which is 1, 2, 4 or 8. `seek_table` may be empty.
Status decode_jpeg(JpegDecoder *decoder, Planes *planes, const Jpeg *jpeg, Bytes seek_table, int reduction,
                   Rectangle wanted);

void free_jpeg_decoder(JpegDecoder *decoder);
