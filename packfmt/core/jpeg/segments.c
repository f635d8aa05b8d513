#include "jpeg/segments.h"

int next_segment(Bytes file, size_t *at, Bytes *contents) {
    if (*at + 4 > file.size || file.data[*at] != 0xFF)
        return 0;
    size_t start = *at, length = big_endian(file.data + start + 2);
    if (length < 2 || length > file.size - start - 2)
        return 0;
    *contents = (Bytes){file.data + start + 4, length - 2};
    *at += 2 + length;
    return file.data[start + 1];
}

bool read_quantisation_tables(Bytes segment, const uint8_t *tables[4]) {
    size_t at = 0;
    while (at < segment.size) {
        int is_wide = segment.data[at] >> 4, number = segment.data[at] & 15;
        if (is_wide > 1 || number > 3)
            return false;
        tables[number] = segment.data + at;
        at += is_wide ? 129 : 65;
    }
    return at == segment.size;
}

bool read_huffman_tables(Bytes segment, const uint8_t *tables[HUFFMAN_TABLES]) {
    size_t at = 0;
    while (at + 17 <= segment.size) {
        int is_ac = segment.data[at] >> 4, number = segment.data[at] & 15, symbols = 0;
        for (int length = 1; length <= 16; length++)
            symbols += segment.data[at + length];
        if (is_ac > 1 || number > 3 || symbols > 256)
            return false;
        tables[is_ac ? FIRST_AC_TABLE + number : number] = segment.data + at + 1;
        at += 17 + symbols;
    }
    return at == segment.size;
}
