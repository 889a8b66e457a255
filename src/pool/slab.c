#include "pool/slab.h"

#include "backing/host_memory.h"
#include "pool/adopt.h"
#include "pool/cache.h"
#include "pool/idle.h"
#include "pool/loan.h"

static tenure_status create(struct pool *pool, struct context *context, size_t bytes) {
    const struct slab_calls *slabs = pool->backing->slabs;
    struct context_scope scope;
    if (!context_enter(context, &scope))
        return context_fail(context);
    uintptr_t base;
    tenure_status status = slabs->create(pool->backing, context, bytes, &base);
    /* Stalling is the price of undoing a slab that could not be entered. */
    if (!status && (status = region_add(pool, base, bytes, context)))
        slabs->destroy(base, bytes, true);
    context_leave(&scope);
    return status;
}

tenure_status slab_add(struct pool *pool, struct context *context, size_t bytes) {
    lock_release(&pool->account->lock);
    tenure_status status = create(pool, context, bytes);
    lock_acquire(&pool->account->lock);
    return status;
}

static void free_slab(struct deferred *entry, bool alive) {
    struct region *region = CONTAINER_OF(entry, struct region, release);
    struct account *account = region->range.account;
    region->pool->backing->slabs->destroy(region->range.base, region->range.bytes, alive);
    lock_acquire(&account->lock);
    account->waiting -= entry->bytes;
    account->reserved -= entry->bytes;
    lock_release(&account->lock);
    region_recycle(region);
}

size_t slabs_release(struct pool *pool, size_t wanted, uint64_t before) {
    struct account *account = pool->account;
    struct bins *clean = &pool->clean->idle;
    size_t released = 0;
    if (!deferred_can_drain())
        return 0; /* they would only be out of use until it can */
    lock_acquire(&account->lock);
    for (struct block *block = bins_first(clean), *next;
         block && block->size >= pool->backing->granule && released < wanted; block = next) {
        next = bins_next(clean, block);
        struct region *region = region_of(block);
        if (block->before || block->after || region->used_at >= before)
            continue;
        bins_remove(clean, block);
        spares_put(&account->spares, block);
        region_remove(region);
        account->waiting += region->range.bytes;
        released += region->range.bytes;
        region->release = (struct deferred){
            .run = free_slab, .context = region->home, .bytes = region->range.bytes};
        deferred_add(&region->release);
    }
    lock_release(&account->lock);
    return released;
}

/* The pinned slab that holds the address, if its context has died. It stays in its pool for as long
 * as the caller holds the growth lock. */
static struct region *find_unpinned(uintptr_t address) {
    struct range *range = range_lock(address);
    if (!range)
        return NULL;
    bool outlives = range->account->kind == TENURE_PINNED && !range->adopted && !range->context;
    struct region *region = outlives ? CONTAINER_OF(range, struct region, range) : NULL;
    struct context *home = region ? region->home : NULL;
    lock_release(&range->account->lock);
    return home && context_is_dead(home) ? region : NULL;
}

static tenure_status pin_again(struct region *region, struct context *context) {
    struct context_scope scope;
    if (!context_enter(context, &scope))
        return context_fail(context);
    CUresult result = host_pin(region->range.base, region->range.bytes, false);
    context_leave(&scope);
    if (result)
        return host_fail_to_pin(result, "cuMemHostRegister", region->range.bytes);
    atomic_store(&region->home, context);
    return TENURE_OK;
}

tenure_status slab_revive(uintptr_t address, struct context *context) {
    if (!find_unpinned(address))
        return TENURE_OK;
    struct account *account = account_at(account_number(TENURE_PINNED, NO_DEVICE));
    lock_acquire(&account->growth);
    struct region *region = find_unpinned(address);
    tenure_status status = region ? pin_again(region, context) : TENURE_OK;
    lock_release(&account->growth);
    return status;
}

tenure_status slab_revive_if_possible(uintptr_t address) {
    struct context *context;
    if (!driver_is_ready() || !account_at(account_number(TENURE_PINNED, NO_DEVICE)) ||
        !find_unpinned(address))
        return TENURE_OK;
    tenure_status status = context_current(&context);
    if (status || (!context && !(context = context_in_use(NO_DEVICE))))
        return status;
    return slab_revive(address, context);
}

static struct block *first_block(const struct region *region) {
    return span_locate(&region->span, region->range.base);
}

static void bury_block(struct region *region, struct block *block) {
    struct account *account = region->range.account;
    if (block->exported)
        loan_forget(block);
    block->exported = false;
    if (block->state == BLOCK_TAKEN) {
        index_remove(&account->index, block);
        store_relaxed(&block->holder, 0);
        adopt_orphan(account, block, region->home);
        return;
    }
    if (block->state == BLOCK_IDLE) {
        bins_remove(&lane_of(block)->idle, block);
    } else {
        fences_clear(&block->fences);
        account->waiting -= block->size;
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
    for (struct lane *lane = lane_first(pool); lane; lane = lane->next) {
        cache_flush(lane);
        lane->queue = 0;
        lane->queued_bytes = 0;
    }
}

void slabs_bury(struct pool *pool) {
    close_caches(pool);
    range_begin_replacing();
    for (struct region *region; (region = pool->regions);) {
        region_remove(region);
        pool->account->reserved -= region->range.bytes;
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
