#pragma once

#include <stdio.h>
#include <stdlib.h>

// Unlike assert, no build leaves this out.
#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))

static inline void fail(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: this is not so: %s\n", file, line, condition);
    abort();
}
