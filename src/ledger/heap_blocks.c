#include "ledger/heap_blocks.h"

const struct heap_calls *heap_calls;

static void set_in_heap(uintptr_t address, bool in_heap) {
    struct range *range;
    struct block *block = ledger_lock_block(address, &range);
    if (!block)
        return;
    struct account *account = range->account;
    block->in_heap = in_heap;
    account_note_heap_block(account, block, in_heap);
    lock_release(&account->lock);
}

void ledger_give_to_heap(uintptr_t address) {
    set_in_heap(address, true);
}

void ledger_take_from_heap(uintptr_t address) {
    set_in_heap(address, false);
}

int ledger_mark_offered(uintptr_t address, uint64_t generation) {
    struct range *range;
    struct block *block = ledger_lock_block(address, &range);
    if (!block)
        return NO_DEVICE;
    struct account *account = range->account;
    bool live = ledger_matches(block, address, generation);
    block->offered |= live;
    lock_release(&account->lock);
    return live ? account->device : NO_DEVICE;
}

static struct heap_free describe(const struct block *block, int device) {
    struct heap_free known = {.device = device,
                              .start = block_address(block),
                              .bytes = block->size,
                              .context = context_at(block->context)};
    known.safe = fences_copy(&known.uses, block->fences);
    fences_fix(known.uses);
    return known;
}

bool ledger_free_in_heap(uintptr_t address, uint64_t generation, CUstream handle, bool waited,
                         tenure_status *status) {
    struct range *range;
    struct block *block = ledger_lock_block(address, &range);
    if (!block)
        return false;
    bool in_heap = block->in_heap;
    struct heap_free known =
        in_heap ? describe(block, range->account->device) : (struct heap_free){0};
    lock_release(&range->account->lock);
    if (!in_heap)
        return false;
    known.waited = waited;

    if (generation != ANY_GENERATION || known.device == NO_DEVICE)
        *status = fail(TENURE_ALREADY_FREED,
                       "cannot free %p: that block has been freed already, and the address belongs "
                       "to the in-kernel heap",
                       (void *)address);
    else
        *status = heap_calls->free(&known, address, handle);
    fences_clear(&known.uses);
    if (*status)
        ledger_count_wrong_frees(1);
    return true;
}
