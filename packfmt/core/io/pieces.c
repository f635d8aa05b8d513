#define _DEFAULT_SOURCE
#define _FILE_OFFSET_BITS 64

#include "io/pieces.h"

#include <errno.h>

#ifndef _WIN32 // see pieces_windows.c

#include <sys/uio.h>
#include <unistd.h>

// Copying a gap of this size costs about as much as another system call.
enum { LARGEST_GAP = 4096, MOST_VECTORS = 1024 };

static int read_alone(int file, Piece *piece) {
    size_t done = 0;
    while (done < piece->size) {
        ssize_t count = pread(file, piece->data + done, piece->size - done, piece->offset + done);
        if (count < 0 && errno != EINTR)
            return errno;
        if (count == 0)
            piece->size = done;
        if (count > 0)
            done += count;
    }
    return 0;
}

// Reads the first piece and its neighbours. Gives how many of them were read whole, which may be none.
static size_t read_together(int file, const Piece *pieces, size_t count) {
    uint8_t unwanted[LARGEST_GAP];
    struct iovec vectors[MOST_VECTORS];
    int used = 0;
    size_t taken = 0;
    for (int64_t end = pieces[0].offset; taken < count && used + 2 <= MOST_VECTORS; taken++) {
        int64_t gap = pieces[taken].offset - end;
        if (gap < 0 || gap > LARGEST_GAP)
            break;
        if (gap)
            vectors[used++] = (struct iovec){unwanted, gap};
        vectors[used++] = (struct iovec){pieces[taken].data, pieces[taken].size};
        end += gap + pieces[taken].size;
    }
    int64_t reached = pieces[0].offset + preadv(file, vectors, used, pieces[0].offset);
    while (taken && pieces[taken - 1].offset + (int64_t)pieces[taken - 1].size > reached)
        taken--;
    return taken;
}

int read_pieces(int file, Piece *pieces, size_t count) {
    size_t done = 0;
    while (done < count) {
        size_t whole = read_together(file, pieces + done, count - done);
        int error = whole ? 0 : read_alone(file, pieces + done);
        if (error)
            return error;
        done += whole ? whole : 1;
    }
    return 0;
}

#endif
