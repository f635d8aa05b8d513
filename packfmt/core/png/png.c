#include "png/png.h"

#include "png/unfilter.h"

enum { GREY_TYPE = 0, RGB_TYPE = 2, PALETTE_TYPE = 3, GREY_ALPHA_TYPE = 4, RGBA_TYPE = 6 };

enum {
    SIGNATURE_BYTES = 8,
    CHUNK_FRAME_BYTES = 12, // its length, its name and its CRC
    HEADER_BYTES = 13,
    LARGEST_EXPANSION = 1032, // of a deflated stream
};

typedef struct {
    int depth, colour_type, channels;
    Bytes palette, transparency;
    Bytes stream; // the IDAT chunks, joined
} Png;

static uint32_t big_endian(const uint8_t *bytes) { return __builtin_bswap32(load_32(bytes)); }

bool is_png(Bytes file) { return file.size >= SIGNATURE_BYTES && !memcmp(file.data, "\x89PNG\r\n\x1a\n", 8); }

// Gives the name of the chunk at `at`, and moves past it. The pack's checksum has done the work of the CRC.
static const uint8_t *next_chunk(Bytes file, size_t *at, Bytes *chunk) {
    if (file.size - *at < CHUNK_FRAME_BYTES || big_endian(file.data + *at) > file.size - *at - CHUNK_FRAME_BYTES)
        return NULL;
    *chunk = (Bytes){file.data + *at + 8, big_endian(file.data + *at)};
    *at += CHUNK_FRAME_BYTES + chunk->size;
    return chunk->data - 4;
}

static bool is_named(const uint8_t *name, const char *expected) { return name && !memcmp(name, expected, 4); }

static Status read_header(Bytes header, const PngRequest *request, Png *png) {
    static const int CHANNELS[] = {
        [GREY_TYPE] = 1, [RGB_TYPE] = 3, [PALETTE_TYPE] = 1, [GREY_ALPHA_TYPE] = 2, [RGBA_TYPE] = 4};
    if (header.size != HEADER_BYTES || big_endian(header.data) != (uint32_t)request->width ||
        big_endian(header.data + 4) != (uint32_t)request->height)
        return DAMAGED;
    *png = (Png){.depth = header.data[8], .colour_type = header.data[9]};
    png->channels = png->colour_type <= RGBA_TYPE ? CHANNELS[png->colour_type] : 0;
    bool is_packed = png->channels == 1 && (png->depth == 1 || png->depth == 2 || png->depth == 4);
    bool has_depth = is_packed || png->depth == 8 || (png->depth == 16 && png->colour_type != PALETTE_TYPE);
    bool is_plain = !header.data[10] && !header.data[11] && !header.data[12]; // the last says that it is interlaced
    return png->channels && has_depth && is_plain ? DONE : UNSUPPORTED;
}

static Status read_chunks(Bytes file, const PngRequest *request, Scratch *memory, Png *png) {
    size_t at = SIGNATURE_BYTES;
    Bytes chunk;
    const uint8_t *name = next_chunk(file, &at, &chunk);
    Status status = is_named(name, "IHDR") ? read_header(chunk, request, png) : DAMAGED;
    if (status != DONE)
        return status;
    while (!is_named(name = next_chunk(file, &at, &chunk), "IDAT")) {
        if (!name || is_named(name, "IHDR") || is_named(name, "acTL"))
            return UNSUPPORTED;
        if (is_named(name, "PLTE"))
            png->palette = chunk;
        if (is_named(name, "tRNS"))
            png->transparency = chunk;
    }
    uint8_t *stream = reserve(memory, file.size);
    if (!stream)
        return NO_MEMORY;
    png->stream = (Bytes){stream, 0};
    for (; is_named(name, "IDAT"); name = next_chunk(file, &at, &chunk)) {
        memcpy(stream + png->stream.size, chunk.data, chunk.size);
        png->stream.size += chunk.size;
    }
    for (; name; name = next_chunk(file, &at, &chunk)) {
        if (is_named(name, "tRNS") || is_named(name, "PLTE")) // out of place, and Pillow may still use it
            return UNSUPPORTED;
    }
    return DONE;
}

static bool is_supported(const Png *png, const PngRequest *request) {
    bool has_palette = png->colour_type == PALETTE_TYPE;
    if (request->content == IDS)
        return has_palette || (png->colour_type == GREY_TYPE && png->depth >= 8);
    if (request->content == VALUES)
        return !has_palette && png->depth >= 8 && !png->transparency.size;
    if (has_palette)
        return png->palette.size && png->palette.size % 3 == 0 && png->palette.size <= 3 * 256;
    return png->depth <= 8 && !(png->transparency.size && request->background);
}

// With the rounding of Pillow's alpha_composite.
ALWAYS_INLINE uint32_t over_background(uint32_t colour, uint32_t alpha, uint32_t background) {
    if (!background || alpha == 255)
        return colour;
    uint32_t mixed = 0;
    UNROLLED for (int channel = 0; channel < 3; channel++) {
        uint32_t front = colour >> 8 * channel & 255, back = background >> (16 - 8 * channel) & 255;
        uint32_t sum = (front * alpha + back * (255 - alpha) + 128) << 7;
        mixed |= ((sum >> 8) + sum) >> 15 << 8 * channel;
    }
    return mixed;
}

// What each sample of a file with one channel stands for, with red in the lowest byte.
static void list_colours(const Png *png, uint32_t background, uint32_t colours[256]) {
    for (size_t sample = 0; sample < 1u << png->depth; sample++) {
        if (png->colour_type == GREY_TYPE) {
            colours[sample] = 0x010101 * (sample * 255 / ((1 << png->depth) - 1));
            continue;
        }
        uint32_t colour = 0, alpha = sample < png->transparency.size ? png->transparency.data[sample] : 255;
        if (3 * sample < png->palette.size)
            memcpy(&colour, png->palette.data + 3 * sample, 3);
        colours[sample] = over_background(colour, alpha, background);
    }
}

ALWAYS_INLINE int sample_at(const uint8_t *row, size_t x, int depth) {
    return depth == 8 ? row[x] : row[x * depth / 8] >> (8 - depth - x * depth % 8) & ((1 << depth) - 1);
}

// `out` needs slack.
static void convert_row(const Png *png, const PngRequest *request, const uint32_t colours[256], const uint8_t *row,
                        uint8_t *restrict out) {
    size_t left = request->wanted.left, width = request->wanted.width;
    if (png->depth == 16) {
        for (size_t at = 0, first = left * png->channels; at < width * png->channels; at++)
            store_16(out + 2 * at, __builtin_bswap16(load_16(row + 2 * (first + at))));
    } else if (request->content == IDS) {
        for (size_t x = 0; x < width; x++)
            out[x] = sample_at(row, left + x, png->depth);
    } else if (png->channels == 1) {
        for (size_t x = 0; x < width; x++)
            store_32(out + 3 * x, colours[sample_at(row, left + x, png->depth)]);
    } else {
        for (size_t x = 0; x < width; x++) {
            const uint8_t *pixel = row + (left + x) * png->channels;
            uint32_t colour = png->channels == 4 ? load_32(pixel) : 0x010101 * pixel[0];
            store_32(out + 3 * x, over_background(colour, pixel[png->channels - 1], request->background));
        }
    }
}

// From the rows as the file has them.
static Status convert(const Png *png, const PngRequest *request, Scratch *memory, Raster *raster) {
    bool is_colour = request->content == COLOURS;
    bool needs_rgb = is_colour && png->colour_type != GREY_TYPE && png->colour_type != RGB_TYPE;
    if (png->depth == 8 && !needs_rgb)
        return DONE;
    Raster rows = *raster;
    Rectangle wanted = request->wanted;
    PixelType type = is_colour ? RGB_BYTES : rows.type;
    size_t stride = size_of(type) * wanted.width;
    uint8_t *pixels = reserve(memory, stride * wanted.height + SLACK);
    if (!pixels)
        return NO_MEMORY;
    uint32_t colours[256];
    if (is_colour && png->channels == 1)
        list_colours(png, request->background, colours);
    for (int y = 0; y < wanted.height; y++)
        convert_row(png, request, colours, rows.pixels + (wanted.top + y) * rows.stride, pixels + y * stride);
    *raster = (Raster){pixels, stride, wanted.top, wanted.left, type};
    return DONE;
}

Status decode_png(PngDecoder *decoder, Bytes file, PngRequest request, Raster *raster) {
    Png png;
    Status status = decoder->inflater.inflate ? read_chunks(file, &request, &decoder->stream, &png) : UNSUPPORTED;
    if (status != DONE || !is_supported(&png, &request))
        return status == DONE ? UNSUPPORTED : status;
    size_t bits = png.depth * png.channels, stride = 1 + (bits * request.width + 7) / 8, size = stride * request.height;
    if (size / LARGEST_EXPANSION > png.stream.size)
        return DAMAGED;
    uint8_t *zeros = reserve(&decoder->rows, stride + size + SLACK); // the first row needs one above it
    if (!zeros || !(decoder->state || (decoder->state = decoder->inflater.allocate())))
        return NO_MEMORY;
    uint8_t *rows = (uint8_t *)memset(zeros, 0, stride) + stride;
    if (decoder->inflater.inflate(decoder->state, png.stream.data, png.stream.size, rows, size, NULL))
        return DAMAGED;
    // A pixel depends only on those above it and to its left.
    size_t needed = (bits * (request.wanted.left + request.wanted.width) + 7) / 8;
    if (!unfilter(rows, stride, request.wanted.top, request.wanted.height, needed, (bits + 7) / 8))
        return DAMAGED;
    *raster = (Raster){rows + 1, stride, 0, 0, {png.depth == 16 ? UINT16 : UINT8, png.channels}};
    return convert(&png, &request, &decoder->pixels, raster);
}

void free_png_decoder(PngDecoder *decoder) {
    if (decoder->state)
        decoder->inflater.release(decoder->state);
    free(decoder->stream.data);
    free(decoder->rows.data);
    free(decoder->pixels.data);
}
