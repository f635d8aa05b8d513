// Runs the cases in the given files, and prints a checksum of each result, so that two CPUs can be compared.
#include <inttypes.h>

#include "cases.h"
#include "require.h"

int main(int count, char **paths) {
    static uint8_t data[1 << 20];
    int rendered = 0;
    for (int at = 1; at < count; at++) {
        FILE *file = fopen(paths[at], "rb");
        REQUIRE(file);
        uint64_t result = run_case((Bytes){data, fread(data, 1, sizeof data, file)});
        printf("%016" PRIx64 " %s\n", result, paths[at]);
        rendered += result != 0;
        fclose(file);
    }
    REQUIRE(2 * rendered > count);
}
