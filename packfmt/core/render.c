#include "render.h"

#include <math.h>

// A JPEG is decoded at a reduced scale only while the filter has this much left to shrink, and only for a result of
// which the edges are a small part. Otherwise it would stray more than a grey level from Pillow's.
enum { SHRINK_LEFT = 3, SMALLEST_REDUCED_RESULT = 48 };

// One axis of a crop. The plain path has the same arithmetic in transforms/crops.py.
typedef struct {
    double start, length; // the part of the region that lies in the picture
    int low, high;        // the pixels that resizing may use
    int offset, count;    // the pixels of the result that it fills
} Span;

typedef struct {
    const Kernels *kernels;
    const Target *target;
    const Picture *picture;
    const JpegDecoder *decoder; // NULL for raw pixels
    Rectangle view;             // what is read of the picture, in its reduced pixels
    uint8_t *out;               // the first pixel that is not padding
    int out_width;
} Job;

static double clamp(double value, double low, double high) { return value < low ? low : value > high ? high : value; }

static Span span_of(double corner, double extent, int side, int result_side, const Target *target) {
    double start = clamp(corner, 0, side), stop = clamp(corner + extent, 0, side);
    double reach = target->interpolation == BICUBIC ? 2 : 1;
    double margin = target->resized_first ? reach * clamp(extent / result_side, 1, side) : 0;
    Span span = {.start = start, .length = stop - start};
    span.low = clamp(floor(start - margin), 0, side - 1);
    span.high = clamp(ceil(start + span.length + margin), span.low + 1, side);
    span.offset = clamp(rint((start - corner) * result_side / extent), 0, result_side);
    span.count = clamp(rint((stop - corner) * result_side / extent), span.offset, result_side) - span.offset;
    return span;
}

static bool needs_no_resizing(const Span *span) {
    return span->length == span->count && span->start == (int)span->start;
}

static int reduction_for(const Target *target, const Span *rows, const Span *columns) {
    if (target->interpolation == NEAREST || min(rows->count, columns->count) < SMALLEST_REDUCED_RESULT)
        return 1;
    double spare = fmin(rows->length / rows->count, columns->length / columns->count) / SHRINK_LEFT;
    return spare >= 8 ? 8 : spare >= 4 ? 4 : spare >= 2 ? 2 : 1;
}

static Scaling scaling_of(const Span *span, int reduction, Interpolation interpolation, bool is_reversed) {
    double first = span->low / reduction, step = reduction;
    return (Scaling){
        .start = span->start / step - first,
        .length = span->length / step,
        .low = span->low / step - first,
        .high = span->high / step - first,
        .count = span->count,
        .interpolation = interpolation,
        .is_reversed = is_reversed,
    };
}

ALWAYS_INLINE void look_up(const uint8_t *levels, size_t item_size, const uint8_t *row, int count, uint8_t *out) {
    for (int x = 0; x < count; x++, row += 3, out += 3 * item_size) {
        UNROLLED for (int channel = 0; channel < 3; channel++)
            memcpy(out + channel * item_size, levels + (256 * channel + row[channel]) * item_size, item_size);
    }
}

// A table of levels serves any floating type, and gives exactly what the caller's own arithmetic gave.
static void write_pixels(const Target *target, const uint8_t *row, int count, uint8_t *out) {
    if (!target->levels)
        memcpy(out, row, 3 * (size_t)count);
    else if (target->item_size == 2)
        look_up(target->levels, 2, row, count, out);
    else if (target->item_size == 4)
        look_up(target->levels, 4, row, count, out);
    else
        look_up(target->levels, 8, row, count, out);
}

static void paint_black(const Target *target, uint8_t *out) {
    static const uint8_t BLACK[3] = {0};
    size_t size = result_size(target);
    write_pixels(target, BLACK, 1, out);
    for (size_t done = 3 * target->item_size; done < size; done *= 2)
        memcpy(out + done, out, done < size - done ? done : size - done);
}

static void write_row(const Job *job, int y, const uint8_t *row) {
    const Target *target = job->target;
    write_pixels(target, row, job->out_width, job->out + 3 * target->item_size * y * target->width);
}

// Row `y` of the view. It lies in `memory`, or else in the picture itself, where it has no slack.
static const uint8_t *read_row(const Job *job, int y, uint8_t *memory) {
    if (!job->decoder)
        return job->picture->stored.data + 3 * ((job->view.top + y) * job->picture->width + job->view.left);
    read_jpeg_row(job->decoder, job->view.top + y, memory);
    return memory;
}

static Status copy_view(Renderer *renderer, const Job *job) {
    size_t stride = 3 * (size_t)job->view.width + SLACK;
    uint8_t *memory = reserve(&renderer->rows, 2 * stride);
    if (!memory)
        return NO_MEMORY;
    for (int y = 0; y < job->view.height; y++) {
        const uint8_t *row = read_row(job, y, memory);
        if (job->picture->flip) {
            job->kernels->mirror(row, job->view.width, memory + stride);
            row = memory + stride;
        }
        write_row(job, y, row);
    }
    return DONE;
}

// Across and then down, with bytes in between, as Pillow does it. Taps past the view have a weight of 0.
static Status resize_view(Renderer *renderer, const Job *job, const Filter *across, const Filter *down) {
    int height = job->view.height;
    size_t size = 3 * (size_t)job->view.width, stride = size + 3 * (size_t)across->taps + SLACK;
    size_t narrowed_size = 3 * (size_t)across->count, narrowed_stride = (narrowed_size + 16 + 31) / 32 * 32;
    size_t narrowed_rows = (size_t)height + max(down->taps, ROWS_AT_ONCE);
    uint8_t *wide = reserve(&renderer->rows, ROWS_AT_ONCE * stride + (narrowed_rows + 1) * narrowed_stride);
    if (!wide)
        return NO_MEMORY;
    uint8_t *finished = wide + ROWS_AT_ONCE * stride, *narrowed = finished + narrowed_stride;
    for (int first = 0; first < height; first += ROWS_AT_ONCE) {
        for (int y = first; y < min(first + ROWS_AT_ONCE, height); y++) {
            uint8_t *memory = wide + (y - first) * stride;
            const uint8_t *row = read_row(job, y, memory);
            if (row != memory)
                memcpy(memory, row, size);
        }
        job->kernels->resize_across(wide, stride, across, narrowed + first * narrowed_stride, narrowed_stride);
    }
    for (int y = 0; y < down->count; y++) {
        const int16_t *weights = down->weights + (size_t)y * down->taps;
        int taps = down->taps;
        while (taps > 2 && !weights[taps - 1] && !weights[taps - 2])
            taps -= 2;
        const uint8_t *rows = narrowed + down->starts[y] * narrowed_stride;
        job->kernels->resize_down(rows, narrowed_stride, weights, taps, narrowed_size, finished);
        write_row(job, y, finished);
    }
    return DONE;
}

static bool is_sensible(const Picture *picture) {
    for (int at = 0; at < 4; at++) {
        if (!(fabs(picture->region[at]) < 1e12)) // also NaN
            return false;
    }
    return picture->region[2] > 1e-6 && picture->region[3] > 1e-6 && picture->height >= 1 && picture->width >= 1 &&
           picture->height <= MOST_PIXELS / picture->width;
}

Status render_picture(Renderer *renderer, const Target *target, const Picture *picture, uint8_t *out) {
    Jpeg jpeg;
    if (!is_sensible(picture) || !(target->is_raw || read_jpeg_header(picture->stored, &jpeg)))
        return UNSUPPORTED;
    bool has_its_size = target->is_raw ? picture->stored.size == (size_t)(3 * picture->height * picture->width)
                                       : jpeg.height == picture->height && jpeg.width == picture->width;
    if (!has_its_size)
        return DAMAGED;

    const double *region = picture->region;
    Span rows = span_of(region[0], region[2], picture->height, target->height, target);
    Span columns = span_of(region[1], region[3], picture->width, target->width, target);
    if (rows.count < target->height || columns.count < target->width)
        paint_black(target, out);
    if (!rows.count || !columns.count)
        return DONE;
    size_t left = picture->flip ? target->width - columns.offset - columns.count : columns.offset;
    out += 3 * target->item_size * ((size_t)rows.offset * target->width + left);
    Job job = {renderer->kernels, target, picture, NULL, {0}, out, columns.count};

    bool is_copy = needs_no_resizing(&rows) && needs_no_resizing(&columns);
    int reduction = target->is_raw ? 1 : reduction_for(target, &rows, &columns);
    if (is_copy) {
        job.view = (Rectangle){rows.start, columns.start, rows.count, columns.count};
    } else {
        job.view.top = rows.low / reduction;
        job.view.left = columns.low / reduction;
        job.view.height = divide_up(rows.high, reduction) - job.view.top;
        job.view.width = divide_up(columns.high, reduction) - job.view.left;
    }
    if (!target->is_raw) {
        job.decoder = &renderer->decoder;
        Status status = decode_jpeg(&renderer->decoder, job.kernels, &jpeg, picture->seek_table, reduction, job.view);
        if (status != DONE)
            return status;
    }
    if (is_copy)
        return copy_view(renderer, &job);
    Scaling horizontal = scaling_of(&columns, reduction, target->interpolation, picture->flip);
    Scaling vertical = scaling_of(&rows, reduction, target->interpolation, false);
    const Filter *across = filter_for(&renderer->across, &horizontal), *down = filter_for(&renderer->down, &vertical);
    return across && down ? resize_view(renderer, &job, across, down) : NO_MEMORY;
}

void free_renderer(Renderer *renderer) {
    free_jpeg_decoder(&renderer->decoder);
    free(renderer->across.memory.data);
    free(renderer->down.memory.data);
    free(renderer->rows.data);
}
