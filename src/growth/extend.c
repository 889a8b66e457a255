#include "growth/extend.h"

#include "pool/cache.h"
#include "pool/idle.h"
#include "reuse/burial.h"
#include "reuse/receive.h"

#include <stdlib.h>

static struct region *region_of_range(struct range *range) {
    return CONTAINER_OF(range, struct region, range);
}

/* Locating an address takes time for each stretch back to its block's start, and a vacant block can
 * span a terabyte. Words that only look like pointers often fall there. */
static bool is_in_large_vacancy(const struct pool *pool, uintptr_t address) {
    const struct bins *vacant = pool_maps_pages(pool) ? &pool->vacant->idle : NULL;
    for (const struct block *each = vacant ? bins_first(vacant) : NULL; each && each->size >= GIB;
         each = bins_next(vacant, each))
        if (address - block_address(each) < each->size)
            return true;
    return false;
}

static struct block *find_block(struct range *range, uintptr_t address) {
    struct block *block = index_find(&range->account->index, address);
    if (!block && is_in_large_vacancy(region_of_range(range)->pool, address))
        return NULL;
    if (!block)
        block = span_locate(&region_of_range(range)->span, address);
    return block->state == BLOCK_TAKEN && cache_disclaim(block) ? block : NULL;
}

static struct deferred *free_block(struct range *range, struct block *block, bool safe) {
    pool_receive(region_of_range(range)->pool, block, safe);
    return NULL;
}

static void evict(struct range *range) {
    slabs_bury(region_of_range(range)->pool);
}

static tenure_status enter(struct region *region) {
    struct pool *pool = region->pool;
    struct account *account = pool->account;
    if (!spares_reserve(&account->spares, 1))
        return fail_bookkeeping();
    struct block *whole = spares_take(&account->spares, region->range.base, region->range.bytes);
    whole->region = (uint32_t)(region - TABLE_ITEM(region_table, struct region, 0));
    bool has_span = span_init(&region->span, whole);
    if (!has_span || !range_add(&region->range)) {
        spares_put(&account->spares, whole);
        return has_span ? range_fail_overlap(region->range.base) : fail_bookkeeping();
    }
    region->next = pool->regions;
    pool->regions = region;
    if (pool_maps_pages(pool))
        idle_add(pool->vacant, whole, 0);
    else
        idle_add_fresh(pool->clean, whole);
    return TENURE_OK;
}

tenure_status pool_extend(struct pool *pool, uintptr_t base, size_t bytes, struct context *home) {
    assert(lock_is_held(&pool->account->growth));
    static const struct range_calls calls = {
        .find = find_block, .free = free_block, .evict = evict};
    if (!range_make_way(base, bytes))
        return range_fail_overlap(base);
    struct region *region = region_take_spare();
    if (!region)
        return fail_bookkeeping();
    *region = (struct region){
        .pool = pool,
        .home = home,
        .used_at = clock_milliseconds(),
        .range = {.base = base,
                  .unforkable = pool->backing->slabs &&
                                pool->backing->slabs->life == OUTLIVES_CONTEXT_BUT_NOT_FORK,
                  .bytes = bytes,
                  .account = pool->account,
                  .context = pool_dies_with_context(pool) ? home : NULL,
                  .calls = &calls}};
    tenure_status status;
    if (pool_maps_pages(pool) &&
        !(region->pages = calloc(bytes / pool->backing->granule + 1, sizeof *region->pages))) {
        status = fail_bookkeeping();
    } else {
        lock_acquire(&pool->account->lock);
        status = enter(region);
        lock_release(&pool->account->lock);
    }
    if (status)
        region_recycle(region);
    return status;
}
