#include "jpeg/frame.h"

static bool holds(const FramePlane *plane, int height, int width) {
    return plane->stride >= width && plane->rows.size / plane->stride >= (size_t)height;
}

Status load_frame(Planes *planes, const FramePlane frame[3], int height, int width, Rectangle wanted) {
    // Upsampling needs the chroma of one more pixel on each side.
    int top = max(wanted.top - 1, 0) / 2 * 2, bottom = min(wanted.top + wanted.height + 1, height);
    int left = max(wanted.left - 1, 0) / 2 * 2, right = min(wanted.left + wanted.width + 1, width);
    planes->top = top;
    planes->left = left;
    planes->is_grey = false;
    planes->doubles_across = planes->doubles_down = true;
    planes->chroma_height = divide_up(height, 2);
    for (int number = 0; number < 3; number++) {
        int step = number ? 2 : 1;
        if (!holds(&frame[number], divide_up(height, step), divide_up(width, step)))
            return DAMAGED;
        planes->components[number].height = divide_up(bottom - top, step);
        planes->components[number].width = divide_up(right - left, step);
    }
    if (!reserve_planes(planes))
        return NO_MEMORY;
    for (int number = 0; number < 3; number++) {
        const Plane *plane = &planes->components[number];
        int step = number ? 2 : 1;
        const uint8_t *first = frame[number].rows.data + top / step * frame[number].stride + left / step;
        for (int y = 0; y < plane->height; y++)
            memcpy(plane->pixels + y * plane->shape.stride, first + y * frame[number].stride, plane->width);
    }
    repeat_edge_chroma(planes, width);
    return DONE;
}
