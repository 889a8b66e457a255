#include "pool/region.h"

#include "pool/cache.h"
#include "pool/idle.h"
#include "pool/slab.h"
#include "pool/waiting.h"

#include <stdlib.h>

DEFINE_TABLE(region_table, struct region, 1U << 20)

STATIC_LOCK(spares_lock, LOCK_LIST)
static struct region *spares;

static struct region *region_of_range(struct range *range) {
    return CONTAINER_OF(range, struct region, range);
}

static struct block *find_block(struct range *range, uintptr_t address) {
    struct block *block = index_find(&range->account->index, address);
    if (!block)
        block = span_locate(&region_of_range(range)->span, address);
    return block->state == BLOCK_TAKEN && cache_disclaim(block) ? block : NULL;
}

static struct deferred *free_block(struct range *range, struct block *block, bool safe) {
    waiting_receive(region_of_range(range)->pool, block, safe);
    return NULL;
}

static void evict(struct range *range) {
    slabs_bury(region_of_range(range)->pool);
}

static struct region *take_spare(void) {
    lock_acquire(&spares_lock);
    struct region *region = spares;
    if (region)
        spares = region->next;
    lock_release(&spares_lock);
    uint32_t number = region ? 0 : table_extend(&region_table, 1);
    return number ? TABLE_ITEM(region_table, struct region, number) : region;
}

void region_recycle(struct region *region) {
    span_destroy(&region->span);
    free(region->pages);
    lock_acquire(&spares_lock);
    region->next = spares;
    spares = region;
    lock_release(&spares_lock);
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

tenure_status region_add(struct pool *pool, uintptr_t base, size_t bytes, struct context *home) {
    static const struct range_calls calls = {
        .find = find_block, .free = free_block, .evict = evict};
    if (!range_make_way(base, bytes))
        return range_fail_overlap(base);
    struct region *region = take_spare();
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

void region_remove(struct region *region) {
    struct region **link = &region->pool->regions;
    while (*link != region)
        link = &(*link)->next;
    *link = region->next;
    region->pool->reserved -= region->range.bytes;
    range_remove(&region->range);
}

struct page *region_page(const struct region *region, uintptr_t address) {
    const struct page *granule =
        &region->pages[(address - region->range.base) / region->pool->backing->granule];
    return granule->granules ? &region->pages[granule->first] : NULL;
}

uintptr_t region_page_start(const struct region *region, const struct page *page) {
    return region->range.base + page->first * region->pool->backing->granule;
}

size_t region_page_bytes(const struct region *region, const struct page *page) {
    return page->granules * region->pool->backing->granule;
}

struct extent region_whole_pages(const struct region *region, struct extent bytes) {
    if (!extent_bytes(bytes))
        return bytes;
    const struct page *first = region_page(region, bytes.start);
    const struct page *beyond = region_page(region, bytes.end);
    uintptr_t start = region_page_start(region, first);
    return (struct extent){.start = start == bytes.start ? start
                                                         : start + region_page_bytes(region, first),
                           .end = beyond ? region_page_start(region, beyond) : bytes.end};
}
