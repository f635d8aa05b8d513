#include "render/placement.h"

#include <math.h>

// A JPEG is decoded at a reduced scale only while the filter has this much left to shrink, and only for a result of
// which the edges are a small part. Otherwise it would stray more than a grey level from Pillow's.
enum { SHRINK_LEFT = 3, SMALLEST_REDUCED_RESULT = 48 };

static double clamp(double value, double low, double high) { return value < low ? low : value > high ? high : value; }

static Span span_of(double corner, double extent, int side, int result_side, const Target *target) {
    double start = clamp(corner, 0, side), stop = clamp(corner + extent, 0, side);
    double reach = target->interpolation == BICUBIC ? 2 : target->interpolation == BILINEAR ? 1 : 0;
    double margin = target->resized_first ? reach * clamp(extent / result_side, 1, side) : 0;
    Span span = {.start = start, .length = stop - start};
    span.low = clamp(floor(start - margin), 0, side - 1);
    span.high = clamp(ceil(start + span.length + margin), span.low + 1, side);
    span.offset = clamp(rint((start - corner) * result_side / extent), 0, result_side);
    span.count = clamp(rint((stop - corner) * result_side / extent), span.offset, result_side) - span.offset;
    return span;
}

// The same pixels, counted from the other end.
static Span mirrored(Span span, int side) {
    int low = side - span.high;
    span.high = side - span.low;
    span.low = low;
    span.start = fmax(side - span.start - span.length, low);
    span.is_reversed = !span.is_reversed;
    span.is_mirrored = true;
    return span;
}

static bool needs_no_resizing(const Span *span) {
    return span->length == span->count && span->start == (int)span->start;
}

Scaling scaling_of(const Span *span, int reduction, Interpolation interpolation) {
    double first = span->low / reduction, step = reduction;
    return (Scaling){
        .start = span->start / step - first,
        .length = span->length / step,
        .low = span->low / step - first,
        .high = span->high / step - first,
        .count = span->count,
        .interpolation = interpolation,
        .is_reversed = span->is_reversed,
        .is_mirrored = span->is_mirrored,
    };
}

static Span without_margin(Span span) {
    span.low = span.start;
    span.high = span.low + span.count;
    return span;
}

// A region lies in the upright image. The stored one is resized, since turning the result is less work.
Placement placement_of(const Image *image, const Patch *patch, int reduction) {
    const Target *target = patch->target;
    Span rows = span_of(patch->region[0], patch->region[2], image->height, target->height, target);
    Span columns = span_of(patch->region[1], patch->region[3], image->width, target->width, target);
    int left = patch->flip ? target->width - columns.offset - columns.count : columns.offset;
    Placement placement = {.reduction = reduction, .place = {rows.offset, left, rows.count, columns.count}};
    if (!rows.count || !columns.count)
        return placement;
    columns.is_reversed = patch->flip;
    int orientation = image->orientation;
    if (orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8)
        rows = mirrored(rows, image->height);
    if (orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7)
        columns = mirrored(columns, image->width);
    placement.is_resized = !needs_no_resizing(&rows) || !needs_no_resizing(&columns);
    if (!placement.is_resized) {
        rows = without_margin(rows);
        columns = without_margin(columns);
    }
    placement.rows = is_sideways(image) ? columns : rows;
    placement.columns = is_sideways(image) ? rows : columns;
    Rectangle *view = &placement.view;
    view->top = placement.rows.low / reduction;
    view->left = placement.columns.low / reduction;
    view->height = divide_up(placement.rows.high, reduction) - view->top;
    view->width = divide_up(placement.columns.high, reduction) - view->left;
    return placement;
}

int reduction_for(const Image *image, const Patch *patch) {
    Placement placement = placement_of(image, patch, 1);
    const Span *rows = &placement.rows, *columns = &placement.columns;
    if (patch->target->interpolation == NEAREST || min(rows->count, columns->count) < SMALLEST_REDUCED_RESULT)
        return 1;
    double spare = fmin(rows->length / rows->count, columns->length / columns->count) / SHRINK_LEFT;
    return spare >= 8 ? 8 : spare >= 4 ? 4 : spare >= 2 ? 2 : 1;
}
