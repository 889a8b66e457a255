#include "placement/span.h"

#include <stdlib.h>

#define STRETCH_BYTES (2 * MIB)

static size_t stretch_of(const struct span *span, uintptr_t address) {
    return (address - span->base) / STRETCH_BYTES;
}

bool span_init(struct span *span, struct block *whole) {
    span->base = block_address(whole);
    span->firsts = calloc(stretch_of(span, block_end(whole)) + 1, sizeof *span->firsts);
    if (span->firsts)
        span->firsts[0] = block_id_of(whole);
    return span->firsts;
}

void span_destroy(struct span *span) {
    free(span->firsts);
    span->firsts = NULL;
}

struct block *span_split(struct span *span, struct spares *spares, struct block *block,
                         size_t size) {
    assert(size && size < block->size);
    uintptr_t address = block_address(block);
    struct block *rest = spares_take(spares, address + size, block->size - size);
    block_id id = block_id_of(rest);
    rest->region = block->region;
    rest->before = block_id_of(block);
    rest->after = block->after;
    if (rest->after)
        block_at(rest->after)->before = id;
    block->after = id;
    block->size = size;

    size_t stretch = stretch_of(span, address + size);
    if (stretch != stretch_of(span, address))
        span->firsts[stretch] = id;
    return rest;
}

void span_join(struct span *span, struct spares *spares, struct block *block) {
    struct block *gone = block_at(block->after);
    size_t stretch = stretch_of(span, block_end(block));
    block->size += gone->size;
    block->after = gone->after;
    if (block->after)
        block_at(block->after)->before = block_id_of(block);

    if (stretch != stretch_of(span, block_address(block)))
        span->firsts[stretch] = stretch == stretch_of(span, block_end(block)) ? block->after : 0;
    spares_put(spares, gone);
}

struct block *span_locate(const struct span *span, uintptr_t address) {
    size_t stretch = stretch_of(span, address);
    while (!span->firsts[stretch])
        stretch--;
    struct block *block = block_at(span->firsts[stretch]);
    if (address < block_address(block))
        return block_at(block->before);
    while (address >= block_end(block))
        block = block_at(block->after);
    return block;
}
