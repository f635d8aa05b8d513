#include "render.h"

#include <math.h>

// A JPEG is decoded at a reduced scale only while the filter has this much left to shrink, and only for a result of
// which the edges are a small part. Otherwise it would stray more than a grey level from Pillow's.
enum { SHRINK_LEFT = 3, SMALLEST_REDUCED_RESULT = 48 };

// The rows of a sideways image become columns this many at a time, which the CPU's cache holds.
enum { STRIP_ROWS = 64 };

// One axis of a crop. The reference path has the same arithmetic in transforms/geometry.py.
typedef struct {
    double start, length;          // the part of the region that lies in the image
    int low, high;                 // the pixels that resizing may use
    int offset, count;             // the pixels of the result that it fills
    bool is_reversed, is_mirrored; // as in Scaling
} Span;

// The work on one patch.
typedef struct {
    const Kernels *kernels;
    const Image *image;
    const Planes *planes;
    const Patch *patch;
    Span rows, columns; // of the image as it is stored
    int reduction;
    Rectangle view;  // what is read of that, in its reduced pixels
    Rectangle place; // what it fills of the result
    uint8_t *strip;  // for a sideways image: STRIP_ROWS rows on their way to the result
    const PixelFormat *format;
    uint8_t *out;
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

static bool is_sideways(const Image *image) { return image->orientation >= 5; }

static int stored_height(const Image *image) { return is_sideways(image) ? image->width : image->height; }

static int stored_width(const Image *image) { return is_sideways(image) ? image->height : image->width; }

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

static int reduction_for(const Target *target, const Span *rows, const Span *columns) {
    if (target->interpolation == NEAREST || min(rows->count, columns->count) < SMALLEST_REDUCED_RESULT)
        return 1;
    double spare = fmin(rows->length / rows->count, columns->length / columns->count) / SHRINK_LEFT;
    return spare >= 8 ? 8 : spare >= 4 ? 4 : spare >= 2 ? 2 : 1;
}

static Scaling scaling_of(const Span *span, int reduction, Interpolation interpolation) {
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

// A region lies in the upright image. The stored one is resized, since turning the result is less work.
static void find_spans(Job *job) {
    const Image *image = job->image;
    const Patch *patch = job->patch;
    const Target *target = patch->target;
    Span rows = span_of(patch->region[0], patch->region[2], image->height, target->height, target);
    Span columns = span_of(patch->region[1], patch->region[3], image->width, target->width, target);
    int left = patch->flip ? target->width - columns.offset - columns.count : columns.offset;
    job->place = (Rectangle){rows.offset, left, rows.count, columns.count};
    columns.is_reversed = patch->flip;
    int orientation = image->orientation;
    if (orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8)
        rows = mirrored(rows, image->height);
    if (orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7)
        columns = mirrored(columns, image->width);
    job->rows = is_sideways(image) ? columns : rows;
    job->columns = is_sideways(image) ? rows : columns;
}

static Job job_for(const Renderer *renderer, const Image *image, const Patch *patch, int reduction) {
    Job job = {.kernels = renderer->kernels, .image = image, .patch = patch, .reduction = reduction};
    job.planes = &renderer->planes;
    find_spans(&job);
    if (!job.rows.count || !job.columns.count) // it is all padding, and its view is empty
        return job;
    if (needs_no_resizing(&job.rows) && needs_no_resizing(&job.columns)) {
        job.view = (Rectangle){job.rows.start, job.columns.start, job.rows.count, job.columns.count};
    } else {
        job.view.top = job.rows.low / reduction;
        job.view.left = job.columns.low / reduction;
        job.view.height = divide_up(job.rows.high, reduction) - job.view.top;
        job.view.width = divide_up(job.columns.high, reduction) - job.view.left;
    }
    return job;
}

static Status pad(Renderer *renderer, const Job *job) {
    const Target *target = job->patch->target;
    size_t each = pixel_size(job->format), stride = each * target->width;
    size_t left = each * job->place.left, right = left + each * job->place.width;
    uint8_t *padding = reserve(&renderer->rows, stride);
    if (!padding)
        return NO_MEMORY;
    write_pixels(job->format, target->fill, 1, padding);
    for (size_t done = each; done < stride; done *= 2)
        memcpy(padding + done, padding, done < stride - done ? done : stride - done);
    for (int y = 0; y < target->height; y++) {
        uint8_t *row = job->out + y * stride;
        if (y < job->place.top || y >= job->place.top + job->place.height) {
            memcpy(row, padding, stride);
        } else if (job->place.width < target->width) {
            memcpy(row, padding, left);
            memcpy(row + right, padding, stride - right);
        }
    }
    return DONE;
}

static void write_at(const Job *job, int y, int x, const uint8_t *pixels, int count) {
    size_t first = (size_t)(job->place.top + y) * job->patch->target->width + job->place.left + x;
    write_pixels(job->format, pixels, count, job->out + first * pixel_size(job->format));
}

// One more byte, since a pixel is moved as a word.
static size_t strip_stride(const Job *job) { return 3 * (size_t)job->columns.count + 1; }

// The strip's rows become the columns from `left` on.
static void write_strip(const Job *job, int left, int count) {
    uint8_t pixels[3 * STRIP_ROWS + 1];
    size_t stride = strip_stride(job);
    for (int y = 0; y < job->place.height; y++) {
        const uint8_t *column = job->strip + 3 * (size_t)y;
        UNROLLED for (int x = 0; x < count; x++) memcpy(pixels + 3 * x, column + x * stride, 4);
        write_at(job, y, left, pixels, count);
    }
}

// The rows must come in order.
static void write_row(const Job *job, int y, const uint8_t *row) {
    if (!job->strip) {
        write_at(job, y, 0, row, job->columns.count);
        return;
    }
    int at = y % STRIP_ROWS;
    memcpy(job->strip + at * strip_stride(job), row, 3 * (size_t)job->columns.count);
    if (at == STRIP_ROWS - 1 || y == job->rows.count - 1)
        write_strip(job, y - at, at + 1);
}

// Row `y` of the view, in RGB. It lies in `memory`, or else in the image itself, where it has no slack.
static const uint8_t *read_row(const Job *job, int y, uint8_t *memory) {
    const Image *image = job->image;
    if (image->form == JPEG_FILE || image->form == VIDEO_FRAME) {
        read_rgb_row(job->planes, job->view.top + y, job->view.left, job->view.width, memory);
        return memory;
    }
    size_t first = (size_t)(job->view.top + y) * stored_width(image) + job->view.left;
    const uint8_t *row = image->stored.data + image->form * first;
    if (image->form == RGB_ROWS)
        return row;
    for (int x = 0; x < job->view.width; x++)
        memset(memory + 3 * x, row[x], 3);
    return memory;
}

static Status copy_view(Renderer *renderer, const Job *job) {
    size_t stride = 3 * (size_t)job->view.width + SLACK;
    uint8_t *memory = reserve(&renderer->rows, 2 * stride);
    if (!memory)
        return NO_MEMORY;
    for (int y = 0; y < job->view.height; y++) {
        const uint8_t *row = read_row(job, job->rows.is_reversed ? job->view.height - 1 - y : y, memory);
        if (job->columns.is_reversed) {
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

static Status crop(Renderer *renderer, const Job *job) {
    const Target *target = job->patch->target;
    bool has_padding = job->place.height < target->height || job->place.width < target->width;
    Status status = has_padding ? pad(renderer, job) : DONE;
    if (status != DONE || !job->view.height)
        return status;
    if (needs_no_resizing(&job->rows) && needs_no_resizing(&job->columns))
        return copy_view(renderer, job);
    Scaling horizontal = scaling_of(&job->columns, job->reduction, target->interpolation);
    Scaling vertical = scaling_of(&job->rows, job->reduction, target->interpolation);
    const Filter *across = filter_for(&renderer->across, &horizontal), *down = filter_for(&renderer->down, &vertical);
    return across && down ? resize_view(renderer, job, across, down) : NO_MEMORY;
}

// A patch without ops goes straight to its place.
static Status render_patch(Renderer *renderer, Job job) {
    static const PixelFormat RGB = {.channels = 3, .item_size = 1};
    const Patch *patch = job.patch;
    Canvas *canvas = &renderer->canvas;
    if (patch->op_count && !prepare_canvas(canvas, job.kernels, patch->target->height, patch->target->width))
        return NO_MEMORY;
    if (is_sideways(job.image)) {
        job.strip = reserve(&renderer->strip, STRIP_ROWS * strip_stride(&job));
        if (!job.strip)
            return NO_MEMORY;
    }
    job.format = patch->op_count ? &RGB : &patch->target->format;
    job.out = patch->op_count ? canvas->pixels : patch->out;
    Status status = crop(renderer, &job);
    for (size_t at = 0; status == DONE && at < patch->op_count; at++)
        status = augment(canvas, &patch->ops[at]);
    if (status == DONE && patch->op_count)
        write_pixels(&patch->target->format, canvas->pixels, canvas->size / 3, patch->out);
    return status;
}

static Rectangle joined(Rectangle a, Rectangle b) {
    if (!a.height || !b.height)
        return a.height ? a : b;
    int top = min(a.top, b.top), left = min(a.left, b.left);
    return (Rectangle){top, left, max(a.top + a.height, b.top + b.height) - top,
                       max(a.left + a.width, b.left + b.width) - left};
}

static Rectangle round_all(const Renderer *renderer, const Image *image, const Patch *patches, size_t count,
                           int reduction) {
    Rectangle wanted = {0};
    for (size_t at = 0; at < count; at++)
        wanted = joined(wanted, job_for(renderer, image, &patches[at], reduction).view);
    return wanted;
}

static Status load_for(Renderer *renderer, const Image *image, const Patch *patches, size_t count) {
    Rectangle wanted = round_all(renderer, image, patches, count, 1);
    if (!wanted.height)
        return DONE;
    return load_frame(&renderer->planes, image->frame, stored_height(image), stored_width(image), wanted);
}

// At the scale that the finest of the patches needs.
static Status decode_for(Renderer *renderer, const Image *image, const Patch *patches, size_t count, int *reduction) {
    Jpeg jpeg;
    if (!read_jpeg_header(image->stored, &jpeg))
        return UNSUPPORTED;
    if (jpeg.height != stored_height(image) || jpeg.width != stored_width(image))
        return DAMAGED;
    *reduction = 8;
    for (size_t at = 0; at < count; at++) {
        Job job = job_for(renderer, image, &patches[at], 1);
        *reduction = min(*reduction, reduction_for(patches[at].target, &job.rows, &job.columns));
    }
    Rectangle wanted = round_all(renderer, image, patches, count, *reduction);
    if (!wanted.height)
        return DONE;
    return decode_jpeg(&renderer->decoder, &renderer->planes, &jpeg, image->seek_table, *reduction, wanted);
}

static bool is_sensible(const Image *image, const Patch *patches, size_t count) {
    for (const Patch *patch = patches; patch < patches + count; patch++) {
        for (int at = 0; at < 4; at++) {
            if (!(fabs(patch->region[at]) < 1e12)) // also NaN
                return false;
        }
        if (patch->region[2] <= 1e-6 || patch->region[3] <= 1e-6)
            return false;
    }
    if (image->orientation < 0 || image->orientation > 8)
        return false;
    return image->height >= 1 && image->width >= 1 && image->height <= MOST_PIXELS / image->width;
}

Status render_image(Renderer *renderer, const Image *image, const Patch *patches, size_t count) {
    if (!is_sensible(image, patches, count))
        return UNSUPPORTED;
    int reduction = 1;
    Status status = DONE;
    renderer->planes.kernels = renderer->kernels;
    if (image->form == JPEG_FILE)
        status = decode_for(renderer, image, patches, count, &reduction);
    else if (image->form == VIDEO_FRAME)
        status = load_for(renderer, image, patches, count);
    else if (image->stored.size != (size_t)(image->form * image->height * image->width))
        status = DAMAGED;
    for (size_t at = 0; status == DONE && at < count; at++)
        status = render_patch(renderer, job_for(renderer, image, &patches[at], reduction));
    return status;
}

void free_renderer(Renderer *renderer) {
    free_jpeg_decoder(&renderer->decoder);
    free_canvas(&renderer->canvas);
    free(renderer->across.memory.data);
    free(renderer->down.memory.data);
    free(renderer->planes.memory.data);
    free(renderer->rows.data);
    free(renderer->strip.data);
}
