#include "jpeg/jpeg.h"

// At a reduced scale, subsampled chroma is reduced less, and so needs no upsampling.
static void choose_block_shapes(Planes *planes, const Jpeg *jpeg, int reduction) {
    const Component *luma = &jpeg->components[0], *chroma = &jpeg->components[jpeg->component_count - 1];
    for (int number = 0; number < jpeg->component_count; number++) {
        const Component *component = &jpeg->components[number];
        planes->components[number].shape = (BlockShape){
            .quantisation = component->quantisation,
            .height = min(8 / reduction * luma->blocks_down / component->blocks_down, 8),
            .width = min(8 / reduction * luma->blocks_across / component->blocks_across, 8),
        };
    }
    planes->is_grey = jpeg->component_count == 1;
    planes->doubles_across = reduction == 1 && chroma->blocks_across < luma->blocks_across;
    planes->doubles_down = reduction == 1 && chroma->blocks_down < luma->blocks_down;
    planes->chroma_height = divide_up(jpeg->height, 2);
}

// Upsampling needs the chroma of one more pixel on each side.
static Rectangle choose_mcus(Planes *planes, const Jpeg *jpeg, int reduction, Rectangle wanted) {
    int mcu_height = 8 / reduction * jpeg->components[0].blocks_down;
    int mcu_width = 8 / reduction * jpeg->components[0].blocks_across;
    int more_rows = planes->doubles_down ? 1 : 0, more_columns = planes->doubles_across ? 1 : 0;
    int top = max(wanted.top - more_rows, 0) / mcu_height, left = max(wanted.left - more_columns, 0) / mcu_width;
    int bottom = min(divide_up(wanted.top + wanted.height + more_rows, mcu_height), jpeg->mcu_rows);
    int right = min(divide_up(wanted.left + wanted.width + more_columns, mcu_width), jpeg->mcu_columns);
    planes->top = top * mcu_height;
    planes->left = left * mcu_width;
    return (Rectangle){top, left, bottom - top, right - left};
}

static void choose_plane_sizes(Planes *planes, const Jpeg *jpeg, Rectangle mcus) {
    for (int number = 0; number < jpeg->component_count; number++) {
        Plane *plane = &planes->components[number];
        plane->height = mcus.height * jpeg->components[number].blocks_down * plane->shape.height;
        plane->width = mcus.width * jpeg->components[number].blocks_across * plane->shape.width;
    }
}

Status decode_jpeg(JpegDecoder *decoder, Planes *planes, const Jpeg *jpeg, Bytes seek_table, int reduction,
                   Rectangle wanted) {
    if (!decoder->streams.data) {
        if (!reserve(&decoder->streams, sizeof(Streams)))
            return NO_MEMORY;
        prepare_streams(decoder->streams.data);
    }
    Streams *streams = decoder->streams.data;
    if (!prepare_huffman(jpeg, &streams->huffman))
        return UNSUPPORTED;
    choose_block_shapes(planes, jpeg, reduction);
    Rectangle mcus = choose_mcus(planes, jpeg, reduction, wanted);
    choose_plane_sizes(planes, jpeg, mcus);
    SeekTable table;
    if (!seek_table.size) {
        Status status = find_seek_points(jpeg, &streams->huffman, mcus, &decoder->points, &table);
        if (status != DONE)
            return status;
    } else if (!open_seek_table(jpeg, seek_table, &table)) {
        return DAMAGED;
    }
    if (!reserve_planes(planes))
        return NO_MEMORY;
    if (!decode_blocks(planes->kernels, streams, jpeg, &table, mcus, planes->components))
        return DAMAGED;
    if (planes->doubles_across)
        repeat_edge_chroma(planes, jpeg->width);
    return DONE;
}

void free_jpeg_decoder(JpegDecoder *decoder) {
    free(decoder->streams.data);
    free(decoder->points.data);
}
