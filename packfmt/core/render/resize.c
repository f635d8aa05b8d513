#include "render/resize.h"

#include "ops/floats.h"

static size_t view_row_size(const Job *job) { return size_of(job->type) * job->placement.view.width; }

// Only RGB may have its columns reversed.
static Status copy_view(const Job *job, Scratch *scratch) {
    const Placement *placement = &job->placement;
    size_t stride = view_row_size(job) + SLACK;
    uint8_t *memory = reserve(scratch, 2 * stride);
    if (!memory)
        return NO_MEMORY;
    for (int y = 0, last = placement->view.height - 1; y <= last; y++) {
        const uint8_t *row = read_row(job, placement->rows.is_reversed ? last - y : y, memory);
        if (placement->columns.is_reversed) {
            job->kernels->mirror(row, placement->view.width, memory + stride);
            row = memory + stride;
        }
        write_row(job, y, row);
    }
    return DONE;
}

ALWAYS_INLINE void pick_with(const uint8_t *row, size_t each, Filter across, uint8_t *out) {
    UNROLLED for (int x = 0; x < across.count; x++) memcpy(out + each * x, row + each * across.starts[x], each);
}

// The usual sizes of a pixel get loops of their own.
static void pick_pixels(const uint8_t *row, size_t each, const Filter *across, uint8_t *out) {
    if (each == 1)
        pick_with(row, 1, *across, out);
    else if (each == 2)
        pick_with(row, 2, *across, out);
    else if (each == 3)
        pick_with(row, 3, *across, out);
    else if (each == 4)
        pick_with(row, 4, *across, out);
    else
        pick_with(row, each, *across, out);
}

static Status pick_nearest(const Job *job, const Filter *across, const Filter *down, Scratch *scratch) {
    size_t each = size_of(job->type), stride = view_row_size(job) + SLACK;
    uint8_t *memory = reserve(scratch, stride + each * across->count);
    if (!memory)
        return NO_MEMORY;
    for (int y = 0; y < down->count; y++) {
        if (y == 0 || down->starts[y] != down->starts[y - 1])
            pick_pixels(read_row(job, down->starts[y], memory), each, across, memory + stride);
        write_row(job, y, memory + stride);
    }
    return DONE;
}

// The results that pick one of `count` pixels from `first` on. They follow each other, from `*offset` on.
static Filter picks_within(const Filter *filter, int first, int count, int *offset) {
    Filter part = {0};
    for (int at = filter->count - 1; at >= 0; at--) {
        if (filter->starts[at] >= first && filter->starts[at] < first + count)
            part = (Filter){.count = part.count + 1, .starts = filter->starts + (*offset = at)};
    }
    return part;
}

// An object covers little of its image, and the rest is already drawn.
static Status pick_occupied(Job job, const Filter *across, const Filter *down, Scratch *scratch) {
    Placement *placement = &job.placement;
    Rectangle occupied = *job.occupied, view = placement->view, place = placement->place;
    int top = 0, left = 0;
    Filter rows = picks_within(down, occupied.top - view.top, occupied.height, &top);
    Filter columns = picks_within(across, occupied.left - view.left, occupied.width, &left);
    placement->rows.count = rows.count;
    placement->columns.count = columns.count;
    placement->place = placement->is_transposed
                           ? (Rectangle){place.top + left, place.left + top, columns.count, rows.count}
                           : (Rectangle){place.top + top, place.left + left, rows.count, columns.count};
    return columns.count ? pick_nearest(&job, &columns, &rows, scratch) : DONE;
}

// The result's row `y`, from the `rows` at its start. Taps past the view have a weight of 0.
static void resize_row_down(const Job *job, const Filter *down, int y, const uint8_t *rows, size_t stride, size_t size,
                            uint8_t *out) {
    const int16_t *weights = down->weights + (size_t)y * down->taps;
    int taps = down->taps;
    while (taps > 2 && !weights[taps - 1] && !weights[taps - 2])
        taps -= 2;
    job->kernels->resize_down(rows, stride, weights, taps, size, out);
}

// For rows of RGB before and after they are resized across.
static size_t wide_stride(const Job *job, const Filter *across) {
    return view_row_size(job) + 3 * across->taps + SLACK;
}

static size_t narrow_stride(const Filter *across) {
    return (3 * (size_t)across->count + 16 + WIDEST_VECTOR - 1) / WIDEST_VECTOR * WIDEST_VECTOR;
}

static Status resize_across_first(const Job *job, const Filter *across, const Filter *down, Scratch *scratch) {
    int height = job->placement.view.height;
    size_t stride = wide_stride(job, across), narrowed_stride = narrow_stride(across);
    size_t narrowed_rows = (size_t)height + max(down->taps, ROWS_AT_ONCE);
    uint8_t *wide = reserve(scratch, ROWS_AT_ONCE * stride + (narrowed_rows + 1) * narrowed_stride);
    if (!wide)
        return NO_MEMORY;
    uint8_t *finished = wide + ROWS_AT_ONCE * stride, *narrowed = finished + narrowed_stride;
    for (int first = 0; first < height; first += ROWS_AT_ONCE) {
        for (int y = first; y < min(first + ROWS_AT_ONCE, height); y++)
            read_row_into(job, y, wide + (y - first) * stride);
        job->kernels->resize_across(wide, stride, across, narrowed + first * narrowed_stride, narrowed_stride);
    }
    for (int y = 0; y < down->count; y++) {
        const uint8_t *rows = narrowed + down->starts[y] * narrowed_stride;
        resize_row_down(job, down, y, rows, narrowed_stride, 3 * (size_t)across->count, finished);
        write_row(job, y, finished);
    }
    return DONE;
}

// It holds only the rows that one result needs. Each lies twice in a ring, so that they always follow each other.
static Status resize_down_first(const Job *job, const Filter *across, const Filter *down, Scratch *scratch) {
    size_t stride = wide_stride(job, across), finished_stride = narrow_stride(across), size = view_row_size(job);
    int height = job->placement.view.height, taps = down->taps;
    uint8_t *wide = reserve(scratch, (ROWS_AT_ONCE + 2 * (size_t)taps) * stride + ROWS_AT_ONCE * finished_stride);
    if (!wide)
        return NO_MEMORY;
    uint8_t *ring = wide + ROWS_AT_ONCE * stride, *finished = ring + 2 * taps * stride;
    int held = -taps; // the first row in the ring
    for (int first = 0; first < down->count; first += ROWS_AT_ONCE) {
        int count = min(ROWS_AT_ONCE, down->count - first);
        for (int y = first; y < first + count; y++) {
            int start = down->starts[y];
            for (int row = start; row < min(start + taps, height); row++) {
                if (row < held || row >= held + taps) {
                    read_row_into(job, row, ring + row % taps * stride);
                    memcpy(ring + (row % taps + taps) * stride, ring + row % taps * stride, size);
                }
            }
            held = start;
            resize_row_down(job, down, y, ring + start % taps * stride, stride, size, wide + (y - first) * stride);
        }
        job->kernels->resize_across(wide, stride, across, finished, finished_stride);
        for (int y = 0; y < count; y++)
            write_row(job, first + y, finished + y * finished_stride);
    }
    return DONE;
}

// Colours are bytes between the two passes, which cuts off what the sharper filters overshoot. So the order shows, and
// is Pillow's: down first where an image loses more than twice as many rows as columns.
static bool goes_down_first(const Job *job) {
    if (job->target->interpolation < BICUBIC)
        return false;
    const Span *rows = &job->placement.rows, *columns = &job->placement.columns;
    int rows_lost = rows->high - rows->low - rows->count, columns_lost = columns->high - columns->low - columns->count;
    if (job->placement.is_stored_sideways)
        return columns_lost <= max(2 * rows_lost, 0);
    return rows_lost > max(2 * columns_lost, 0);
}

// A value without weight is left out, so that a NaN spreads no further than it must.
ALWAYS_INLINE void sum_across(const float *restrict row, int channels, Filter across, float *restrict out) {
    for (int x = 0; x < across.count; x++, out += channels) {
        const float *pixel = row + (size_t)across.starts[x] * channels;
        const float *fractions = across.fractions + (size_t)x * across.taps;
        for (int channel = 0; channel < channels; channel++)
            out[channel] = 0;
        for (int tap = 0; tap < across.taps; tap++, pixel += channels) {
            for (int channel = 0; fractions[tap] && channel < channels; channel++)
                out[channel] += fractions[tap] * pixel[channel];
        }
    }
}

// Down first, since that pass runs along whole rows whatever the channels, and so is the cheaper one.
static Status resize_values(const Job *job, const Filter *across, const Filter *down, Scratch *scratch) {
    int channels = job->type.channels;
    size_t wide_count = (size_t)channels * job->placement.view.width, count = (size_t)channels * across->count;
    float *wide = reserve(scratch, (wide_count + 2 * count) * sizeof *wide);
    if (!wide)
        return NO_MEMORY;
    float *narrowed = wide + wide_count, *finished = narrowed + count;
    for (int y = 0; y < down->count; y++) {
        const float *fractions = down->fractions + (size_t)y * down->taps;
        memset(wide, 0, wide_count * sizeof *wide);
        for (int tap = 0; tap < down->taps; tap++) {
            if (fractions[tap])
                add_weighted(job->type.dtype, read_row(job, down->starts[y] + tap, NULL), fractions[tap], wide_count,
                             wide);
        }
        if (channels == 1)
            sum_across(wide, 1, *across, narrowed);
        else if (channels == 3)
            sum_across(wide, 3, *across, narrowed);
        else if (channels == 4)
            sum_across(wide, 4, *across, narrowed);
        else
            sum_across(wide, channels, *across, narrowed);
        store_floats(job->type.dtype, narrowed, count, finished);
        write_row(job, y, (const uint8_t *)finished);
    }
    return DONE;
}

Status resize(Resizer *resizer, const Job *job) {
    const Placement *placement = &job->placement;
    Content content = job->format.content;
    if (!placement->is_resized && !job->occupied && (content == COLOURS || !placement->columns.is_reversed))
        return copy_view(job, &resizer->rows);
    Interpolation interpolation = placement->is_resized && content != IDS ? job->target->interpolation : NEAREST;
    Scaling horizontal = scaling_of(&placement->columns, placement->reduction, interpolation);
    Scaling vertical = scaling_of(&placement->rows, placement->reduction, interpolation);
    horizontal.is_for_floats = vertical.is_for_floats = content == VALUES;
    const Filter *across = filter_for(&resizer->across, &horizontal), *down = filter_for(&resizer->down, &vertical);
    if (!across || !down)
        return NO_MEMORY;
    if (job->occupied)
        return pick_occupied(*job, across, down, &resizer->rows);
    if (interpolation == NEAREST)
        return pick_nearest(job, across, down, &resizer->rows);
    if (content == VALUES)
        return resize_values(job, across, down, &resizer->rows);
    if (goes_down_first(job))
        return resize_down_first(job, across, down, &resizer->rows);
    return resize_across_first(job, across, down, &resizer->rows);
}

void free_resizer(Resizer *resizer) {
    free(resizer->across.memory.data);
    free(resizer->down.memory.data);
    free(resizer->rows.data);
}
