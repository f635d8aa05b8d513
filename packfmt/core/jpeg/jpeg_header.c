#include "jpeg/jpeg_header.h"

enum {
    BASELINE_FRAME = 0xC0,
    EXTENDED_FRAME = 0xC1,
    HUFFMAN_SEGMENT = 0xC4,
    START_OF_IMAGE = 0xD8,
    START_OF_SCAN = 0xDA,
    QUANTISATION_SEGMENT = 0xDB,
    RESTART_SEGMENT = 0xDD,
    FIRST_APPLICATION_SEGMENT = 0xE0,
    ADOBE_SEGMENT = 0xEE,
    LAST_APPLICATION_SEGMENT = 0xEF,
    COMMENT = 0xFE,
    LONGEST_SIDE = 65500,
};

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

static int big_endian(const uint8_t *bytes) { return bytes[0] << 8 | bytes[1]; }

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

static bool read_quantisation_tables(Bytes segment, Definitions *defined) {
    size_t at = 0;
    while (at < segment.size) {
        int is_wide = segment.data[at] >> 4, number = segment.data[at] & 15;
        if (is_wide > 1 || number > 3)
            return false;
        defined->quantisation[number] = segment.data + at;
        at += is_wide ? 129 : 65;
    }
    return at == segment.size;
}

static bool read_huffman_tables(Bytes segment, Definitions *defined) {
    size_t at = 0;
    while (at + 17 <= segment.size) {
        int is_ac = segment.data[at] >> 4, number = segment.data[at] & 15, symbols = 0;
        for (int length = 1; length <= 16; length++)
            symbols += segment.data[at + length];
        if (is_ac > 1 || number > 3 || symbols > 256)
            return false;
        defined->huffman[is_ac ? FIRST_AC_TABLE + number : number] = segment.data + at + 1;
        at += 17 + symbols;
    }
    return at == segment.size;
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
        return read_huffman_tables(segment, defined);
    case QUANTISATION_SEGMENT:
        return read_quantisation_tables(segment, defined);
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
        return marker == COMMENT || (marker >= FIRST_APPLICATION_SEGMENT && marker <= LAST_APPLICATION_SEGMENT);
    }
}

bool read_jpeg_header(Bytes file, Jpeg *jpeg) {
    *jpeg = (Jpeg){.file = file};
    Definitions defined = {0};
    if (file.size < 2 || file.data[0] != 0xFF || file.data[1] != START_OF_IMAGE)
        return false;
    size_t at = 2;
    while (at + 4 <= file.size && file.data[at] == 0xFF) {
        int marker = file.data[at + 1];
        size_t length = big_endian(file.data + at + 2);
        if (length < 2 || length > file.size - at - 2)
            return false;
        Bytes segment = {file.data + at + 4, length - 2};
        at += 2 + length;
        if (marker == START_OF_SCAN) {
            jpeg->scan_start = at;
            return read_scan(segment, jpeg, &defined);
        }
        if (!read_segment(marker, segment, jpeg, &defined))
            return false;
    }
    return false;
}
