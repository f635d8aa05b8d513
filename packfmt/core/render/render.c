#include "render/render.h"

#include <math.h>

#include "render/oblique.h"
#include "runs/runs.h"

// The part of an image that some patches need. JPEGs and video frames give planes, and all others a raster.
typedef struct {
    const Planes *planes;
    Raster raster;
    int reduction;
    Rectangle occupied; // of runs
} Decoded;

static Status draw(Renderer *renderer, Job *job, const Patch *patch) {
    if (job->placement.is_transposed && !(job->strip = reserve(&renderer->strip, strip_size(job))))
        return NO_MEMORY;
    Status status = patch->target->pads ? pad(job, &renderer->resizer.rows) : DONE;
    if (status != DONE || !job->placement.view.height)
        return status;
    if (patch->matrix)
        return draw_oblique(job, patch->height, patch->width, &renderer->resizer.rows);
    return resize(&renderer->resizer, job);
}

// The ops work on a canvas, from which `job` then takes the pixels.
static Status draw_with_ops(Renderer *renderer, Job job, const Patch *patch) {
    Canvas *canvas = &renderer->canvas;
    if (job.format.content == IDS || !patch->target->pads)
        return UNSUPPORTED;
    if (!prepare_canvas(canvas, job.kernels, job.type, patch->height, patch->width))
        return NO_MEMORY;
    Job first = job;
    first.height = canvas->height;
    first.width = canvas->width;
    first.out = canvas->pixels;
    if (job.format.content == COLOURS)
        first.format = (PixelFormat){COLOURS, 3, 1, NULL};
    Status status = draw(renderer, &first, patch);
    if (status != DONE || (status = augment(canvas, patch->ops, patch->op_count)) != DONE)
        return status;
    job.placement.place = (Rectangle){0, 0, canvas->height, canvas->width};
    for (int y = 0; y < canvas->height; y++)
        write_at(&job, y, 0, canvas->pixels + y * size_of(job.type) * canvas->width, canvas->width);
    return pad(&job, &renderer->resizer.rows);
}

static Status render_patch(Renderer *renderer, const Image *image, const Decoded *decoded, const Patch *patch) {
    const Target *target = patch->target;
    Job job = {
        .kernels = renderer->kernels,
        .target = target,
        .height = target->height,
        .width = target->width,
        .placement = placement_of(image, patch, decoded->reduction),
        .planes = decoded->planes,
        .raster = decoded->raster,
        .occupied = image->form == RUNS ? &decoded->occupied : NULL,
        .type = target->format.content == COLOURS ? RGB_BYTES : decoded->raster.type,
        .format = target->format,
        .out = patch->out,
    };
    if (!can_hold(&target->format, decoded->raster.type))
        return UNSUPPORTED;
    return patch->op_count ? draw_with_ops(renderer, job, patch) : draw(renderer, &job, patch);
}

static Rectangle joined_views(const Image *image, const Patch *patches, size_t count, int reduction) {
    Rectangle wanted = {0};
    for (size_t at = 0; at < count; at++)
        wanted = joined(wanted, placement_of(image, &patches[at], reduction).view);
    return wanted;
}

static bool may_be_a_jpeg(const Image *image) { return image->form == IMAGE_FILE && !is_png(image->stored); }

// At the scale that the finest of the patches needs.
static Status decode_jpeg_for(Renderer *renderer, const Image *image, const Patch *patches, size_t count,
                              Decoded *decoded) {
    Jpeg jpeg;
    if (patches->target->format.content != COLOURS || !read_jpeg_header(image->stored, &jpeg))
        return UNSUPPORTED;
    if (jpeg.height != stored_height(image) || jpeg.width != stored_width(image))
        return DAMAGED;
    int reduction = reduction_of(image, patches, count);
    *decoded = (Decoded){.planes = &renderer->planes, .raster.type = RGB_BYTES, .reduction = reduction};
    Rectangle wanted = joined_views(image, patches, count, reduction);
    if (!wanted.height)
        return DONE;
    return decode_jpeg(&renderer->jpeg, &renderer->planes, &jpeg, image->seek_table, reduction, wanted);
}

static Status decode(Renderer *renderer, const Image *image, const Patch *patches, size_t count, Decoded *decoded) {
    if (may_be_a_jpeg(image))
        return decode_jpeg_for(renderer, image, patches, count, decoded);
    int height = stored_height(image), width = stored_width(image);
    Content content = patches->target->format.content;
    Rectangle wanted = joined_views(image, patches, count, 1);
    *decoded = (Decoded){.raster.type = image->type, .reduction = 1};
    if (!wanted.height)
        return DONE;
    switch (image->form) {
    case IMAGE_FILE:
        return decode_png(&renderer->png, image->stored,
                          (PngRequest){height, width, wanted, content, image->background}, &decoded->raster);
    case VIDEO_FRAME:
        decoded->planes = &renderer->planes;
        return content == COLOURS ? load_frame(&renderer->planes, image->frame, height, width, wanted) : UNSUPPORTED;
    case TILES:
        return decode_tiles(&renderer->tiles, image->stored, height, width, wanted, &decoded->raster);
    case RUNS:
        if (content != IDS)
            return UNSUPPORTED;
        return decode_runs(image->stored, height, width, &renderer->mask, &decoded->raster, &decoded->occupied);
    default:
        decoded->raster = (Raster){image->stored.data, size_of(image->type) * width, 0, 0, image->type};
        return image->stored.size == decoded->raster.stride * height ? DONE : DAMAGED;
    }
}

// A file's colours may be grey or not, and a mask's ids narrow or wide. All else has exactly its field's type.
static bool has_its_type(const Image *image, Content content, PixelType found) {
    return is_same_type(found, image->type) || content == IDS || (content == COLOURS && image->form == IMAGE_FILE);
}

// As the overlapping clips of a video are, under a crop that is not random.
static bool give_the_same(const Patch *a, const Patch *b) {
    bool are_plain =
        a->target->pads && !a->op_count && !b->op_count && !a->clip && !b->clip && !a->matrix && !b->matrix;
    return are_plain && a->target == b->target && a->out != b->out && a->height == b->height && a->width == b->width &&
           !memcmp(a->region, b->region, sizeof a->region) && !memcmp(&a->turn, &b->turn, sizeof a->turn);
}

static Status render_together(Renderer *renderer, const Image *image, const Patch *patches, size_t count) {
    Decoded decoded;
    Status status = decode(renderer, image, patches, count, &decoded);
    if (status == DONE && !has_its_type(image, patches->target->format.content, decoded.raster.type))
        return UNSUPPORTED;
    for (const Patch *patch = patches; status == DONE && patch < patches + count; patch++) {
        const Patch *same = patches;
        while (same < patch && !give_the_same(same, patch))
            same++;
        if (same < patch)
            memcpy(patch->out, same->out, result_size(patch->target));
        else
            status = render_patch(renderer, image, &decoded, patch);
    }
    return status;
}

static int64_t area_of(Rectangle rectangle) { return (int64_t)rectangle.height * rectangle.width; }

// Then decoding the tiles between them would cost more than decoding some twice.
static bool lie_far_apart(const Image *image, const Patch *patches, size_t count) {
    int64_t areas = 0;
    for (size_t at = 0; at < count; at++)
        areas += area_of(placement_of(image, &patches[at], 1).view);
    return areas < area_of(joined_views(image, patches, count, 1));
}

static bool are_moderate(const double *numbers, int count) {
    for (int at = 0; numbers && at < count; at++) {
        if (!(fabs(numbers[at]) < 1e12)) // also NaN
            return false;
    }
    return true;
}

static bool is_sensible(const Image *image, const Patch *patches, size_t count) {
    for (const Patch *patch = patches; patch < patches + count; patch++) {
        if (!are_moderate(patch->region, 4) || !are_moderate(patch->clip, 4) || !are_moderate(patch->matrix, 6))
            return false;
        if (patch->region[2] <= 1e-6 || patch->region[3] <= 1e-6 || patch->height < 1 || patch->width < 1)
            return false;
        if (patch->height > patch->target->height || patch->width > patch->target->width)
            return false;
    }
    return image->orientation >= 0 && image->orientation <= 8 && has_a_sensible_size(image);
}

bool has_a_sensible_size(const Image *image) {
    return image->height >= 1 && image->width >= 1 && image->height <= MOST_PIXELS / image->width;
}

int reduction_of(const Image *image, const Patch *patches, size_t count) {
    int reduction = may_be_a_jpeg(image) && is_sensible(image, patches, count) ? 8 : 1;
    for (size_t at = 0; reduction > 1 && at < count; at++)
        reduction = min(reduction, reduction_for(image, &patches[at]));
    return reduction;
}

Status render_image(Renderer *renderer, const Image *image, const Patch *patches, size_t count) {
    if (!count || !is_sensible(image, patches, count))
        return UNSUPPORTED;
    renderer->planes.kernels = renderer->kernels;
    size_t together = image->form == TILES && lie_far_apart(image, patches, count) ? 1 : count;
    Status status = DONE;
    for (size_t at = 0; status == DONE && at < count; at += together)
        status = render_together(renderer, image, patches + at, together);
    return status;
}

void free_renderer(Renderer *renderer) {
    free_jpeg_decoder(&renderer->jpeg);
    free_png_decoder(&renderer->png);
    free_tile_decoder(&renderer->tiles);
    free_resizer(&renderer->resizer);
    free_canvas(&renderer->canvas);
    free(renderer->planes.memory.data);
    free(renderer->strip.data);
    free(renderer->mask.data);
}
