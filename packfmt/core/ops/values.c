#include "ops/values.h"

#include <math.h>

#include "ops/blur.h"
#include "ops/floats.h"

static float luma_of(const float *pixel) { return 0.299f * pixel[0] + 0.587f * pixel[1] + 0.114f * pixel[2]; }

// Of the luma for three channels, and otherwise of this channel. Holes in the image do not count.
static float mean_of(const float *values, size_t count, int channels, int channel) {
    double sum = 0, known = 0;
    for (size_t at = 0; at < count; at += channels) {
        float value = channels == 3 ? luma_of(values + at) : values[at + channel];
        if (isfinite(value)) {
            sum += value;
            known++;
        }
    }
    return known ? sum / known : 0;
}

static void change_contrast(float *values, size_t count, int channels, float factor) {
    float mean = 0;
    for (int channel = 0; channel < channels; channel++) {
        if (channel == 0 || channels != 3)
            mean = mean_of(values, count, channels, channel);
        for (size_t at = channel; at < count; at += channels)
            values[at] = mean + factor * (values[at] - mean);
    }
}

static void change_saturation(float *values, size_t count, float factor) {
    for (float *pixel = values; pixel < values + count; pixel += 3) {
        float luma = luma_of(pixel);
        UNROLLED for (int channel = 0; channel < 3; channel++) pixel[channel] = luma + factor * (pixel[channel] - luma);
    }
}

static Status apply(Canvas *canvas, float *values, size_t count, const Op *op) {
    int channels = canvas->type.channels;
    float number = op->values[0];
    switch ((int)op->code) {
    case NOTHING:
        return DONE;
    case BRIGHTNESS:
        for (size_t at = 0; at < count; at++)
            values[at] *= number;
        return DONE;
    case CONTRAST:
        change_contrast(values, count, channels, number);
        return DONE;
    case SATURATION:
    case GREY:
        if (channels == 3)
            change_saturation(values, count, op->code == GREY ? 0 : number);
        return channels == 3 || channels == 1 ? DONE : UNSUPPORTED;
    case HUE:
        return channels == 1 ? DONE : UNSUPPORTED;
    case BLUR:
        return blur_floats(canvas, values, op->values[0], op->values[1], op->values[2]);
    default:
        return UNSUPPORTED;
    }
}

Status augment_values(Canvas *canvas, const Op *ops, size_t op_count) {
    size_t count = (size_t)canvas->height * canvas->width * canvas->type.channels;
    float *values = reserve(&canvas->floats, count * sizeof *values);
    if (!values)
        return NO_MEMORY;
    memset(values, 0, count * sizeof *values);
    add_weighted(canvas->type.dtype, canvas->pixels, 1, count, values);
    Status status = DONE;
    for (size_t at = 0; status == DONE && at < op_count; at++)
        status = apply(canvas, values, count, &ops[at]);
    store_floats(canvas->type.dtype, values, count, canvas->pixels);
    return status;
}
