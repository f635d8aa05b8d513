#include "cases.h"

#include "io/checksum.h"
#include "render.h"
#include "require.h"

enum { LARGEST_PICTURE = 1 << 20 }; // in pixels; a larger one only makes the fuzzer slow

typedef enum { NO_TABLE, OWN_TABLE, CHANGED_TABLE, GIVEN_TABLE, TABLE_CHOICES } TableChoice;

enum { MOST_CUTS = 2, MOST_STEPS = 3 };

typedef struct {
    int16_t region[4]; // in eighths of a pixel
    uint8_t height, width, interpolation, flip, resized_first, item_shift, is_grey, step_count;
    struct {
        uint8_t op, interpolation;
        int16_t values[6]; // in 256ths
    } steps[MOST_STEPS];
} CutSettings;

// The start of a case, as seeds.py writes it. The table's bytes follow, and then the picture's.
typedef struct {
    CutSettings cuts[MOST_CUTS];
    uint8_t cut_count, raw_form, orientation, unused;
    uint8_t raw_width; // 0 for a JPEG
    uint8_t table_choice;
    uint16_t table_size;
} Settings;

typedef struct {
    int count;
    Cut cuts[MOST_CUTS];
    Target targets[MOST_CUTS];
    Step steps[MOST_CUTS][MOST_STEPS];
    uint8_t levels[3 * 256 * 8];
} Cuts;

// In memory of exactly its size, so that a sanitizer sees any step beyond it.
static Bytes copy_of(const uint8_t *data, size_t size) {
    return (Bytes){size ? memcpy(malloc(size), data, size) : NULL, size};
}

// From the sides as they are stored.
static Picture with_upright_sides(Picture picture) {
    Picture upright = picture;
    upright.height = picture.orientation >= 5 ? picture.width : picture.height;
    upright.width = picture.orientation >= 5 ? picture.height : picture.width;
    return upright;
}

static uint64_t render_with(const Kernels *kernels, Cuts *all, const Picture *picture, int filling) {
    Renderer renderer = {.kernels = kernels};
    for (Cut *cut = all->cuts; cut < all->cuts + all->count; cut++)
        cut->out = memset(malloc(result_size(cut->target)), filling, result_size(cut->target));
    Picture upright = with_upright_sides(*picture);
    Status status = render_picture(&renderer, &upright, all->cuts, all->count);
    uint64_t result = 0;
    for (Cut *cut = all->cuts; cut < all->cuts + all->count; cut++) {
        if (status == DONE)
            result = checksum(kernels, (Bytes){cut->out, result_size(cut->target)}, result);
        free(cut->out);
    }
    free_renderer(&renderer);
    return result;
}

// Each set of kernels starts from other bytes, so the results differ if a pixel is left unwritten.
static uint64_t render_with_all(Cuts *cuts, const Picture *picture) {
    const Kernels *sets[MOST_KERNEL_SETS];
    int count = usable_kernels(sets);
    uint64_t result = render_with(sets[0], cuts, picture, 0);
    for (int set = 1; set < count; set++)
        REQUIRE(render_with(sets[set], cuts, picture, set) == result);
    return result;
}

static bool may_be_refused(const Cuts *all) {
    for (const Cut *cut = all->cuts; cut < all->cuts + all->count; cut++) {
        if (cut->region[2] <= 0 || cut->region[3] <= 0 || cut->step_count)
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

static uint64_t run_jpeg(Cuts *cuts, Picture picture, TableChoice choice, Bytes given) {
    Jpeg jpeg;
    bool has_header = read_jpeg_header(picture.stored, &jpeg);
    picture.height = has_header ? jpeg.height : 8;
    picture.width = has_header ? jpeg.width : 8;
    if (picture.height * picture.width > LARGEST_PICTURE)
        return 0;
    Scratch memory = {0};
    Bytes own;
    if (make_seek_table(picture.stored, &memory, &own) != DONE)
        own = (Bytes){0};
    Picture with_table = picture;
    with_table.seek_table = table_for(choice, own, given);
    uint64_t result = render_with_all(cuts, &with_table);
    if (choice == OWN_TABLE && own.size) { // what a build accepts decodes, and the table changes no pixel
        uint64_t without_table = render_with(&SCALAR_KERNELS, cuts, &picture, 0);
        REQUIRE(result || may_be_refused(cuts));
        REQUIRE(!without_table || without_table == result);
    }
    free((void *)with_table.seek_table.data);
    free(memory.data);
    return result;
}

// Each plane takes the first of the stored bytes. With `change`, one of them has a stride that may not fit.
static uint64_t run_frame(Cuts *cuts, Picture picture, int change) {
    picture.height = picture.stored.size / picture.width;
    for (int number = 0; number < 3; number++) {
        int step = number ? 2 : 1, width = divide_up(picture.width, step);
        picture.frame[number].rows = copy_of(picture.stored.data, width * divide_up(picture.height, step));
        picture.frame[number].stride = width + (change % 4 == number + 1 ? change / 4 - 32 : 0);
    }
    uint64_t result = render_with_all(cuts, &picture);
    for (int number = 0; number < 3; number++)
        free((void *)picture.frame[number].rows.data);
    return result;
}

static void add_cut(Cuts *all, const CutSettings *settings) {
    int number = all->count++, shift = settings->item_shift % 4;
    all->targets[number] = (Target){
        .height = 1 + settings->height,
        .width = 1 + settings->width,
        .resized_first = settings->resized_first % 2,
        .interpolation = settings->interpolation % 3,
        .fill = {settings->flip, 114, 255},
        .format = {settings->is_grey % 2 ? 1 : 3, shift ? all->levels : NULL, 1 << shift},
    };
    Cut *cut = &all->cuts[number];
    *cut = (Cut){.target = &all->targets[number], .flip = settings->flip % 2, .steps = all->steps[number]};
    for (int at = 0; at < 4; at++)
        cut->region[at] = settings->region[at] / 8.0;
    cut->step_count = settings->step_count % (MOST_STEPS + 1);
    for (int place = 0; place < MOST_STEPS; place++) {
        Step *step = &all->steps[number][place];
        *step = (Step){settings->steps[place].op % OP_COUNT, {0}, settings->steps[place].interpolation % 3, 0x1080f0};
        for (int at = 0; at < 6; at++)
            step->values[at] = settings->steps[place].values[at] / 256.0;
    }
}

uint64_t run_case(Bytes input) {
    Settings settings;
    if (input.size < sizeof settings)
        return 0;
    memcpy(&settings, input.data, sizeof settings);
    size_t left = input.size - sizeof settings;
    Bytes given = {input.data + sizeof settings, settings.table_size < left ? settings.table_size : left};
    Cuts cuts = {0};
    for (size_t at = 0; at < sizeof cuts.levels; at++)
        cuts.levels[at] = at % 251;
    for (int number = 0; number <= settings.cut_count % MOST_CUTS; number++)
        add_cut(&cuts, &settings.cuts[number]);
    Picture picture = {.stored = copy_of(given.data + given.size, left - given.size)};
    uint64_t result;
    picture.form = settings.raw_width ? RGB_ROWS - settings.raw_form % 3 : JPEG_FILE;
    picture.width = settings.raw_width;
    picture.orientation = settings.orientation % 9;
    if (picture.form == JPEG_FILE) {
        result = run_jpeg(&cuts, picture, settings.table_choice % TABLE_CHOICES, given);
    } else if (picture.form == VIDEO_FRAME) {
        result = run_frame(&cuts, picture, settings.table_choice);
    } else {
        picture.height = picture.stored.size / picture.form / picture.width;
        result = render_with_all(&cuts, &picture);
    }
    free((void *)picture.stored.data);
    return result;
}
