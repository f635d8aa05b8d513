// What all parts of the core share. Only binding.c and the headers that it alone includes know of Python.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The core needs a little-endian CPU."
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define RARELY(condition) __builtin_expect(!!(condition), 0)

// With any status but DONE, the caller turns to the reference path, which decodes the image or words the error.
typedef enum { DONE, UNSUPPORTED, DAMAGED, NO_MEMORY } Status;

enum {
    MOST_PIXELS = 1 << 27,
    SLACK = 256, // Kernels work on whole vectors, so they may read and write this many bytes past the end of a row.
};

typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

typedef struct {
    int top, left, height, width;
} Rectangle;

// Memory that serves one image after another.
typedef struct {
    void *data;
    size_t size;
} Scratch;

// At least `size` bytes, or NULL. What it held before is lost.
static inline void *reserve(Scratch *scratch, size_t size) {
    if (size > scratch->size) {
        free(scratch->data);
        scratch->data = malloc(size);
        scratch->size = scratch->data ? size : 0;
    }
    return scratch->data;
}

static inline int min(int a, int b) { return a < b ? a : b; }

static inline int max(int a, int b) { return a > b ? a : b; }

static inline int divide_up(int a, int b) { return (a + b - 1) / b; }

static inline int round_up(int a, int multiple) { return divide_up(a, multiple) * multiple; }

// The smallest rectangle round both. One without height is empty.
static inline Rectangle joined(Rectangle a, Rectangle b) {
    if (!a.height || !b.height)
        return a.height ? a : b;
    int top = min(a.top, b.top), left = min(a.left, b.left);
    return (Rectangle){top, left, max(a.top + a.height, b.top + b.height) - top,
                       max(a.left + a.width, b.left + b.width) - left};
}

static inline uint16_t load_16(const void *from) {
    uint16_t value;
    memcpy(&value, from, sizeof value);
    return value;
}

static inline uint32_t load_32(const void *from) {
    uint32_t value;
    memcpy(&value, from, sizeof value);
    return value;
}

static inline uint64_t load_64(const void *from) {
    uint64_t value;
    memcpy(&value, from, sizeof value);
    return value;
}

static inline void store_16(void *to, uint16_t value) { memcpy(to, &value, sizeof value); }

static inline void store_32(void *to, uint32_t value) { memcpy(to, &value, sizeof value); }
