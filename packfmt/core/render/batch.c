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

static bool render_rows(Renderer *renderer, const Batch *batch, const Link *links, size_t first, Patch *patches) {
    size_t row = first, count = 0;
    do {
        for (size_t output = 0; output < batch->output_count; output++) {
            if (!make_patch(&batch->outputs[output], row, &patches[count++]))
                return false;
        }
    } while ((row = links[row].next));
    return render_image(renderer, &batch->images[first], patches, count) == DONE;
}

void render_batch(const Kernels *kernels, const Batch *batch, bool *is_done) {
    Renderer renderer = {.kernels = kernels, .png.inflater = batch->inflater};
    Link *links = calloc(batch->count, sizeof *links);
    Patch *patches = calloc(batch->count, batch->output_count * sizeof *patches);
    if (links && patches) {
        link_rows(batch, links);
        for (size_t row = 0; row < batch->count; row++) {
            size_t first = links[row].first;
            is_done[row] = first < row ? is_done[first] : render_rows(&renderer, batch, links, row, patches);
        }
    }
    free(links);
    free(patches);
    free_renderer(&renderer);
}
