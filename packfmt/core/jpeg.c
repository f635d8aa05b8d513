#include "jpeg.h"

enum { MARGIN = 32 }; // before and after each row of a plane, for the neighbour of a sample at the picture's edge

// At a reduced scale, subsampled chroma is reduced less, and so needs no upsampling.
static void choose_block_shapes(JpegDecoder *decoder, const Jpeg *jpeg, int reduction) {
    const Component *luma = &jpeg->components[0], *chroma = &jpeg->components[jpeg->component_count - 1];
    for (int number = 0; number < jpeg->component_count; number++) {
        const Component *component = &jpeg->components[number];
        decoder->planes[number].shape = (BlockShape){
            .quantisation = component->quantisation,
            .height = min(8 / reduction * luma->blocks_down / component->blocks_down, 8),
            .width = min(8 / reduction * luma->blocks_across / component->blocks_across, 8),
        };
    }
    decoder->is_grey = jpeg->component_count == 1;
    decoder->doubles_across = reduction == 1 && chroma->blocks_across < luma->blocks_across;
    decoder->doubles_down = reduction == 1 && chroma->blocks_down < luma->blocks_down;
    decoder->chroma_height = divide_up(jpeg->height, 2);
}

// Upsampling needs the chroma of one more pixel on each side.
static Rectangle choose_mcus(JpegDecoder *decoder, const Jpeg *jpeg, int reduction) {
    Rectangle wanted = decoder->wanted;
    int mcu_height = 8 / reduction * jpeg->components[0].blocks_down;
    int mcu_width = 8 / reduction * jpeg->components[0].blocks_across;
    int more_rows = decoder->doubles_down ? 1 : 0, more_columns = decoder->doubles_across ? 1 : 0;
    int top = max(wanted.top - more_rows, 0) / mcu_height, left = max(wanted.left - more_columns, 0) / mcu_width;
    int bottom = min(divide_up(wanted.top + wanted.height + more_rows, mcu_height), jpeg->mcu_rows);
    int right = min(divide_up(wanted.left + wanted.width + more_columns, mcu_width), jpeg->mcu_columns);
    decoder->top = top * mcu_height;
    decoder->left = left * mcu_width;
    return (Rectangle){top, left, bottom - top, right - left};
}

static int plane_height(const JpegDecoder *decoder, const Jpeg *jpeg, Rectangle mcus, int number) {
    return mcus.height * jpeg->components[number].blocks_down * decoder->planes[number].shape.height;
}

static bool reserve_planes(JpegDecoder *decoder, const Jpeg *jpeg, Rectangle mcus) {
    size_t row_size = decoder->wanted.width + SLACK, size = 2 * row_size, starts[3];
    for (int number = 0; number < jpeg->component_count; number++) {
        BlockShape *shape = &decoder->planes[number].shape;
        shape->stride = mcus.width * jpeg->components[number].blocks_across * shape->width + MARGIN;
        starts[number] = size + MARGIN;
        size += shape->stride * plane_height(decoder, jpeg, mcus, number);
    }
    uint8_t *memory = reserve(&decoder->pixels, size + MARGIN + SLACK);
    if (!memory)
        return false;
    decoder->chroma_rows[0] = memory;
    decoder->chroma_rows[1] = memory + row_size;
    if (decoder->is_grey)
        memset(memory, 128, 2 * row_size);
    for (int number = 0; number < jpeg->component_count; number++)
        decoder->planes[number].pixels = memory + starts[number];
    return true;
}

// At the picture's edge, upsampling repeats the last real sample, and does not use the padding of its block.
static void repeat_edge_chroma(const JpegDecoder *decoder, const Jpeg *jpeg, Rectangle mcus) {
    for (int number = 1; number < 3; number++) {
        const Plane *plane = &decoder->planes[number];
        int width = min(divide_up(jpeg->width, 2) - decoder->left / 2, plane->shape.stride - MARGIN);
        for (int y = 0; y < plane_height(decoder, jpeg, mcus, number); y++) {
            uint8_t *row = plane->pixels + y * plane->shape.stride;
            row[-1] = row[0];
            row[width] = row[width - 1];
        }
    }
}

Status decode_jpeg(JpegDecoder *decoder, const Kernels *kernels, const Jpeg *jpeg, Bytes seek_table, int reduction,
                   Rectangle wanted) {
    if (!decoder->streams.data) {
        if (!reserve(&decoder->streams, sizeof(Streams)))
            return NO_MEMORY;
        prepare_streams(decoder->streams.data);
    }
    Streams *streams = decoder->streams.data;
    if (!prepare_huffman(jpeg, &streams->huffman))
        return UNSUPPORTED;
    decoder->kernels = kernels;
    decoder->wanted = wanted;
    choose_block_shapes(decoder, jpeg, reduction);
    Rectangle mcus = choose_mcus(decoder, jpeg, reduction);
    SeekTable table;
    if (!seek_table.size) {
        Status status = find_seek_points(jpeg, &streams->huffman, mcus, &decoder->points, &table);
        if (status != DONE)
            return status;
    } else if (!open_seek_table(jpeg, seek_table, &table)) {
        return DAMAGED;
    }
    if (!reserve_planes(decoder, jpeg, mcus))
        return NO_MEMORY;
    if (!decode_blocks(kernels, streams, jpeg, &table, mcus, decoder->planes))
        return DAMAGED;
    if (decoder->doubles_across)
        repeat_edge_chroma(decoder, jpeg, mcus);
    return DONE;
}

// libjpeg's "fancy" upsampling: a triangle filter, whose rounding alternates so that it has no bias.
static const uint8_t *chroma_row(const JpegDecoder *decoder, const Plane *plane, int y, int left, int width,
                                 uint8_t *memory) {
    int nearer_row = y - decoder->top, farther_row = nearer_row;
    bool is_lower = y % 2;
    if (decoder->doubles_down) {
        nearer_row = y / 2 - decoder->top / 2;
        farther_row = min(max(y / 2 + (is_lower ? 1 : -1), 0), decoder->chroma_height - 1) - decoder->top / 2;
    }
    const uint8_t *nearer = plane->pixels + nearer_row * plane->shape.stride;
    const uint8_t *farther = plane->pixels + farther_row * plane->shape.stride;
    if (decoder->doubles_across) {
        int count = divide_up(width + left % 2, 2);
        int even_bias = decoder->doubles_down ? 8 : 4, odd_bias = decoder->doubles_down ? 7 : 8;
        decoder->kernels->upsample(nearer + left / 2, farther + left / 2, count, even_bias, odd_bias, memory);
        return memory + left % 2;
    }
    if (!decoder->doubles_down)
        return nearer + left;
    for (int x = 0; x < width; x++)
        memory[x] = (3 * nearer[left + x] + farther[left + x] + (is_lower ? 2 : 1)) >> 2;
    return memory;
}

void read_jpeg_row(const JpegDecoder *decoder, int y, int left, int width, uint8_t *out) {
    const Plane *planes = decoder->planes;
    const uint8_t *blue = decoder->chroma_rows[0], *red = decoder->chroma_rows[1];
    left -= decoder->left;
    if (!decoder->is_grey) {
        blue = chroma_row(decoder, &planes[1], y, left, width, decoder->chroma_rows[0]);
        red = chroma_row(decoder, &planes[2], y, left, width, decoder->chroma_rows[1]);
    }
    const uint8_t *luma = planes[0].pixels + (y - decoder->top) * planes[0].shape.stride;
    decoder->kernels->to_rgb(luma + left, blue, red, width, out);
}

void free_jpeg_decoder(JpegDecoder *decoder) {
    free(decoder->streams.data);
    free(decoder->points.data);
    free(decoder->pixels.data);
}
