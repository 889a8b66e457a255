#include "reuse/burial.h"

#include "outside/adopt.h"
#include "pool/cache.h"
#include "pool/region.h"
#include "reuse/loan.h"
#include "reuse/plot.h"

static struct block *first_block(const struct region *region) {
    return span_locate(&region->span, region->range.base);
}

static void bury_block(struct region *region, struct block *block) {
    struct account *account = region->range.account;
    if (block->exported)
        loan_forget(block);
    block->exported = false;
    plot_forget(block);
    if (block->state == BLOCK_TAKEN) {
        index_remove(&account->index, block);
        store_relaxed(&block->claimant, 0);
        adopt_orphan(account, block, region->home);
        return;
    }
    if (block->state == BLOCK_IDLE) {
        bins_remove(&lane_of(block)->idle, block);
    } else {
        fences_clear(&block->fences);
        account_lower(account, COUNT_WAITING, block->size);
        if (lane_of(block)->tenant)
            lane_of(block)->tenant->away -= block->size;
    }
    spares_put(&account->spares, block);
}

/* After this, no free can reach a cache without the account's lock, and the caches are empty. */
static void close_caches(struct pool *pool) {
    for (struct region *region = pool->regions; region; region = region->next)
        for (struct block *block = first_block(region); block; block = block_or_null(block->after))
            if (block->state == BLOCK_TAKEN)
                cache_disclaim(block);
    for (struct lane *lane = lane_after(pool, NULL); lane; lane = lane_after(pool, lane)) {
        cache_flush(lane);
        lane->queue = 0;
        lane->queued_bytes = 0;
    }
}

void slabs_bury(struct pool *pool) {
    assert(lock_is_held(&pool->account->lock));
    close_caches(pool);
    range_begin_replacing();
    for (struct region *region; (region = pool->regions);) {
        region_remove(region);
        account_lower(pool->account, COUNT_RESERVED, region->range.bytes);
        for (struct block *block = first_block(region), *after; block; block = after) {
            after = block_or_null(block->after);
            bury_block(region, block);
        }
        region_recycle(region);
    }
    range_end_replacing();
    store_release(&pool->context, NULL);
}

void slabs_bury_the_dead(struct account *account) {
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool)) {
        struct context *context = load_acquire(&pool->context);
        if (!context || !driver_is_ready() || !context_is_dead(context))
            continue;
        lock_acquire(&account->lock);
        if (load_relaxed(&pool->context) == context && pool_dies_with_context(pool))
            slabs_bury(pool);
        else if (load_relaxed(&pool->context) == context)
            store_release(&pool->context, NULL);
        lock_release(&account->lock);
    }
}
