#include "observe/audit.h"

#include "pool/view.h"

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return fail(TENURE_CORRUPT, "the bookkeeping is corrupt: %s is false", #condition);    \
    } while (0)

/* What a walk over the blocks finds, to compare with what is counted. */
struct census {
    size_t live, waiting, indexed; /* of the account */
    size_t mapped, idle, cached;   /* of one pool */
    size_t busy, stitched;
};

static tenure_status audit_used(const struct pool *pool, const struct block *block,
                                struct census *census) {
    if (block->state == BLOCK_WAITING) {
        census->waiting += block->size;
        return TENURE_OK;
    }
    EXPECT(block->state == BLOCK_TAKEN);
    EXPECT(index_find(&pool->account->index, block_address(block)) == block);
    EXPECT(lane_of(block)->pool == pool);
    census->indexed++;
    if (lane_claims(lane_of(block), block, CLAIM_CACHED))
        census->cached += block->size;
    else
        census->live += block_bytes(block);
    return TENURE_OK;
}

static tenure_status audit_block(const struct pool *pool, const struct block *block,
                                 struct census *census) {
    const struct region *region = region_of(block);
    bool vacant = lane_claims(pool->vacant, block, CLAIM_IDLE);
    EXPECT(block->size && block->size % BLOCK_GRAIN == 0);
    EXPECT(!region->pages || vacant == !region_page(region, block_address(block)));
    EXPECT(!region->pages || vacant == !region_page(region, block_end(block) - 1));
    census->mapped += vacant ? 0 : block->size;
    if (block->state == BLOCK_BUSY) {
        census->busy += block->size;
        return TENURE_OK;
    }
    if (block->state != BLOCK_IDLE)
        return audit_used(pool, block, census);

    const struct lane *lane = lane_of(block);
    EXPECT(lane->pool == pool && lane_claims(lane, block, CLAIM_IDLE));
    EXPECT(!lane_claims(lane, block_at(block->after), CLAIM_IDLE) ||
           (lane->tenant && block_at(block->after)->ticket != block->ticket));
    EXPECT(!lane->timeline || block->ticket >= lane->oldest);
    census->idle += block->size;
    return TENURE_OK;
}

static tenure_status audit_region(const struct region *region, struct census *census) {
    uintptr_t address = region->range.base;
    const struct block *before = block_at(0);
    for (const struct block *block = span_locate(&region->span, address); block;
         before = block, block = block_or_null(block->after)) {
        EXPECT(block_address(block) == address && block_at(block->before) == before);
        EXPECT(region_of(block) == region);
        /* The dense stretches are sampled, as each look may walk one. */
        if (block->size > SMALL_BYTES || address % SMALL_BYTES < block->size)
            EXPECT(span_locate(&region->span, block_end(block) - 1) == block);
        tenure_status status = audit_block(region->pool, block, census);
        if (status)
            return status;
        address = block_end(block);
    }
    EXPECT(address == region->range.base + region->range.bytes);
    return TENURE_OK;
}

static tenure_status audit_lane(const struct lane *lane, struct census *census) {
    size_t idle = 0;
    size_t queued = 0;
    for (struct block *each = bins_first(&lane->idle); each; each = bins_next(&lane->idle, each)) {
        EXPECT(lane_claims(lane, each, CLAIM_IDLE));
        idle += each->size;
    }
    for (struct block *each = block_or_null(lane->queue); each; each = block_or_null(each->next)) {
        EXPECT(each->state == BLOCK_WAITING && fence_at(each->fences)->timeline == lane->timeline);
        EXPECT(fence_at(each->fences)->ticket >= lane->oldest);
        queued += each->size;
    }
    EXPECT(idle == lane->idle.bytes && queued == lane->queued_bytes);
    size_t in_runs = 0;
    for (size_t i = 0; i < COUNT_OF(lane->runs); i++)
        in_runs += lane->runs[i] ? block_at(lane->runs[i])->size : 0;
    EXPECT(in_runs == lane->run_bytes);
    census->busy -= in_runs;
    census->idle -= idle;
    census->cached -= lane->cache.bytes;
    return TENURE_OK;
}

static tenure_status audit_pool(const struct pool *pool, struct census *census) {
    tenure_status status = audit_lane(pool->clean, census);
    if (!status)
        status = audit_lane(pool->vacant, census);
    for (struct lane *lane = lane_after(pool, NULL); lane && !status; lane = lane_after(pool, lane))
        status = audit_lane(lane, census);
    for (const struct region *region = pool->regions; region && !status; region = region->next)
        status = audit_region(region, census);
    for (int slot = 0; slot < MAX_VIEWS && !status; slot++) {
        const struct block *block = pool->views[slot] ? pool->views[slot]->block : NULL;
        if (block) {
            census->stitched += block->size;
            status = audit_used(pool, block, census);
        }
    }
    if (status)
        return status;
    EXPECT(census->idle == 0 && census->cached == 0);
    census->busy -= pool->lodged;
    EXPECT(census->mapped == pool->reserved + pool->lodged && census->busy == census->stitched);
    return TENURE_OK;
}

/* Reading the counts detaches all tallies, which stops the caches too. */
static tenure_status audit_account(struct account *account) {
    tenure_stats stats = account_read(account);
    struct census census = {0};
    size_t reserved = 0;
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool)) {
        census.mapped = 0;
        tenure_status status = audit_pool(pool, &census);
        if (status)
            return status;
        reserved += pool->reserved;
    }
    EXPECT(census.live + account->counts[COUNT_ADOPTED] == stats.live_bytes);
    EXPECT(census.indexed == account->index.block_count);
    EXPECT(census.waiting <= stats.waiting_bytes);
    /* What is reserved outside the pools is adopted or deferred; orphans bring their padding. */
    size_t outside = account->counts[COUNT_ADOPTED] + stats.waiting_bytes - census.waiting;
    EXPECT(stats.reserved_bytes - reserved - outside <= account->counts[COUNT_LOST]);
    return TENURE_OK;
}

tenure_status audit_all(void) {
    tenure_status status = TENURE_OK;
    for (struct account *account = account_first(); account && !status;
         account = account_next(account)) {
        /* A fork may have cut a device pool's growth short, and the child never uses that pool. */
        if (account->kind != TENURE_HOST && account->kind != TENURE_SHARED && !driver_is_ready())
            continue;
        lock_acquire(&account->growth);
        lock_acquire(&account->lock);
        status = audit_account(account);
        lock_release(&account->lock);
        lock_release(&account->growth);
    }
    return status;
}
