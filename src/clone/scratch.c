#include "clone/scratch.h"

#include "backing/host_memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define HUGE_PAGE_BYTES (2 * MIB)

static size_t mapped_bytes(size_t bytes) {
    return round_up(bytes, HUGE_PAGE_BYTES);
}

void *scratch_alloc(size_t bytes) {
    if (bytes < HUGE_PAGE_BYTES)
        return calloc(1, bytes);
    uintptr_t address;
    if (host_reserve(mapped_bytes(bytes), HUGE_PAGE_BYTES, &address))
        return NULL;
    void *memory = (void *)address;
    if (mprotect(memory, mapped_bytes(bytes), PROT_READ | PROT_WRITE) != 0) {
        scratch_free(memory, bytes);
        return NULL;
    }
    madvise(memory, mapped_bytes(bytes), MADV_HUGEPAGE); /* small pages do, if it is refused */
    return memory;
}

void *scratch_grow(void *memory, size_t bytes, size_t new_bytes) {
    if (new_bytes < HUGE_PAGE_BYTES)
        return realloc(memory, new_bytes);
    if (bytes >= HUGE_PAGE_BYTES) {
        void *moved = mremap(memory, mapped_bytes(bytes), mapped_bytes(new_bytes), MREMAP_MAYMOVE);
        return moved == MAP_FAILED ? NULL : moved;
    }
    void *grown = scratch_alloc(new_bytes);
    if (grown && memory) {
        memcpy(grown, memory, bytes);
        free(memory);
    }
    return grown;
}

void scratch_free(void *memory, size_t bytes) {
    if (bytes < HUGE_PAGE_BYTES)
        free(memory);
    else if (memory)
        munmap(memory, mapped_bytes(bytes));
}
