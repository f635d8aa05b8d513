#include "jpeg/jpeg_blocks.h"

// What a stream is working on: the MCUs of one row from a seek point to the next, or to the rectangle's edge.
typedef struct {
    int row, column, stop;
    int chunk_mcus;
    int16_t predictors[3];
    bool ends_at_a_point;
    SeekPoint following;
} Segment;

typedef struct {
    const Kernels *kernels;
    Streams *streams;
    const Jpeg *jpeg;
    const SeekTable *table;
    Rectangle mcus;
    const Plane *planes;
    int next_row, next_point; // of the first segment that no stream has taken
    Segment segments[STREAMS];
} Decoding;

void prepare_streams(Streams *streams) {
    for (int block = 0; block < CHUNK_BLOCKS; block++) {
        for (int k = 0; k < 64; k++)
            streams->slot_at[64 * block + k] = 64 * block + ZIGZAG[k];
    }
    streams->lookup_at[CHUNK_END] = EMPTY_TABLE * LOOKUP_SIZE;
}

static void choose_tables(Streams *streams, const Jpeg *jpeg) {
    for (int block = 0; block < CHUNK_BLOCKS; block++) {
        const Component *component = &jpeg->components[jpeg->component_of_block[block % jpeg->block_count]];
        for (int k = 0; k < 64; k++)
            streams->lookup_at[64 * block + k] = component->ac_table * LOOKUP_SIZE;
        streams->lookup_at[64 * block] = component->dc_table * LOOKUP_SIZE;
    }
}

static int mcu_number(const Jpeg *jpeg, const Segment *segment) {
    return segment->row * jpeg->mcu_columns + segment->column;
}

// A chunk ends at the latest where its restart interval does.
static void start_chunk(Decoding *decoding, int stream) {
    const Jpeg *jpeg = decoding->jpeg;
    Segment *segment = &decoding->segments[stream];
    Streams *streams = decoding->streams;
    int count = min(segment->stop - segment->column, CHUNK_BLOCKS / jpeg->block_count);
    if (jpeg->restart_interval)
        count = min(count, jpeg->restart_interval - mcu_number(jpeg, segment) % jpeg->restart_interval);
    segment->chunk_mcus = count;
    size_t size = 64 * count * jpeg->block_count;
    streams->places[stream] = CHUNK_END - size;
    memset(streams->coefficients[stream] + CHUNK_END - size, 0, size * sizeof(int16_t));
    top_up(&streams->readers[stream]);
}

// Leaves the stream idle if no segment is left.
static bool start_segment(Decoding *decoding, int stream) {
    const Jpeg *jpeg = decoding->jpeg;
    const SeekTable *table = decoding->table;
    Rectangle mcus = decoding->mcus;
    decoding->streams->is_busy[stream] = decoding->next_row < mcus.top + mcus.height;
    if (!decoding->streams->is_busy[stream]) {
        decoding->streams->places[stream] = CHUNK_END;
        decoding->streams->readers[stream].bit = 0;
        return true;
    }
    Segment *segment = &decoding->segments[stream];
    int number = decoding->next_row * table->points_per_row + decoding->next_point;
    int whole_stop = min((decoding->next_point + 1) * table->interval, jpeg->mcu_columns);
    SeekPoint point = seek_point(table, number);
    size_t end = jpeg->file.size;
    segment->row = decoding->next_row;
    segment->column = decoding->next_point * table->interval;
    segment->stop = min(whole_stop, mcus.left + mcus.width);
    segment->ends_at_a_point = false;
    memcpy(segment->predictors, point.predictors, sizeof point.predictors);
    if (number + 1 < table->count) {
        segment->ends_at_a_point = segment->stop == whole_stop;
        segment->following = seek_point(table, number + 1);
        end = segment->following.bit / 8 + 2; // that byte is shared, and may be a stuffed 0xFF
    }
    if (point.bit / 8 < jpeg->scan_start || point.bit / 8 >= end || end > jpeg->file.size)
        return false;
    decoding->next_point++;
    if (segment->stop == mcus.left + mcus.width) {
        decoding->next_row++;
        decoding->next_point = mcus.left / table->interval;
    }
    start_reading(&decoding->streams->readers[stream], jpeg->file.data, point.bit, end);
    start_chunk(decoding, stream);
    return true;
}

// Add up the DC differences of a decoded chunk, and transform those of its blocks that lie in the rectangle.
static void draw_chunk(Decoding *decoding, int stream) {
    const Jpeg *jpeg = decoding->jpeg;
    Segment *segment = &decoding->segments[stream];
    int mcu_size = 64 * jpeg->block_count, count = segment->chunk_mcus;
    int16_t *first_block = decoding->streams->coefficients[stream] + CHUNK_END - count * mcu_size;
    int row = segment->row - decoding->mcus.top, column = segment->column - decoding->mcus.left;
    for (int number = 0; number < jpeg->component_count; number++) {
        const Plane *plane = &decoding->planes[number];
        int across = jpeg->components[number].blocks_across, down = jpeg->components[number].blocks_down;
        int16_t predictor = segment->predictors[number];
        Block blocks[CHUNK_BLOCKS];
        int wanted = 0;
        for (int mcu = 0; mcu < count; mcu++) {
            for (int at = 0; at < across * down; at++) {
                int16_t *coefficients = first_block + mcu * mcu_size + 64 * at;
                predictor = coefficients[0] += predictor;
                if (column + mcu < 0)
                    continue;
                size_t y = row * down + (across == 2 ? at / 2 : at);
                size_t x = (column + mcu) * across + (across == 2 ? at % 2 : 0);
                uint8_t *pixels =
                    plane->pixels + y * plane->shape.height * plane->shape.stride + x * plane->shape.width;
                blocks[wanted++] = (Block){coefficients, pixels};
            }
        }
        segment->predictors[number] = predictor;
        decoding->kernels->inverse_dct(blocks, wanted, &plane->shape);
        first_block += 64 * across * down;
    }
}

// For a stream that has stopped: finish its chunk, and give it the next.
static bool go_on(Decoding *decoding, int stream) {
    const Jpeg *jpeg = decoding->jpeg;
    Segment *segment = &decoding->segments[stream];
    ScanReader *reader = &decoding->streams->readers[stream];
    if (decoding->streams->places[stream] != CHUNK_END || has_overrun(reader))
        return false;
    draw_chunk(decoding, stream);
    segment->column += segment->chunk_mcus;
    if (segment->column == segment->stop && !segment->ends_at_a_point)
        return start_segment(decoding, stream);
    if (jpeg->restart_interval && mcu_number(jpeg, segment) % jpeg->restart_interval == 0) {
        if (!pass_marker(reader, restart_marker(mcu_number(jpeg, segment), jpeg->restart_interval)))
            return false;
        memset(segment->predictors, 0, sizeof segment->predictors);
    }
    if (segment->column < segment->stop) {
        start_chunk(decoding, stream);
        return true;
    }
    bool meets_the_table = bit_in_file(reader) == segment->following.bit &&
                           !memcmp(segment->predictors, segment->following.predictors, sizeof segment->predictors);
    return meets_the_table && start_segment(decoding, stream);
}

static bool is_any_busy(const Streams *streams) {
    for (int stream = 0; stream < STREAMS; stream++) {
        if (streams->is_busy[stream])
            return true;
    }
    return false;
}

bool decode_blocks(const Kernels *kernels, Streams *streams, const Jpeg *jpeg, const SeekTable *table, Rectangle mcus,
                   const Plane *planes) {
    Decoding decoding = {kernels, streams, jpeg, table, mcus, planes, mcus.top, mcus.left / table->interval, {{0}}};
    choose_tables(streams, jpeg);
    for (int stream = 0; stream < STREAMS; stream++) {
        if (!start_segment(&decoding, stream))
            return false;
    }
    while (is_any_busy(streams)) {
        if (!go_on(&decoding, kernels->decode_streams(streams)))
            return false;
    }
    return true;
}
