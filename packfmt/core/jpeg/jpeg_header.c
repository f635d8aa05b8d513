#include "jpeg/jpeg_header.h"

const uint8_t ZIGZAG[64] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
                            41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
                            30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

// What the segments before the scan have defined. Each pointer is to bytes that are known to lie in the file.
typedef struct {
    const uint8_t *components; // three bytes for each: its id, its sampling and its quantisation table
    const uint8_t *quantisation[4];
    const uint8_t *huffman[HUFFMAN_TABLES];
    bool may_not_be_ycbcr;
} Definitions;

static bool read_frame(Bytes segment, Jpeg *jpeg, Definitions *defined) {
    if (defined->components || segment.size < 6 || segment.data[0] != 8)
        return false;
    jpeg->height = big_endian(segment.data + 1);
    jpeg->width = big_endian(segment.data + 3);
    jpeg->component_count = segment.data[5];
    defined->components = segment.data + 6;
    if (min(jpeg->height, jpeg->width) < 1 || max(jpeg->height, jpeg->width) > LONGEST_SIDE)
        return false;
    if ((int64_t)jpeg->height * jpeg->width > MOST_PIXELS)
        return false;
    return (jpeg->component_count == 1 || jpeg->component_count == 3) && segment.size == 6 + 3u * jpeg->component_count;
}

// `in_frame` and `in_scan` are the component's entries in those two headers.
static bool read_component(const uint8_t *in_frame, const uint8_t *in_scan, const Definitions *defined,
                           Component *component) {
    component->blocks_across = in_frame[1] >> 4;
    component->blocks_down = in_frame[1] & 15;
    component->dc_table = in_scan[1] >> 4;
    component->ac_table = FIRST_AC_TABLE + (in_scan[1] & 15);
    int fewest = min(component->blocks_across, component->blocks_down);
    int most = max(component->blocks_across, component->blocks_down);
    if (in_scan[0] != in_frame[0] || fewest < 1 || most > 2 || in_frame[2] > 3)
        return false;
    if (component->dc_table >= FIRST_AC_TABLE || component->ac_table >= HUFFMAN_TABLES)
        return false;
    const uint8_t *table = defined->quantisation[in_frame[2]];
    if (!table || !defined->huffman[component->dc_table] || !defined->huffman[component->ac_table])
        return false;
    bool is_wide = table[0] >> 4;
    for (int k = 0; k < 64; k++)
        component->quantisation[ZIGZAG[k]] = is_wide ? big_endian(table + 1 + 2 * k) : table[1 + k];
    return true;
}

static bool is_supported_colour(const Jpeg *jpeg, const Definitions *defined) {
    const Component *luma = &jpeg->components[0], *blue = luma + 1, *red = luma + 2;
    const uint8_t *ids = defined->components;
    if (defined->may_not_be_ycbcr || (ids[0] == 'R' && ids[3] == 'G' && ids[6] == 'B'))
        return false;
    if (ids[0] == ids[3] || ids[0] == ids[6] || ids[3] == ids[6])
        return false;
    if (blue->blocks_across != red->blocks_across || blue->blocks_down != red->blocks_down)
        return false;
    if (blue->blocks_across > luma->blocks_across || blue->blocks_down > luma->blocks_down)
        return false;
    // libjpeg upsamples in another way where chroma is at most two samples wide.
    return blue->blocks_across == luma->blocks_across || jpeg->width > 4;
}

static bool lay_out_mcus(Jpeg *jpeg) {
    Component *luma = &jpeg->components[0];
    if (jpeg->component_count == 1) // a lone component has one block in an MCU, whatever its sampling
        luma->blocks_across = luma->blocks_down = 1;
    jpeg->mcu_rows = divide_up(jpeg->height, 8 * luma->blocks_down);
    jpeg->mcu_columns = divide_up(jpeg->width, 8 * luma->blocks_across);
    for (int number = 0; number < jpeg->component_count; number++) {
        int blocks = jpeg->components[number].blocks_across * jpeg->components[number].blocks_down;
        if (jpeg->block_count + blocks > MOST_BLOCKS_IN_AN_MCU)
            return false;
        while (blocks--)
            jpeg->component_of_block[jpeg->block_count++] = number;
    }
    return true;
}

static bool read_scan(Bytes segment, Jpeg *jpeg, const Definitions *defined) {
    static const uint8_t ALL_COEFFICIENTS[3] = {0, 63, 0};
    int count = jpeg->component_count;
    if (!defined->components || segment.size != 4 + 2u * count || segment.data[0] != count)
        return false;
    if (memcmp(segment.data + 1 + 2 * count, ALL_COEFFICIENTS, sizeof ALL_COEFFICIENTS))
        return false;
    for (int number = 0; number < count; number++) {
        Component *component = &jpeg->components[number];
        if (!read_component(defined->components + 3 * number, segment.data + 1 + 2 * number, defined, component))
            return false;
        jpeg->huffman[component->dc_table] = defined->huffman[component->dc_table];
        jpeg->huffman[component->ac_table] = defined->huffman[component->ac_table];
    }
    return (count == 1 || is_supported_colour(jpeg, defined)) && lay_out_mcus(jpeg);
}

static bool read_segment(int marker, Bytes segment, Jpeg *jpeg, Definitions *defined) {
    switch (marker) {
    case BASELINE_FRAME:
    case EXTENDED_FRAME:
        return read_frame(segment, jpeg, defined);
    case HUFFMAN_SEGMENT:
        return read_huffman_tables(segment, defined->huffman);
    case QUANTISATION_SEGMENT:
        return read_quantisation_tables(segment, defined->quantisation);
    case RESTART_SEGMENT:
        if (segment.size != 2)
            return false;
        jpeg->restart_interval = big_endian(segment.data);
        return true;
    case ADOBE_SEGMENT:
        if (segment.size >= 12 && !memcmp(segment.data, "Adobe", 5) && segment.data[11] != 1)
            defined->may_not_be_ycbcr = true;
        return true;
    default:
        return is_metadata(marker);
    }
}

bool read_jpeg_header(Bytes file, Jpeg *jpeg) {
    *jpeg = (Jpeg){.file = file};
    Definitions defined = {0};
    size_t at = 2;
    Bytes segment;
    for (int marker; is_jpeg(file) && (marker = next_segment(file, &at, &segment));) {
        if (marker == START_OF_SCAN) {
            jpeg->scan_start = at;
            return read_scan(segment, jpeg, &defined);
        }
        if (!read_segment(marker, segment, jpeg, &defined))
            return false;
    }
    return false;
}
