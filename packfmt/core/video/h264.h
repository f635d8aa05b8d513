// H.264, through the FFmpeg that PyAV has loaded. codecs/libraries.py finds its functions, and checks its version.
#pragma once

#include "jpeg/frame.h"

typedef struct AvPacket AvPacket;
typedef struct AvFrame AvFrame;

typedef struct {
    void *(*find_decoder)(const char *name);
    void *(*new_context)(const void *codec);
    int (*set_option)(void *context, const char *name, int64_t value, int flags);
    int (*open)(void *context, const void *codec, void *options);
    void (*flush)(void *context);
    void (*free_context)(void **context);
    AvPacket *(*new_packet)(void);
    int (*allocate_data)(AvPacket *packet, int size);
    void (*free_packet)(AvPacket **packet);
    AvFrame *(*new_frame)(void);
    void (*free_frame)(AvFrame **frame);
    int (*send)(void *context, const AvPacket *packet);
    int (*receive)(void *context, AvFrame *frame);
} Ffmpeg;

enum { FFMPEG_FUNCTIONS = sizeof(Ffmpeg) / sizeof(void *) };

// The packets of some videos, end to end. Each that is no key frame needs the one before it.
typedef struct {
    const Ffmpeg *ffmpeg;
    const Bytes *packets;
    const uint8_t *is_key;
    size_t count;
} Stream;

// Starts as zeros.
typedef struct {
    void *context;
    AvFrame *frame;
    int height, width;
    size_t next; // the packet after the one that `frame` shows, or 0
} H264Decoder;

// The planes stay until the next call. It is quickest to go through the packets in their order.
Status decode_h264(H264Decoder *decoder, const Stream *stream, size_t packet, int height, int width,
                   FramePlane planes[3]);

void free_h264_decoder(H264Decoder *decoder, const Ffmpeg *ffmpeg);
