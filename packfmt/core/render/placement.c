#include "render/placement.h"

#include <math.h>

// A JPEG is decoded at a reduced scale only while the filter has this much left to shrink, and only for a result of
// which the edges are a small part. Otherwise it would stray more than a grey level from Pillow's.
enum { SHRINK_LEFT = 3, SMALLEST_REDUCED_RESULT = 48 };

static double clamp(double value, double low, double high) { return value < low ? low : value > high ? high : value; }

// The part of the image that a patch may show, on the axis 0 or 1.
static void find_limits(const Patch *patch, int axis, int side, double *first, double *last) {
    *first = patch->clip ? clamp(patch->clip[axis], 0, side) : 0;
    *last = patch->clip ? clamp(patch->clip[axis] + patch->clip[2 + axis], *first, side) : side;
}

static Span span_of(const Patch *patch, int axis, int side, int result_side) {
    const Target *target = patch->target;
    double corner = patch->region[axis], extent = patch->region[2 + axis], first, last;
    find_limits(patch, axis, side, &first, &last);
    double start = clamp(corner, first, last), stop = clamp(corner + extent, first, last);
    double margin = target->resized_first ? target->interpolation * clamp(extent / result_side, 1, side) : 0;
    Span span = {.start = start, .length = stop - start};
    span.low = clamp(floor(start - margin), 0, side - 1);
    span.high = clamp(ceil(start + span.length + margin), span.low + 1, side);
    span.offset = clamp(rint((start - corner) * result_side / extent), 0, result_side);
    span.count = clamp(rint((stop - corner) * result_side / extent), span.offset, result_side) - span.offset;
    return span;
}

static void reverse(Span *span, int result_side) {
    span->offset = result_side - span->offset - span->count;
    span->is_reversed = true;
}

static bool mirrors_rows(const Image *image) {
    return image->orientation == 3 || image->orientation == 4 || image->orientation == 7 || image->orientation == 8;
}

static bool mirrors_columns(const Image *image) {
    return image->orientation == 2 || image->orientation == 3 || image->orientation == 6 || image->orientation == 7;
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

// One axis of the upright image under an oblique patch.
typedef struct {
    double map[3];      // from a point of the result
    double first, last; // what may be shown
    int low, high;      // the pixels that the filter may use
} Oblique;

// All in the stored image's direction, and in its reduced pixels.
static Oblique oblique_of(const Patch *patch, int axis, int side, bool is_mirrored, int reduction) {
    Oblique oblique;
    find_limits(patch, axis, side, &oblique.first, &oblique.last);
    double sign = is_mirrored ? -1 : 1, origin = is_mirrored ? side : 0, *map = oblique.map;
    for (int at = 0; at < 3; at++)
        map[at] = (sign * patch->matrix[3 * (1 - axis) + at] + (at == 2 ? origin : 0)) / reduction;
    double one = (origin + sign * oblique.first) / reduction, other = (origin + sign * oblique.last) / reduction;
    oblique.first = fmin(one, other);
    oblique.last = fmax(one, other);
    double across = map[0] * patch->width, down = map[1] * patch->height;
    double start = fmax(map[2] + fmin(across, 0) + fmin(down, 0), oblique.first);
    double stop = fmin(map[2] + fmax(across, 0) + fmax(down, 0), oblique.last);
    double margin = patch->target->interpolation * stretch_of(map);
    oblique.low = start < stop ? clamp(floor(start - margin), 0, side) : 0;
    oblique.high = start < stop ? clamp(ceil(stop + margin), 0, divide_up(side, reduction)) : 0;
    return oblique;
}

static Placement oblique_placement(const Image *image, const Patch *patch, int reduction) {
    Oblique upright[2] = {oblique_of(patch, 0, image->height, mirrors_rows(image), reduction),
                          oblique_of(patch, 1, image->width, mirrors_columns(image), reduction)};
    Oblique rows = upright[is_sideways(image)], columns = upright[!is_sideways(image)];
    if (rows.low >= rows.high || columns.low >= columns.high)
        return (Placement){0};
    return (Placement){
        .reduction = reduction,
        .view = {rows.low, columns.low, rows.high - rows.low, columns.high - columns.low},
        .matrix = {columns.map[0], columns.map[1], columns.map[2] - columns.low, rows.map[0], rows.map[1],
                   rows.map[2] - rows.low},
        .limits = {rows.first - rows.low, columns.first - columns.low, rows.last - rows.low,
                   columns.last - columns.low},
    };
}

// A region lies in the upright image. The stored one is resized, since turning the result is less work.
Placement placement_of(const Image *image, const Patch *patch, int reduction) {
    if (patch->matrix)
        return oblique_placement(image, patch, reduction);
    Turn turn = patch->turn;
    Span rows = span_of(patch, 0, image->height, turn.transposes ? patch->width : patch->height);
    Span columns = span_of(patch, 1, image->width, turn.transposes ? patch->height : patch->width);
    Span *down = turn.transposes ? &columns : &rows, *across = turn.transposes ? &rows : &columns;
    if (turn.reverses_rows)
        reverse(down, patch->height);
    if (turn.reverses_columns)
        reverse(across, patch->width);
    Placement placement = {.reduction = reduction, .place = {down->offset, across->offset, down->count, across->count}};
    if (!rows.count || !columns.count)
        return placement;
    placement.is_stored_sideways = is_sideways(image);
    placement.is_transposed = is_sideways(image) != turn.transposes;
    if (mirrors_rows(image))
        rows = mirrored(rows, image->height);
    if (mirrors_columns(image))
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
    int shortest = patch->matrix ? min(patch->height, patch->width) : min(rows->count, columns->count);
    if (patch->target->interpolation == NEAREST || shortest < SMALLEST_REDUCED_RESULT)
        return 1;
    double shrink = patch->matrix ? fmin(stretch_of(patch->matrix), stretch_of(patch->matrix + 3))
                                  : fmin(rows->length / rows->count, columns->length / columns->count);
    double spare = shrink / SHRINK_LEFT;
    return spare >= 8 ? 8 : spare >= 4 ? 4 : spare >= 2 ? 2 : 1;
}

double stretch_of(const double row[2]) {
    double shrink = sqrt(row[0] * row[0] + row[1] * row[1]);
    return shrink < 1.25 ? 1 : shrink; // up to there the plain filter hardly aliases, and is far quicker
}
