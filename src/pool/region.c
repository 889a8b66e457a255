#include "pool/region.h"

#include <stdlib.h>

_Atomic uint64_t region_era;

DEFINE_TABLE(region_table, struct region, 1U << 20)

STATIC_LOCK(spares_lock, LOCK_REGIONS)
static struct region *spares;

struct region *region_take_spare(void) {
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

void region_remove(struct region *region) {
    assert(lock_is_held(&region->range.account->lock));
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
