#include "video/h264.h"

// The starts of FFmpeg's own structures, as the versions that are known have them on a machine of 64 bits.
struct AvPacket {
    int64_t unused[3];
    uint8_t *data;
};

struct AvFrame {
    const uint8_t *planes[8];
    int strides[8];
    void *extended_data;
    int width, height, sample_count, format;
    uint8_t unused[156];
    int flags;
    uint8_t also_unused[40];
    int decode_errors;
};

_Static_assert(offsetof(AvFrame, flags) == 276 && offsetof(AvFrame, decode_errors) == 320, "FFmpeg has them there");

enum { YUVJ420P = 12, IS_CORRUPT = 1, IS_KEY = 2, STOP_AT_AN_ERROR = 8 };

enum { PADDING = 80 }; // FFmpeg rounds a frame's sides up before it compares their product with the limit

// A key frame brings its own parameters, so it takes nothing from the video that was decoded before.
static const uint8_t PARAMETERS_START[] = {0, 0, 0, 1, 0x67};

static bool open_for(H264Decoder *decoder, const Ffmpeg *ffmpeg, int height, int width) {
    if (decoder->context && decoder->height == height && decoder->width == width)
        return true;
    free_h264_decoder(decoder, ffmpeg);
    const void *codec = ffmpeg->find_decoder("h264");
    void *context = codec ? ffmpeg->new_context(codec) : NULL;
    *decoder = (H264Decoder){context, ffmpeg->new_frame(), height, width, 0};
    if (context && decoder->frame && !ffmpeg->set_option(context, "threads", 1, 0) &&
        !ffmpeg->set_option(context, "err_detect", STOP_AT_AN_ERROR, 0) &&
        !ffmpeg->set_option(context, "max_pixels", (int64_t)(height + PADDING) * (width + PADDING), 0) &&
        !ffmpeg->open(context, codec, NULL))
        return true;
    free_h264_decoder(decoder, ffmpeg);
    return false;
}

// FFmpeg reads past a packet's end, and only its own memory allows that.
static bool send_packet(const Ffmpeg *ffmpeg, void *context, Bytes bytes) {
    AvPacket *packet = bytes.size && bytes.size < INT32_MAX ? ffmpeg->new_packet() : NULL;
    bool is_sent = packet && !ffmpeg->allocate_data(packet, bytes.size) &&
                   memcpy(packet->data, bytes.data, bytes.size) && !ffmpeg->send(context, packet);
    ffmpeg->free_packet(&packet);
    return is_sent;
}

static bool decode_next(H264Decoder *decoder, const Stream *stream) {
    const Ffmpeg *ffmpeg = stream->ffmpeg;
    Bytes bytes = stream->packets[decoder->next];
    bool is_key = stream->is_key[decoder->next++];
    if (is_key &&
        (bytes.size < sizeof PARAMETERS_START || memcmp(bytes.data, PARAMETERS_START, sizeof PARAMETERS_START)))
        return false;
    if (!send_packet(ffmpeg, decoder->context, bytes) || ffmpeg->receive(decoder->context, decoder->frame))
        return false;
    const AvFrame *frame = decoder->frame;
    return (frame->flags & (IS_CORRUPT | IS_KEY)) == (is_key ? IS_KEY : 0) && !frame->decode_errors &&
           frame->format == YUVJ420P && frame->height == round_up(decoder->height, 2) &&
           frame->width == round_up(decoder->width, 2);
}

Status decode_h264(H264Decoder *decoder, const Stream *stream, size_t packet, int height, int width,
                   FramePlane planes[3]) {
    if (packet >= stream->count || !open_for(decoder, stream->ffmpeg, height, width))
        return UNSUPPORTED;
    size_t key = packet;
    while (key && !stream->is_key[key])
        key--;
    if (decoder->next <= key || decoder->next > packet + 1) {
        stream->ffmpeg->flush(decoder->context);
        decoder->next = key;
    }
    while (decoder->next <= packet) {
        if (!decode_next(decoder, stream)) {
            free_h264_decoder(decoder, stream->ffmpeg);
            return DAMAGED;
        }
    }
    const AvFrame *frame = decoder->frame;
    for (int number = 0; number < 3; number++) {
        size_t rows = number ? frame->height / 2 : frame->height;
        planes[number] = (FramePlane){{frame->planes[number], rows * frame->strides[number]}, frame->strides[number]};
    }
    return DONE;
}

void free_h264_decoder(H264Decoder *decoder, const Ffmpeg *ffmpeg) {
    if (decoder->context)
        ffmpeg->free_context(&decoder->context);
    if (decoder->frame)
        ffmpeg->free_frame(&decoder->frame);
    *decoder = (H264Decoder){0};
}
