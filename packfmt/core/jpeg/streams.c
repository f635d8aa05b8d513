#include "jpeg/streams.h"

bool decode_long_symbol(Streams *streams, int stream) {
    ScanReader *reader = &streams->readers[stream];
    uint64_t bits = peek(reader->window, reader->bit);
    size_t place = streams->places[stream];
    Symbol symbol = long_symbol(&streams->huffman, streams->lookup_at[place] / LOOKUP_SIZE, bits);
    if (!symbol.length)
        return false;
    streams->places[stream] = put_symbol(streams, stream, &symbol, bits, place);
    reader->bit += symbol.length;
    return true;
}
