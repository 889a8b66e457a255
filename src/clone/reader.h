/* Reading a structure where it lies, and knowing where its pointers may lead.
 *
 * Host memory is read in place. Memory that kernels reach is fetched in windows of 2 MiB, each of
 * them once, so the number of transfers does not grow with the number of nodes. No lock is held. */
#ifndef TENURE_CLONE_READER_H
#define TENURE_CLONE_READER_H

#include "base/map.h"
#include "clone/probe.h"
#include "driver/context.h"

/* The live block that holds an address. */
struct found_block {
    uintptr_t start, end;
    uintptr_t lowest, highest; /* no window reaches past these */
    uint64_t generation;
    bool kernel_free;
};

/* Where the CPU can read some addresses of the device. */
struct window {
    uintptr_t start, end;
    char *bytes;
};

/* Set the first two for a structure on the device, and zero the rest. */
struct reader {
    struct context *context;
    CUstream stream; /* of that context, and not capturing */

    struct map pages; /* on the host: those outside the pools that have been found readable */
    struct probe probe;
    struct map windows, pictures;
    struct window last_window;
    uintptr_t good_start, good_end; /* the block or page that last had room */
    struct found_block last_block;
    struct segment_view *last_segment;
};

void reader_clear(struct reader *reader);

/* How many of the bytes from the address on belong to one block; zero if it leads nowhere. Host
 * memory outside the pools has no known blocks: it is all of them if they can be read, else none.
 */
tenure_status reader_room(struct reader *reader, uintptr_t address, size_t bytes, size_t *room);

/* Whether the bytes are already known to have room, as those of a node's neighbours mostly are. */
static inline bool reader_knows(const struct reader *reader, uintptr_t address, size_t bytes) {
    return address >= reader->good_start && address < reader->good_end &&
           bytes <= reader->good_end - address;
}

/* On the device. `found->end` is zero if there is none. */
tenure_status reader_find(struct reader *reader, uintptr_t address, struct found_block *found);

/* A hint that the address will soon be read. It may be any address. */
void reader_prefetch(const struct reader *reader, uintptr_t address);

/* The bytes have been found to have room. */
tenure_status reader_copy(struct reader *reader, void *target, uintptr_t address, size_t bytes);

/* Of the string with its terminator; zero if its block or its memory ends first. */
tenure_status reader_string_bytes(struct reader *reader, uintptr_t address, size_t *bytes);

#endif
