#include "cases.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    run_case((Bytes){data, size});
    return 0;
}
