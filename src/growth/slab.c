#include "growth/slab.h"

#include "backing/host_memory.h"
#include "growth/extend.h"
#include "pool/lane.h"
#include "pool/region.h"

static tenure_status create(struct pool *pool, struct context *context, size_t bytes) {
    const struct slab_calls *slabs = pool->backing->slabs;
    struct context_scope scope;
    if (!context_enter(context, &scope))
        return context_fail(context);
    uintptr_t base;
    tenure_status status = slabs->create(pool->backing, context, bytes, &base);
    /* Stalling is the price of undoing a slab that could not be entered. */
    if (!status && (status = pool_extend(pool, base, bytes, context)))
        slabs->destroy(base, bytes, true);
    context_leave(&scope);
    return status;
}

tenure_status slab_add(struct pool *pool, struct context *context, size_t bytes) {
    assert(lock_is_held(&pool->account->growth));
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
    account_lower(account, COUNT_WAITING, entry->bytes);
    account_lower(account, COUNT_RESERVED, entry->bytes);
    lock_release(&account->lock);
    region_recycle(region);
}

size_t slabs_release(struct pool *pool, size_t wanted, uint64_t before) {
    assert(lock_is_held(&pool->account->growth));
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
        account_raise(account, COUNT_WAITING, region->range.bytes);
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
    struct context *home = region && !region->pool->backing->stays_pinned ? region->home : NULL;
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
