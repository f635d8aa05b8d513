#include "render/job.h"

const uint8_t *read_row(const Job *job, int y, uint8_t *memory) {
    Rectangle view = job->placement.view;
    if (job->planes) {
        read_rgb_row(job->planes, view.top + y, view.left, view.width, memory);
        return memory;
    }
    const uint8_t *row = pixel_at(&job->raster, view.top + y, view.left);
    if (job->raster.type.channels == job->type.channels)
        return row;
    for (int x = 0; x < view.width; x++) // from grey to RGB
        store_32(memory + 3 * x, row[x] * 0x010101);
    return memory;
}

void read_row_into(const Job *job, int y, uint8_t *memory) {
    const uint8_t *row = read_row(job, y, memory);
    if (row != memory)
        memcpy(memory, row, size_of(job->type) * job->placement.view.width);
}

void write_at(const Job *job, int y, int x, const uint8_t *pixels, int count) {
    Rectangle place = job->placement.place;
    size_t first = (size_t)(place.top + y) * job->width + place.left + x;
    write_pixels(&job->format, job->type, pixels, count, job->out + first * pixel_size(&job->format));
}

// A pixel of up to four bytes is moved as a word, so each row has room for one.
static size_t strip_stride(const Job *job) { return size_of(job->type) * job->placement.columns.count + 4; }

// After its rows comes room for one of its columns.
size_t strip_size(const Job *job) { return STRIP_ROWS * (strip_stride(job) + size_of(job->type)) + 4; }

// The strip's rows become the columns from `left` on.
static void write_strip(const Job *job, int left, int count) {
    size_t each = size_of(job->type), stride = strip_stride(job);
    uint8_t *pixels = job->strip + STRIP_ROWS * stride;
    for (int y = 0; y < job->placement.place.height; y++) {
        const uint8_t *column = job->strip + each * y;
        if (each <= 4) {
            UNROLLED for (int x = 0; x < count; x++) memcpy(pixels + each * x, column + x * stride, 4);
        } else {
            for (int x = 0; x < count; x++)
                memcpy(pixels + each * x, column + x * stride, each);
        }
        write_at(job, y, left, pixels, count);
    }
}

void write_row(const Job *job, int y, const uint8_t *row) {
    int width = job->placement.columns.count, at = y % STRIP_ROWS;
    if (!job->strip) {
        write_at(job, y, 0, row, width);
        return;
    }
    memcpy(job->strip + at * strip_stride(job), row, size_of(job->type) * width);
    if (at == STRIP_ROWS - 1 || y == job->placement.rows.count - 1)
        write_strip(job, y - at, at + 1);
}

Status pad(const Job *job, Scratch *memory) {
    const Target *target = job->target;
    Rectangle place = job->occupied ? (Rectangle){0} : job->placement.place;
    if (place.height == job->height && place.width == job->width)
        return DONE;
    size_t each = pixel_size(&job->format), stride = each * job->width;
    size_t left = each * place.left, right = left + each * place.width;
    uint8_t *padding = reserve(memory, stride);
    if (!padding)
        return NO_MEMORY;
    if (job->format.content == COLOURS)
        write_pixels(&job->format, RGB_BYTES, target->fill, 1, padding);
    else
        memcpy(padding, target->fill, each);
    for (size_t done = each; done < stride; done *= 2)
        memcpy(padding + done, padding, done < stride - done ? done : stride - done);
    for (int y = 0; y < job->height; y++) {
        uint8_t *row = job->out + y * stride;
        if (y < place.top || y >= place.top + place.height) {
            memcpy(row, padding, stride);
        } else if (place.width < job->width) {
            memcpy(row, padding, left);
            memcpy(row + right, padding, stride - right);
        }
    }
    return DONE;
}
