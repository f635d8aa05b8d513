#include "jpeg/scan.h"

void start_reading(ScanReader *reader, const uint8_t *file, size_t bit, size_t end) {
    reader->file = file;
    reader->next = reader->counted_from = bit / 8;
    reader->end = end;
    reader->bit = bit % 8;
    reader->filled = reader->counted = 0;
}

// Stops at a marker, at the end, or when the window is full.
static void copy_without_stuffing(ScanReader *reader) {
    const uint8_t *from = reader->file + reader->next, *end = reader->file + reader->end;
    uint8_t *to = reader->window + reader->filled, *full = reader->window + WINDOW_DATA;
    while (from < end && to < full) {
        size_t most = end - from < full - to ? end - from : full - to;
        const uint8_t *found = memchr(from, 0xFF, most);
        size_t plain = found ? (size_t)(found - from) : most;
        memcpy(to, from, plain);
        from += plain;
        to += plain;
        if (!found || end - from < 2 || from[1] != 0)
            break;
        *to++ = 0xFF;
        from += 2;
    }
    reader->next = from - reader->file;
    reader->filled = to - reader->window;
}

void top_up(ScanReader *reader) {
    size_t used = reader->bit / 8;
    if (reader->next == reader->end || reader->filled - used >= MOST_BYTES_IN_A_CHUNK)
        return;
    if (used >= WINDOW_DATA - MOST_BYTES_IN_A_CHUNK) {
        reader->counted_from = bit_in_file(reader) / 8;
        reader->counted = 0;
        reader->filled -= used;
        reader->bit %= 8;
        memmove(reader->window, reader->window + used, reader->filled);
    }
    copy_without_stuffing(reader);
}

size_t bit_in_file(ScanReader *reader) {
    size_t used = reader->bit / 8;
    uint16_t stuffed = 0;
    for (size_t at = reader->counted; at < used; at++)
        stuffed += reader->window[at] == 0xFF;
    reader->counted_from += used - reader->counted + stuffed;
    reader->counted = used;
    return 8 * reader->counted_from + reader->bit % 8;
}

bool pass_marker(ScanReader *reader, int marker) {
    if ((reader->bit + 7) / 8 != reader->filled)
        return false;
    size_t at = reader->next;
    while (at < reader->end && reader->file[at] == 0xFF) // any number of these may come first
        at++;
    if (at == reader->next || at == reader->end || reader->file[at] != marker)
        return false;
    start_reading(reader, reader->file, 8 * (at + 1), reader->end);
    return true;
}

void skip_to_marker(ScanReader *reader) {
    const uint8_t *from = reader->file + reader->next, *end = reader->file + reader->end;
    while ((from = memchr(from, 0xFF, end - from)) && end - from >= 2 && from[1] == 0)
        from += 2;
    start_reading(reader, reader->file, 8 * (size_t)((from ? from : end) - reader->file), reader->end);
}
