#include "spill/operands.h"

#include "ledger/ledger.h"
#include "pool/view.h"

#include <stdlib.h>
#include <string.h>

void operands_add(struct operands *operands, struct named named) {
    if (operands->count == operands->capacity) {
        size_t capacity = 2 * operands->capacity + 16;
        struct named *grown = realloc(operands->named, capacity * sizeof *grown);
        if (!grown)
            return;
        operands->named = grown;
        operands->capacity = capacity;
    }
    operands->named[operands->count++] = named;
}

static void add_pieces(struct operands *operands, const struct view *view, size_t offset,
                       size_t bytes) {
    for (const struct extent *piece = view->seam.pieces; bytes; piece++) {
        size_t here = smaller(excess(extent_bytes(*piece), offset), bytes);
        if (here)
            operands_add(operands, (struct named){piece->start + offset, here, 1});
        offset = excess(offset, extent_bytes(*piece));
        bytes -= here;
    }
}

void operands_add_pointer(struct operands *operands, uint64_t word, size_t bytes) {
    struct range *range;
    struct bounds bounds = range_device_bounds();
    const struct block *block =
        word >= bounds.start && word < bounds.end ? ledger_lock_block_beneath(word, &range) : NULL;
    if (!block)
        return;
    const struct pool *pool = lane_if_any(block) ? lane_of(block)->pool : NULL;
    if (pool && pool->backing->spills &&
        (!operands->account || operands->account == pool->account)) {
        operands->account = pool->account;
        bytes = smaller(bytes, block_end(block) - word);
        if (block->stitched)
            add_pieces(operands, pool->views[block->region], word - block_address(block), bytes);
        else
            operands_add(operands, (struct named){word, bytes, 1});
    }
    lock_release(&range->account->lock);
}

void operands_scan(void *operands, const void *argument, size_t bytes) {
    uint64_t word, last = 0;
    for (size_t offset = 0; offset + sizeof word <= bytes; offset += sizeof word, last = word) {
        memcpy(&word, (const char *)argument + offset, sizeof word);
        if (word != last)
            operands_add_pointer(operands, word, SIZE_MAX);
    }
}

static int by_start(const void *left, const void *right) {
    const struct named *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

uint64_t operands_finish(struct operands *operands) {
    if (operands->count > 1)
        qsort(operands->named, operands->count, sizeof *operands->named, by_start);
    uint64_t sum = 0;
    size_t kept = 0;
    for (size_t i = 0; i < operands->count; i++) {
        struct named named = operands->named[i];
        if (i + 1 < operands->count)
            named.bytes = smaller(named.bytes, operands->named[i + 1].start - named.start);
        if (named.bytes)
            operands->named[kept++] = named;
        sum += named.bytes;
    }
    operands->count = kept;
    return sum;
}

void operands_clear(struct operands *operands) {
    free(operands->named);
    *operands = (struct operands){0};
}
