#include "jpeg/progressive.h"

#include "jpeg/coefficients.h"

enum { LARGEST_SAMPLING = 4, LARGEST_MCU = 10 };

typedef struct {
    Bytes file;
    size_t at;
    const uint8_t *huffman[HUFFMAN_TABLES], *quantisation[4];
    int restart_interval;
    bool has_scans;
    Grids grids;
    uint8_t *kept; // the segments that the new file gets, in no more bytes than the old one has
    size_t kept_size, frame_at;
    Scratch kept_memory, blocks, scan;
} Rewriting;

static bool read_components(Bytes segment, int height, int width, Grids *grids) {
    int most_across = 1, most_down = 1, in_an_mcu = 0;
    for (int number = 0; number < grids->count; number++) {
        const uint8_t *entry = segment.data + 6 + 3 * number;
        int across = entry[1] >> 4, down = entry[1] & 15;
        if (min(across, down) < 1 || max(across, down) > LARGEST_SAMPLING)
            return false;
        for (int earlier = 0; earlier < number; earlier++) {
            if (grids->grids[earlier].id == entry[0])
                return false;
        }
        if (grids->count == 1) // a lone component has one block in an MCU, whatever its sampling
            across = down = 1;
        grids->grids[number] = (Grid){.id = entry[0], .blocks_across = across, .blocks_down = down};
        most_across = max(most_across, across);
        most_down = max(most_down, down);
        in_an_mcu += across * down;
    }
    grids->mcu_rows = divide_up(height, 8 * most_down);
    grids->mcu_columns = divide_up(width, 8 * most_across);
    for (Grid *grid = grids->grids; grid < grids->grids + grids->count; grid++) {
        grid->rows = divide_up(height * grid->blocks_down, 8 * most_down);
        grid->columns = divide_up(width * grid->blocks_across, 8 * most_across);
        memset(grid->lowest_bit, -1, sizeof grid->lowest_bit);
    }
    return in_an_mcu <= LARGEST_MCU;
}

static size_t block_count_of(const Grids *grids, const Grid *grid) {
    return (size_t)grids->mcu_rows * grids->mcu_columns * grid->blocks_across * grid->blocks_down;
}

static bool read_frame(Rewriting *rewriting, Bytes segment) {
    Grids *grids = &rewriting->grids;
    if (grids->count || segment.size < 6 || segment.data[0] != 8)
        return false;
    int height = big_endian(segment.data + 1), width = big_endian(segment.data + 3), count = segment.data[5];
    if (min(height, width) < 1 || max(height, width) > LONGEST_SIDE || (int64_t)height * width > MOST_PIXELS)
        return false;
    if (count < 1 || count > MOST_COMPONENTS || segment.size != 6 + 3u * count)
        return false;
    grids->count = count;
    if (!read_components(segment, height, width, grids))
        return false;
    size_t total = 0;
    for (int number = 0; number < count; number++)
        total += block_count_of(grids, &grids->grids[number]);
    // Each block takes a bit at least, so a small file cannot ask for much memory.
    if (total / 8 > rewriting->file.size || !reserve(&rewriting->blocks, total * sizeof(Coefficients)))
        return false;
    Coefficients *blocks = memset(rewriting->blocks.data, 0, total * sizeof(Coefficients));
    for (Grid *grid = grids->grids; grid < grids->grids + count; blocks += block_count_of(grids, grid++))
        grid->blocks = blocks;
    return true;
}

static void keep(Rewriting *rewriting, const uint8_t *bytes, size_t size) {
    memcpy(rewriting->kept + rewriting->kept_size, bytes, size);
    rewriting->kept_size += size;
}

static bool read_segment(Rewriting *rewriting, int marker, Bytes segment) {
    if (marker == PROGRESSIVE_FRAME)
        rewriting->frame_at = rewriting->kept_size;
    if (marker == PROGRESSIVE_FRAME || marker == QUANTISATION_SEGMENT || is_metadata(marker))
        keep(rewriting, segment.data - 4, segment.size + 4);
    switch (marker) {
    case PROGRESSIVE_FRAME:
        return read_frame(rewriting, segment);
    case QUANTISATION_SEGMENT: // a later one would apply to only some of the components
        return !rewriting->has_scans && read_quantisation_tables(segment, rewriting->quantisation);
    case HUFFMAN_SEGMENT:
        return read_huffman_tables(segment, rewriting->huffman);
    case RESTART_SEGMENT:
        rewriting->restart_interval = segment.size == 2 ? big_endian(segment.data) : -1;
        return segment.size == 2;
    case START_OF_SCAN:
        rewriting->has_scans = true;
        return read_progressive_scan(rewriting->file, &rewriting->at, segment, rewriting->huffman,
                                     rewriting->restart_interval, &rewriting->grids);
    default: // metadata after a scan would gain a meaning if it came first
        return marker == COMMENT || (is_metadata(marker) && !rewriting->has_scans);
    }
}

// Where bits are missing, libjpeg smooths the blocks of a progressive file, and would not do so for the new one.
static bool is_complete(const Grids *grids) {
    static const int8_t ALL_BITS_KNOWN[64];
    for (int number = 0; number < grids->count; number++) {
        if (memcmp(grids->grids[number].lowest_bit, ALL_BITS_KNOWN, sizeof ALL_BITS_KNOWN))
            return false;
    }
    return grids->count > 0;
}

static int frame_marker(const uint8_t *quantisation[4]) {
    for (int number = 0; number < 4; number++) {
        if (quantisation[number] && quantisation[number][0] >> 4)
            return EXTENDED_FRAME;
    }
    return BASELINE_FRAME;
}

static bool has_ended(const Rewriting *rewriting) {
    const uint8_t *next = rewriting->file.data + rewriting->at;
    return rewriting->at + 2 <= rewriting->file.size && next[0] == 0xFF && next[1] == END_OF_IMAGE;
}

static Status rewrite(Rewriting *rewriting, Scratch *memory, Bytes *baseline) {
    Bytes file = rewriting->file, segment, scan;
    if (!(rewriting->kept = reserve(&rewriting->kept_memory, file.size)))
        return NO_MEMORY;
    keep(rewriting, file.data, rewriting->at = 2);
    while (!has_ended(rewriting)) {
        int marker = next_segment(file, &rewriting->at, &segment);
        if (!marker || !read_segment(rewriting, marker, segment))
            return UNSUPPORTED;
    }
    Status status =
        is_complete(&rewriting->grids) ? write_baseline_scan(&rewriting->grids, &rewriting->scan, &scan) : UNSUPPORTED;
    if (status != DONE)
        return status;
    rewriting->kept[rewriting->frame_at + 1] = frame_marker(rewriting->quantisation);
    size_t rest = file.size - rewriting->at, size = rewriting->kept_size + scan.size + rest;
    uint8_t *out = reserve(memory, size);
    if (!out)
        return NO_MEMORY;
    memcpy(out, rewriting->kept, rewriting->kept_size);
    memcpy(out + rewriting->kept_size, scan.data, scan.size);
    memcpy(out + size - rest, file.data + rewriting->at, rest);
    *baseline = (Bytes){out, size};
    return DONE;
}

Status make_baseline(Bytes file, Scratch *memory, Bytes *baseline) {
    Rewriting rewriting = {.file = file};
    Status status = is_jpeg(file) ? rewrite(&rewriting, memory, baseline) : UNSUPPORTED;
    free(rewriting.kept_memory.data);
    free(rewriting.blocks.data);
    free(rewriting.scan.data);
    return status;
}
