#include "cases.h"

#include "checksum.h"
#include "render.h"
#include "require.h"

enum { LARGEST_PICTURE = 1 << 20 }; // in pixels; a larger one only makes the fuzzer slow

typedef enum { NO_TABLE, OWN_TABLE, CHANGED_TABLE, GIVEN_TABLE, TABLE_CHOICES } TableChoice;

// The start of a case, as seeds.py writes it. The table's bytes follow, and then the picture's.
typedef struct {
    int16_t region[4]; // in eighths of a pixel
    uint8_t height, width, interpolation, flip, resized_first, item_shift;
    uint8_t raw_width; // 0 for a JPEG
    uint8_t table_choice;
    uint16_t table_size;
} Settings;

// In memory of exactly its size, so that a sanitizer sees any step beyond it.
static Bytes copy_of(const uint8_t *data, size_t size) {
    return (Bytes){size ? memcpy(malloc(size), data, size) : NULL, size};
}

static uint64_t render_with(const Kernels *kernels, const Target *target, const Picture *picture, int filling) {
    Renderer renderer = {.kernels = kernels};
    size_t size = result_size(target);
    uint8_t *out = memset(malloc(size), filling, size);
    Status status = render_picture(&renderer, target, picture, out);
    uint64_t result = status == DONE ? checksum(kernels, (Bytes){out, size}, 0) : 0;
    free_renderer(&renderer);
    free(out);
    return result;
}

// Each set of kernels starts from other bytes, so the results differ if a pixel is left unwritten.
static uint64_t render_with_all(const Target *target, const Picture *picture) {
    const Kernels *sets[MOST_KERNEL_SETS];
    int count = usable_kernels(sets);
    uint64_t result = render_with(sets[0], target, picture, 0);
    for (int set = 1; set < count; set++)
        REQUIRE(render_with(sets[set], target, picture, set) == result);
    return result;
}

static Bytes table_for(TableChoice choice, Bytes own, Bytes given) {
    Bytes chosen = choice == NO_TABLE ? (Bytes){0} : choice == GIVEN_TABLE ? given : own;
    Bytes table = copy_of(chosen.data, chosen.size);
    for (size_t at = 0; choice == CHANGED_TABLE && at < table.size && at < given.size; at++)
        ((uint8_t *)table.data)[at] ^= given.data[at];
    return table;
}

static uint64_t run_jpeg(const Target *target, Picture picture, TableChoice choice, Bytes given) {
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
    uint64_t result = render_with_all(target, &with_table);
    if (choice == OWN_TABLE && own.size) { // what a build accepts decodes, and the table changes no pixel
        uint64_t without_table = render_with(&SCALAR_KERNELS, target, &picture, 0);
        REQUIRE(result || picture.region[2] <= 0 || picture.region[3] <= 0);
        REQUIRE(!without_table || without_table == result);
    }
    free((void *)with_table.seek_table.data);
    free(memory.data);
    return result;
}

uint64_t run_case(Bytes input) {
    Settings settings;
    if (input.size < sizeof settings)
        return 0;
    memcpy(&settings, input.data, sizeof settings);
    size_t left = input.size - sizeof settings;
    Bytes given = {input.data + sizeof settings, settings.table_size < left ? settings.table_size : left};
    uint8_t levels[3 * 256 * 8];
    for (size_t at = 0; at < sizeof levels; at++)
        levels[at] = at % 251;
    Target target = {
        .height = 1 + settings.height,
        .width = 1 + settings.width,
        .is_raw = settings.raw_width,
        .resized_first = settings.resized_first % 2,
        .interpolation = settings.interpolation % 3,
        .levels = settings.item_shift % 4 ? levels : NULL,
        .item_size = 1 << settings.item_shift % 4,
    };
    Picture picture = {.stored = copy_of(given.data + given.size, left - given.size), .flip = settings.flip % 2};
    for (int at = 0; at < 4; at++)
        picture.region[at] = settings.region[at] / 8.0;
    uint64_t result;
    if (target.is_raw) {
        picture.width = settings.raw_width;
        picture.height = picture.stored.size / 3 / picture.width;
        result = render_with_all(&target, &picture);
    } else {
        result = run_jpeg(&target, picture, settings.table_choice % TABLE_CHOICES, given);
    }
    free((void *)picture.stored.data);
    return result;
}
