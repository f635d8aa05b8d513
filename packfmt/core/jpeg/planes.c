#include "jpeg/planes.h"

enum { MARGIN = 32 }; // before and after each row of a plane, for the neighbour of a sample at the image's edge

bool reserve_planes(Planes *planes) {
    int count = planes->is_grey ? 1 : 3;
    size_t row_size = planes->components[0].width + SLACK, size = 2 * row_size, starts[3];
    for (int number = 0; number < count; number++) {
        Plane *plane = &planes->components[number];
        plane->shape.stride = plane->width + MARGIN;
        starts[number] = size + MARGIN;
        size += plane->shape.stride * plane->height;
    }
    uint8_t *memory = reserve(&planes->memory, size + MARGIN + SLACK);
    if (!memory)
        return false;
    planes->chroma_rows[0] = memory;
    planes->chroma_rows[1] = memory + row_size;
    if (planes->is_grey)
        memset(memory, 128, 2 * row_size);
    for (int number = 0; number < count; number++)
        planes->components[number].pixels = memory + starts[number];
    return true;
}

// At the image's edge, upsampling repeats the last real sample, and does not use the padding of its block.
void repeat_edge_chroma(const Planes *planes, int image_width) {
    for (int number = 1; number < 3; number++) {
        const Plane *plane = &planes->components[number];
        int width = min(divide_up(image_width, 2) - planes->left / 2, plane->width);
        for (int y = 0; y < plane->height; y++) {
            uint8_t *row = plane->pixels + y * plane->shape.stride;
            row[-1] = row[0];
            row[width] = row[width - 1];
        }
    }
}

// libjpeg's "fancy" upsampling: a triangle filter, whose rounding alternates so that it has no bias.
static const uint8_t *chroma_row(const Planes *planes, const Plane *plane, int y, int left, int width,
                                 uint8_t *memory) {
    int nearer_row = y - planes->top, farther_row = nearer_row;
    bool is_lower = y % 2;
    if (planes->doubles_down) {
        nearer_row = y / 2 - planes->top / 2;
        farther_row = min(max(y / 2 + (is_lower ? 1 : -1), 0), planes->chroma_height - 1) - planes->top / 2;
    }
    const uint8_t *nearer = plane->pixels + nearer_row * plane->shape.stride;
    const uint8_t *farther = plane->pixels + farther_row * plane->shape.stride;
    if (planes->doubles_across) {
        int count = divide_up(width + left % 2, 2);
        int even_bias = planes->doubles_down ? 8 : 4, odd_bias = planes->doubles_down ? 7 : 8;
        planes->kernels->upsample(nearer + left / 2, farther + left / 2, count, even_bias, odd_bias, memory);
        return memory + left % 2;
    }
    if (!planes->doubles_down)
        return nearer + left;
    for (int x = 0; x < width; x++)
        memory[x] = (3 * nearer[left + x] + farther[left + x] + (is_lower ? 2 : 1)) >> 2;
    return memory;
}

void read_rgb_row(const Planes *planes, int y, int left, int width, uint8_t *out) {
    const Plane *components = planes->components;
    const uint8_t *blue = planes->chroma_rows[0], *red = planes->chroma_rows[1];
    left -= planes->left;
    if (!planes->is_grey) {
        blue = chroma_row(planes, &components[1], y, left, width, planes->chroma_rows[0]);
        red = chroma_row(planes, &components[2], y, left, width, planes->chroma_rows[1]);
    }
    const uint8_t *luma = components[0].pixels + (y - planes->top) * components[0].shape.stride;
    planes->kernels->to_rgb(luma + left, blue, red, width, out);
}
