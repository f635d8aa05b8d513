#include "render/batch.h"

// The rows that show one image form a list, which the first of them starts.
typedef struct {
    size_t first, next; // `next` is 0 at the end
} Link;

static void link_rows(const Batch *batch, Link *links) {
    for (size_t row = 0; row < batch->count; row++) {
        uint64_t original = batch->originals[row];
        links[row] = (Link){row, 0};
        if (original < row) {
            size_t first = links[original].first;
            links[row] = (Link){first, links[first].next};
            links[first].next = row;
        }
    }
}

static bool make_patch(const Output *output, size_t row, Patch *patch) {
    uint64_t place = output->places[row];
    if (place >= output->place_count)
        return false;
    *patch = (Patch){.target = &output->target, .op_count = output->op_count};
    patch->height = output->sizes[2 * row];
    patch->width = output->sizes[2 * row + 1];
    memcpy(patch->region, output->regions + 4 * row, sizeof patch->region);
    const uint8_t *turn = output->turns + 3 * row;
    patch->turn = (Turn){turn[0], turn[1], turn[2]};
    patch->clip = output->clips ? output->clips + 4 * row : NULL;
    const double *matrix = output->matrices ? output->matrices + 6 * row : NULL;
    patch->matrix = matrix && (matrix[0] || matrix[1]) ? matrix : NULL;
    patch->ops = output->op_count ? output->ops + row * output->op_count : NULL;
    patch->out = output->out + place * result_size(&output->target);
    return true;
}

// The rows that show one image at one reduction share a decoding. So a row's pixels do not depend on the other rows.
static bool render_rows(Renderer *renderer, const Batch *batch, const Image *image, const Link *links, size_t first,
                        Patch *patches) {
    size_t outputs = batch->output_count;
    int done = 0, left = 0; // sets of reductions, which are powers of two
    do {
        size_t row = first, count = 0;
        int chosen = 0;
        do {
            for (size_t output = 0; output < outputs; output++) {
                if (!make_patch(&batch->outputs[output], row, &patches[count + output]))
                    return false;
            }
            int reduction = links[first].next ? reduction_of(image, patches + count, outputs) : 1;
            left |= reduction;
            chosen = chosen ? chosen : reduction & ~done;
            count += reduction == chosen ? outputs : 0;
        } while ((row = links[row].next));
        if (render_image(renderer, image, patches, count) != DONE)
            return false;
        done |= chosen;
    } while (done != left);
    return true;
}

static bool decode_frame(H264Decoder *decoder, const Batch *batch, size_t row, Image *image) {
    return has_a_sensible_size(image) &&
           decode_h264(decoder, &batch->stream, batch->picks[row], image->height, image->width, image->frame) == DONE;
}

void render_batch(const Kernels *kernels, const Batch *batch, bool *is_done) {
    Renderer renderer = {.kernels = kernels, .png.inflater = batch->inflater};
    H264Decoder decoder = {0};
    Link *links = calloc(batch->count, sizeof *links);
    Patch *patches = calloc(batch->count, batch->output_count * sizeof *patches);
    if (links && patches) {
        link_rows(batch, links);
        for (size_t at = 0; at < batch->count; at++) {
            size_t row = batch->picks ? (size_t)batch->order[at] : at;
            if (row >= batch->count || links[row].first < row)
                continue;
            Image image = batch->images[row];
            if (!batch->picks || decode_frame(&decoder, batch, row, &image))
                is_done[row] = render_rows(&renderer, batch, &image, links, row, patches);
        }
        for (size_t row = 0; row < batch->count; row++)
            is_done[row] = is_done[links[row].first];
    }
    free(links);
    free(patches);
    free_h264_decoder(&decoder, batch->stream.ffmpeg);
    free_renderer(&renderer);
}
