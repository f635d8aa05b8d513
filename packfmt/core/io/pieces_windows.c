// Windows cannot scatter one read of a buffered file, so each piece takes a call of its own.
#include "io/pieces.h"

#ifdef _WIN32

#define NOGDI
#define NOMINMAX
#define WIN32_LEAN_AND_MEAN
#include <errno.h>
#include <io.h>
#include <windows.h>

enum { LARGEST_READ = 1 << 30 };

static int read_alone(HANDLE file, Piece *piece) {
    size_t done = 0;
    while (done < piece->size) {
        uint64_t offset = piece->offset + done;
        OVERLAPPED place = {.Offset = (DWORD)offset, .OffsetHigh = offset >> 32};
        DWORD wanted = piece->size - done < LARGEST_READ ? piece->size - done : LARGEST_READ, count = 0;
        if (!ReadFile(file, piece->data + done, wanted, &count, &place) && GetLastError() != ERROR_HANDLE_EOF)
            return GetLastError() == ERROR_INVALID_HANDLE ? EBADF : EIO;
        if (count == 0)
            piece->size = done;
        done += count;
    }
    return 0;
}

int read_pieces(int file, Piece *pieces, size_t count) {
    int error = 0;
    for (size_t at = 0; at < count && !error; at++)
        error = read_alone((HANDLE)_get_osfhandle(file), pieces + at);
    return error;
}

#endif
