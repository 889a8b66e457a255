#include "reuse/receive.h"

#include "reuse/loan.h"
#include "reuse/waiting.h"

void pool_receive(struct pool *pool, struct block *block, bool safe) {
    assert(lock_is_held(&pool->account->lock));
    assert(block->state == BLOCK_TAKEN);
    index_remove(&pool->account->index, block);
    block->state = BLOCK_WAITING;
    if (lane_of(block)->tenant)
        lane_of(block)->tenant->away += block->size;
    if (block->exported && loan_keeps(block, safe))
        return;
    if (safe)
        waiting_route(pool, block);
    else
        account_raise(pool->account, COUNT_WAITING, block->size);
}
