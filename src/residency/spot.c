#include "residency/spot.h"

#include "growth/stitch.h"
#include "residency/store.h"

struct spot spot_from(struct pool *pool, uintptr_t address) {
    for (; pool; pool = pool_next(pool), address = 0) {
        const struct region *region = pool_maps_pages(pool) ? pool->regions : NULL;
        if (!region)
            continue;
        lock_acquire(&pool->account->lock);
        uintptr_t end = region->range.base + region->range.used_bytes;
        lock_release(&pool->account->lock);
        for (address = larger(address, region->range.base); address < end;
             address += pool->backing->granule) {
            struct page *page = region_page(region, address);
            if (page)
                return (struct spot){pool, page, address, region_page_bytes(region, page)};
        }
    }
    return (struct spot){0};
}

tenure_status spots_on_device(struct account *account, spots_step *act, void *argument) {
    struct context *context;
    tenure_status status = context_choose(account->device, &context);
    return status ? status : spots_in_context(account, context, act, argument);
}

tenure_status spots_in_context(struct account *account, struct context *context, spots_step *act,
                               void *argument) {
    struct context_scope scope;
    if (!context_enter(context, &scope))
        return context_fail(context);
    lock_acquire(&account->growth);
    store_begin_copies(context);
    tenure_status status = act(account, context, argument);
    store_end_copies();
    lock_release(&account->growth);
    context_leave(&scope);
    return status;
}

void spot_unmap(struct spot spot) {
    struct page *page = spot.page;
    if (page->saved && !page->unmapped && stitch_withdraw_page(spot.pool, page))
        page->unmapped = spot.pool->backing->pages->destroy(spot.address, spot.bytes, page->handle);
}

tenure_status spot_make(struct spot spot) {
    const struct backing *backing = spot.pool->backing;
    uint64_t handle;
    tenure_status status = backing->pages->create(backing, spot.address, spot.bytes, &handle);
    if (status)
        return status;
    lock_acquire(&spot.pool->account->lock);
    spot.page->handle = handle;
    lock_release(&spot.pool->account->lock);
    spot.page->unmapped = false;
    return TENURE_OK;
}

tenure_status spot_fill(struct spot spot) {
    const struct backing *backing = spot.pool->backing;
    tenure_status status = backing->pages->open(backing, spot.address, spot.bytes);
    if (status || (status = stitch_restore_page(spot.pool, spot.page)))
        return status;
    return spot.page->copy
               ? store_queue_copy(UPLOAD, spot.address, spot.page->copy, spot.bytes)
               : driver_check(cuda.set_bytes_async(spot.address, 0, spot.bytes, CU_STREAM_LEGACY),
                              "cuMemsetD8Async");
}

void spot_forget_copy(struct spot spot) {
    assert(!spot.page->unmapped);
    spot.page->saved = false;
    spot.page->copy = spot.page->discardable_bytes = 0;
}

void spot_give_frame(struct spot spot, uint64_t frame, bool on_host) {
    struct page *page = spot.page;
    lock_acquire(&spot.pool->account->lock);
    page->handle = frame;
    lock_release(&spot.pool->account->lock);
    page->on_host = on_host;
    page->adrift = page->stale = true;
}

bool spot_loosen(struct spot spot) {
    struct page *page = spot.page;
    if (page->stale && stitch_withdraw_page(spot.pool, page) &&
        spot.pool->backing->pages->unalias(spot.address, spot.bytes)) {
        page->stale = false;
        page->bare = true;
    }
    return !page->stale;
}

tenure_status spot_moor(struct spot spot) {
    const struct backing *backing = spot.pool->backing;
    struct page *page = spot.page;
    if (!spot_loosen(spot))
        return fail(TENURE_DRIVER_ERROR, "cuMemUnmap failed");
    tenure_status status =
        page->bare ? backing->pages->alias(spot.address, spot.bytes, page->handle) : TENURE_OK;
    if (status)
        return status;
    page->bare = false;
    if (!(status = backing->pages->open(backing, spot.address, spot.bytes)))
        status = stitch_restore_page(spot.pool, page);
    page->adrift = status;
    return status;
}
