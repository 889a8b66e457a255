#include "placement/block.h"

DEFINE_TABLE(block_table, struct block, 1U << 27)

enum { RECORDS_AT_ONCE = 64 }; /* a page of them */

SLOW_PATH static bool refill(struct spares *spares, uint32_t count) {
    uint32_t added = (uint32_t)larger(count, RECORDS_AT_ONCE);
    block_id first = table_extend(&block_table, added);
    if (!first)
        return false;
    while (added--)
        spares_put(spares, block_at(first + added));
    return true;
}

bool spares_reserve(struct spares *spares, uint32_t count) {
    return LIKELY(spares->count >= count) || refill(spares, count);
}

struct block *spares_take(struct spares *spares, uintptr_t address, size_t size) {
    assert(spares->count);
    struct block *block = block_at(spares->first);
    spares->first = block->next;
    spares->count--;
    store_relaxed(&block->address, address);
    block->size = size;
    block->state = BLOCK_BUSY;
    block->before = block->after = 0;
    block->stitched = block->exported = block->in_heap = block->offered = false;
    return block;
}

void spares_put(struct spares *spares, struct block *block) {
    block->state = BLOCK_SPARE;
    store_relaxed(&block->claimant, 0);
    block->next = spares->first;
    spares->first = block_id_of(block);
    spares->count++;
}
