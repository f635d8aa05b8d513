#include "ops/augment.h"

#include <math.h>

#include "ops/blur.h"
#include "ops/values.h"
#include "ops/warp.h"

enum { LARGEST_VALUE = 100000 }; // no arithmetic on an op's values overflows below this

typedef uint8_t Tables[3][256];

bool prepare_canvas(Canvas *canvas, const Kernels *kernels, PixelType type, int height, int width) {
    canvas->kernels = kernels;
    canvas->type = type;
    canvas->height = height;
    canvas->width = width;
    canvas->size = size_of(type) * height * width;
    canvas->pixels = reserve(&canvas->memory, 2 * (canvas->size + SLACK));
    canvas->spare = canvas->pixels ? canvas->pixels + canvas->size + SLACK : NULL;
    return canvas->pixels;
}

void free_canvas(Canvas *canvas) {
    free(canvas->memory.data);
    free(canvas->rows.data);
    free(canvas->floats.data);
}

static void take_spare(Canvas *canvas) {
    uint8_t *pixels = canvas->pixels;
    canvas->pixels = canvas->spare;
    canvas->spare = pixels;
}

static void grey_to_spare(Canvas *canvas) { canvas->kernels->to_grey(canvas->pixels, canvas->size / 3, canvas->spare); }

static int mean_grey(Canvas *canvas) {
    grey_to_spare(canvas);
    const uint8_t *greys = canvas->spare;
    uint64_t sum = 0;
    for (size_t at = 0, size = canvas->size; at < size; at += 3)
        sum += greys[at];
    return (6 * sum + canvas->size) / (2 * canvas->size);
}

// Pillow's SMOOTH filter, which leaves the outermost pixels as they are.
static void smooth_to_spare(Canvas *canvas) {
    size_t stride = 3 * (size_t)canvas->width;
    memcpy(canvas->spare, canvas->pixels, canvas->size);
    for (int y = 1; y < canvas->height - 1; y++) {
        const uint8_t *row = canvas->pixels + y * stride, *above = row - stride, *below = row + stride;
        uint8_t *restrict out = canvas->spare + y * stride;
        for (size_t at = 3; at < stride - 3; at++) {
            uint16_t sum = above[at - 3] + above[at] + above[at + 3] + row[at - 3] + 5 * row[at] + row[at + 3] +
                           below[at - 3] + below[at] + below[at + 3] + 6;
            out[at] = sum / 13;
        }
    }
}

// A factor of 0 gives an image without the quality, and one above 1 leads away from that.
static void enhance(Canvas *canvas, OpCode code, float factor) {
    if (code == SATURATION)
        grey_to_spare(canvas);
    else if (code == SHARPNESS)
        smooth_to_spare(canvas);
    else
        memset(canvas->spare, code == CONTRAST ? mean_grey(canvas) : 0, canvas->size);
    canvas->kernels->blend(canvas->spare, canvas->pixels, factor, canvas->size, canvas->pixels);
}

static void stretch_table(const uint32_t counts[256], int low, int high, OpCode code, uint8_t table[256]) {
    if (code == AUTOCONTRAST) {
        double scale = 255.0 / (high - low), offset = -low * scale;
        for (int value = low; value <= high; value++)
            table[value] = min(max(value * scale + offset, 0), 255);
        return;
    }
    uint32_t below_highest = 0;
    for (int value = low; value < high; value++)
        below_highest += counts[value];
    uint32_t step = below_highest / 255, sum = step / 2;
    for (int value = low; step && value <= high; sum += counts[value++])
        table[value] = min(sum / step, 255);
}

static void stretch_tables(const Canvas *canvas, OpCode code, Tables tables) {
    uint32_t counts[3][256] = {{0}};
    for (const uint8_t *pixel = canvas->pixels, *end = pixel + canvas->size; pixel < end; pixel += 3) {
        UNROLLED for (int channel = 0; channel < 3; channel++) counts[channel][pixel[channel]]++;
    }
    for (int channel = 0; channel < 3; channel++) {
        int low = 0, high = 255;
        while (!counts[channel][low])
            low++;
        while (!counts[channel][high])
            high--;
        if (low < high)
            stretch_table(counts[channel], low, high, code, tables[channel]);
    }
}

// For the ops in which a channel's new value follows from its old one alone.
static void remap(Canvas *canvas, OpCode code, double number) {
    Tables tables;
    int kept_bits = code == POSTERIZE ? 0xff00 >> min(max(number, 0), 8) : 0xff;
    for (int value = 0; value < 256; value++) {
        uint8_t result = code == SOLARIZE && value >= number ? 255 - value : value & kept_bits;
        tables[0][value] = tables[1][value] = tables[2][value] = result;
    }
    if (code == AUTOCONTRAST || code == EQUALIZE)
        stretch_tables(canvas, code, tables);
    for (uint8_t *pixel = canvas->pixels, *end = pixel + canvas->size; pixel < end; pixel += 3) {
        UNROLLED for (int channel = 0; channel < 3; channel++) pixel[channel] = tables[channel][pixel[channel]];
    }
}

static bool is_sensible(const Op *op) {
    for (int at = 0; at < 6; at++) {
        if (!(fabs(op->values[at]) < LARGEST_VALUE)) // also NaN
            return false;
    }
    return op->code >= 0 && op->code < OP_COUNT && op->interpolation >= NEAREST && op->interpolation <= BICUBIC &&
           op->colour >= 0 && op->colour <= 0xffffff;
}

static Status augment_colours(Canvas *canvas, const Op *op) {
    OpCode code = (int)op->code;
    double number = op->values[0];
    switch (code) {
    case BRIGHTNESS:
    case CONTRAST:
    case SATURATION:
    case SHARPNESS:
        enhance(canvas, code, number);
        break;
    case SOLARIZE:
    case POSTERIZE:
    case AUTOCONTRAST:
    case EQUALIZE:
        remap(canvas, code, number);
        break;
    case HUE:
        canvas->kernels->shift_hue(canvas->pixels, canvas->size / 3, (int)(number * 255), canvas->spare);
        take_spare(canvas);
        break;
    case GREY:
        grey_to_spare(canvas);
        take_spare(canvas);
        break;
    case AFFINE:
        warp_to_spare(canvas, op->values, (int)op->interpolation, op->colour);
        take_spare(canvas);
        break;
    case BLUR:
        return blur(canvas, number, op->values[1], op->values[2]);
    default:
        break;
    }
    return DONE;
}

Status augment(Canvas *canvas, const Op *ops, size_t count) {
    for (size_t at = 0; at < count; at++) {
        if (!is_sensible(&ops[at]))
            return UNSUPPORTED;
    }
    if (!is_same_type(canvas->type, RGB_BYTES))
        return augment_values(canvas, ops, count);
    Status status = DONE;
    for (size_t at = 0; status == DONE && at < count; at++)
        status = augment_colours(canvas, &ops[at]);
    return status;
}
