#include "cases.h"

#include "io/checksum.h"
#include "jpeg/progressive.h"
#include "render/render.h"
#include "require.h"

enum { LARGEST_IMAGE = 1 << 20 }; // in pixels; a larger one only makes the fuzzer slow

typedef enum { NO_TABLE, OWN_TABLE, CHANGED_TABLE, GIVEN_TABLE, TABLE_CHOICES } TableChoice;

// TILED_ROWS are encoded as tiles first, and must then give what the rows give.
typedef enum { FILE_CASE, FRAME_CASE, ROWS_CASE, TILES_CASE, TILED_ROWS_CASE, RUNS_CASE, CASE_KINDS } CaseKind;

enum { MOST_PATCHES = 2, MOST_OPS = 3, MOST_CASE_CHANNELS = 5 };

typedef struct {
    int16_t region[4]; // in eighths of a pixel
    uint8_t height, width, interpolation, flip, resized_first, item_shift, is_grey, op_count;
    int16_t clip[4], matrix[6]; // in eighths of a pixel; the matrix' factors in 256ths
    uint8_t has_clip, has_matrix, margin, unused;
    struct {
        uint8_t op, interpolation;
        int16_t values[6]; // in 256ths
    } ops[MOST_OPS];
} PatchSettings;

// The start of a case, as seeds.py writes it. The table's bytes follow, and then the image's.
typedef struct {
    PatchSettings patches[MOST_PATCHES];
    uint8_t patch_count, kind, orientation, content, dtype, channels, has_background;
    uint8_t raw_width;
    uint8_t table_choice, unused;
    uint16_t table_size;
} Settings;

typedef struct {
    int count;
    Patch patches[MOST_PATCHES];
    Target targets[MOST_PATCHES];
    Op ops[MOST_PATCHES][MOST_OPS];
    double clips[MOST_PATCHES][4], matrices[MOST_PATCHES][6];
    uint8_t lookup_table[3 * 256 * 8];
} Patches;

// In memory of exactly its size, so that a sanitizer sees any step beyond it.
static Bytes copy_of(const uint8_t *data, size_t size) {
    return (Bytes){size ? memcpy(malloc(size), data, size) : NULL, size};
}

// From the sides as they are stored.
static Image with_upright_sides(Image image) {
    Image upright = image;
    upright.height = image.orientation >= 5 ? image.width : image.height;
    upright.width = image.orientation >= 5 ? image.height : image.width;
    return upright;
}

// The streams of these PNGs are not deflated, so that a fuzzer can change their rows.
static int copy_stream(void *state, const void *data, size_t size, void *out, size_t out_size, size_t *written) {
    REQUIRE(state && !written);
    return size != out_size || !memcpy(out, data, size);
}

static void *new_state(void) { return malloc(1); }

static uint64_t render_with(const Kernels *kernels, Patches *all, const Image *image, int filling) {
    Renderer renderer = {.kernels = kernels, .png.inflater = {new_state, copy_stream, free}};
    for (Patch *patch = all->patches; patch < all->patches + all->count; patch++)
        patch->out = memset(malloc(result_size(patch->target)), filling, result_size(patch->target));
    Image upright = with_upright_sides(*image);
    Status status = render_image(&renderer, &upright, all->patches, all->count);
    uint64_t result = 0;
    for (Patch *patch = all->patches; patch < all->patches + all->count; patch++) {
        if (status == DONE)
            result = checksum(kernels, (Bytes){patch->out, result_size(patch->target)}, result);
        free(patch->out);
    }
    free_renderer(&renderer);
    return result;
}

// Each set of kernels starts from other bytes, so the results differ if a pixel is left unwritten.
static uint64_t render_with_all(Patches *patches, const Image *image) {
    const Kernels *sets[MOST_KERNEL_SETS];
    int count = usable_kernels(sets);
    uint64_t result = render_with(sets[0], patches, image, 0);
    for (int set = 1; set < count; set++)
        REQUIRE(render_with(sets[set], patches, image, set) == result);
    return result;
}

static bool may_be_refused(const Patches *all) {
    for (const Patch *patch = all->patches; patch < all->patches + all->count; patch++) {
        if (patch->region[2] <= 0 || patch->region[3] <= 0 || patch->op_count ||
            patch->target->format.content != COLOURS)
            return true;
    }
    return false;
}

static Bytes table_for(TableChoice choice, Bytes own, Bytes given) {
    Bytes chosen = choice == NO_TABLE ? (Bytes){0} : choice == GIVEN_TABLE ? given : own;
    Bytes table = copy_of(chosen.data, chosen.size);
    for (size_t at = 0; choice == CHANGED_TABLE && at < table.size && at < given.size; at++)
        ((uint8_t *)table.data)[at] ^= given.data[at];
    return table;
}

static uint64_t run_jpeg(Patches *patches, Image image, TableChoice choice, Bytes given) {
    Jpeg jpeg;
    bool has_header = read_jpeg_header(image.stored, &jpeg);
    image.height = has_header ? jpeg.height : 8;
    image.width = has_header ? jpeg.width : 8;
    if (image.height * image.width > LARGEST_IMAGE)
        return 0;
    Scratch memory = {0};
    Bytes own;
    if (make_seek_table(image.stored, &memory, &own) != DONE)
        own = (Bytes){0};
    Image with_table = image;
    with_table.seek_table = table_for(choice, own, given);
    uint64_t result = render_with_all(patches, &with_table);
    if (choice == OWN_TABLE && own.size) { // what a build accepts decodes, and the table changes no pixel
        uint64_t without_table = render_with(&SCALAR_KERNELS, patches, &image, 0);
        REQUIRE(result || may_be_refused(patches));
        REQUIRE(!without_table || without_table == result);
    }
    free((void *)with_table.seek_table.data);
    free(memory.data);
    return result;
}

// What is rewritten must be a sound baseline file.
static uint64_t run_file(Patches *patches, Image image, TableChoice choice, Bytes given) {
    if (is_png(image.stored) && image.stored.size >= 24) {
        image.width = __builtin_bswap32(load_32(image.stored.data + 16)) % 1024;
        image.height = __builtin_bswap32(load_32(image.stored.data + 20)) % 1024;
        return render_with_all(patches, &image);
    }
    Scratch memory = {0};
    Bytes baseline;
    Jpeg jpeg;
    if (make_baseline(image.stored, &memory, &baseline) == DONE) {
        Huffman huffman;
        REQUIRE(!read_jpeg_header(baseline, &jpeg) || prepare_huffman(&jpeg, &huffman));
        image.stored = baseline;
    }
    uint64_t result = run_jpeg(patches, image, choice, given);
    free(memory.data);
    return result;
}

static uint64_t run_tiles(Patches *patches, Image image) {
    if (image.stored.size < 12)
        return 0;
    image.form = TILES;
    image.height = load_32(image.stored.data + 4);
    image.width = load_32(image.stored.data + 8);
    return render_with_all(patches, &image);
}

static uint64_t run_rows(Patches *patches, Image image, bool also_as_tiles) {
    size_t stride = size_of(image.type) * image.width;
    image.form = PIXEL_ROWS;
    image.height = image.stored.size / stride;
    uint64_t result = render_with_all(patches, &image);
    if (result && also_as_tiles) {
        Scratch memory = {0};
        Raster raster = {image.stored.data, stride, 0, 0, image.type};
        REQUIRE(encode_tiles(&raster, image.height, image.width, &memory, &image.stored) == DONE);
        image.stored = copy_of(image.stored.data, image.stored.size);
        REQUIRE(run_tiles(patches, image) == result);
        free((void *)image.stored.data);
        free(memory.data);
    }
    return result;
}

// They are as high as they are wide.
static uint64_t run_runs(Patches *patches, Image image) {
    image.form = RUNS;
    image.height = image.width;
    return render_with_all(patches, &image);
}

// Each plane takes the first of the stored bytes. With `change`, one of them has a stride that may not fit.
static uint64_t run_frame(Patches *patches, Image image, int change) {
    image.form = VIDEO_FRAME;
    image.height = image.stored.size / image.width;
    for (int number = 0; number < 3; number++) {
        int step = number ? 2 : 1, width = divide_up(image.width, step);
        image.frame[number].rows = copy_of(image.stored.data, width * divide_up(image.height, step));
        image.frame[number].stride = width + (change % 4 == number + 1 ? change / 4 - 32 : 0);
    }
    uint64_t result = render_with_all(patches, &image);
    for (int number = 0; number < 3; number++)
        free((void *)image.frame[number].rows.data);
    return result;
}

static PixelFormat format_for(const Patches *all, const PatchSettings *settings, Content content, PixelType type) {
    int shift = settings->item_shift % 4;
    if (content == COLOURS)
        return (PixelFormat){content, settings->is_grey % 2 ? 1 : 3, 1 << shift, shift ? all->lookup_table : NULL};
    if (content == IDS)
        return (PixelFormat){content, 1, 1 << shift, NULL};
    return (PixelFormat){content, type.channels, item_size_of(type.dtype), NULL};
}

static void add_patch(Patches *all, const PatchSettings *settings, Content content, PixelType type) {
    int number = all->count++;
    all->targets[number] = (Target){
        .height = 1 + settings->height + settings->margin % 3,
        .width = 1 + settings->width + settings->margin % 2,
        .pads = true,
        .resized_first = settings->resized_first % 2,
        .interpolation = settings->interpolation % 4,
        .format = format_for(all, settings, content, type),
        .fill = all->lookup_table + settings->flip % 64,
    };
    Patch *patch = &all->patches[number];
    *patch = (Patch){.target = &all->targets[number], .height = 1 + settings->height, .width = 1 + settings->width};
    patch->turn = (Turn){settings->flip & 4, settings->flip & 2, settings->flip & 1};
    for (int at = 0; at < 4; at++) {
        patch->region[at] = settings->region[at] / 8.0;
        all->clips[number][at] = settings->clip[at] / 8.0;
    }
    for (int at = 0; at < 6; at++) // a large factor would only make the fuzzer slow
        all->matrices[number][at] = at % 3 == 2 ? settings->matrix[at] / 8.0 : settings->matrix[at] % 2048 / 256.0;
    patch->clip = settings->has_clip % 2 ? all->clips[number] : NULL;
    patch->matrix = settings->has_matrix % 2 ? all->matrices[number] : NULL;
    patch->ops = all->ops[number];
    patch->op_count = settings->op_count % (MOST_OPS + 1);
    for (int place = 0; place < MOST_OPS; place++) {
        Op *op = &all->ops[number][place];
        *op = (Op){settings->ops[place].op % OP_COUNT, {0}, settings->ops[place].interpolation % 3, 0x1080f0};
        for (int at = 0; at < 6; at++)
            op->values[at] = settings->ops[place].values[at] / 256.0;
    }
}

uint64_t run_case(Bytes input) {
    Settings settings;
    if (input.size < sizeof settings)
        return 0;
    memcpy(&settings, input.data, sizeof settings);
    size_t left = input.size - sizeof settings;
    Bytes given = {input.data + sizeof settings, settings.table_size < left ? settings.table_size : left};
    Patches patches = {0};
    for (size_t at = 0; at < sizeof patches.lookup_table; at++)
        patches.lookup_table[at] = at % 251;
    PixelType type = {settings.dtype % DTYPE_COUNT, 1 + settings.channels % MOST_CASE_CHANNELS};
    for (int number = 0; number <= settings.patch_count % MOST_PATCHES; number++)
        add_patch(&patches, &settings.patches[number], settings.content % 3, type);
    Image image = {.type = type, .width = max(settings.raw_width, 1), .orientation = settings.orientation % 9};
    image.background = settings.has_background % 2 ? 0xff1080f0 : 0;
    image.stored = copy_of(given.data + given.size, left - given.size);
    CaseKind kind = settings.kind % CASE_KINDS;
    uint64_t result;
    if (kind == FILE_CASE)
        result = run_file(&patches, image, settings.table_choice % TABLE_CHOICES, given);
    else if (kind == FRAME_CASE)
        result = run_frame(&patches, image, settings.table_choice);
    else if (kind == RUNS_CASE)
        result = run_runs(&patches, image);
    else if (kind == TILES_CASE)
        result = run_tiles(&patches, image);
    else
        result = run_rows(&patches, image, kind == TILED_ROWS_CASE);
    free((void *)image.stored.data);
    return result;
}
