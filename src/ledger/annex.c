#include "ledger/annex.h"

const struct annex_calls *annex_calls;

static void set_annexed(uintptr_t address, bool annexed) {
    struct range *range;
    struct block *block = ledger_lock_block(address, &range);
    if (!block)
        return;
    struct account *account = range->account;
    block->annexed = annexed;
    account->annexed_bytes += annexed ? block->size : -block->size;
    account->annexed_blocks += annexed ? 1 : -1;
    account->annexations += annexed;
    lock_release(&account->lock);
}

void annex_take(uintptr_t address) {
    set_annexed(address, true);
}

void annex_give_back(uintptr_t address) {
    set_annexed(address, false);
}

int annex_mark_offered(uintptr_t address, uint64_t generation) {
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

static struct annex describe(const struct block *block, int device) {
    struct annex annex = {.device = device,
                          .start = block_address(block),
                          .bytes = block->size,
                          .context = context_at(block->context)};
    annex.safe = fences_copy(&annex.uses, block->fences);
    fences_fix(annex.uses);
    return annex;
}

bool annex_free(uintptr_t address, uint64_t generation, CUstream handle, tenure_status *status) {
    struct range *range;
    struct block *block = ledger_lock_block(address, &range);
    if (!block)
        return false;
    bool annexed = block->annexed;
    struct annex annex = annexed ? describe(block, range->account->device) : (struct annex){0};
    lock_release(&range->account->lock);
    if (!annexed)
        return false;

    if (generation != ANY_GENERATION || annex.device == NO_DEVICE)
        *status = fail(TENURE_ALREADY_FREED,
                       "cannot free %p: that block has been freed already, and the address belongs "
                       "to the in-kernel heap",
                       (void *)address);
    else
        *status = annex_calls->free(&annex, address, handle);
    fences_clear(&annex.uses);
    if (*status)
        ledger_count_wrong_frees(1);
    return true;
}
