// A rectangle of a JPEG as rows of RGB. At full scale they are exactly libjpeg's, and so Pillow's.
#pragma once

#include "jpeg_blocks.h"

// Starts as zeros, and serves one picture after another.
typedef struct {
    Scratch streams, points, pixels;
    const Kernels *kernels;
    Rectangle wanted;
    Plane planes[3];
    int top, left; // where the luma plane starts in the picture
    bool is_grey, doubles_across, doubles_down;
    int chroma_height;
    uint8_t *chroma_rows[2];
} JpegDecoder;

// `wanted` lies in the picture as it is once divided by `reduction`, which is 1, 2, 4 or 8. `seek_table` may be empty.
Status decode_jpeg(JpegDecoder *decoder, const Kernels *kernels, const Jpeg *jpeg, Bytes seek_table, int reduction,
                   Rectangle wanted);

// Some of the wanted columns of the picture's row `y`. `out` needs slack.
void read_jpeg_row(const JpegDecoder *decoder, int y, int left, int width, uint8_t *out);

void free_jpeg_decoder(JpegDecoder *decoder);
