#include "residency/split.h"

#include "growth/pages.h"
#include "growth/stitch.h"
#include "residency/spot.h"
#include "residency/store.h"

/* No page has more granules than this, so there are no more stretches of either kind. */
enum { MOST_STRETCHES = 32 };

/* The whole granules of a page that are clean. */
struct idle_parts {
    struct extent extents[MOST_STRETCHES];
    struct block *taken[MOST_STRETCHES];
    int count;
    size_t bytes;
};

/* The account's lock is held. Neighbours in the clean lane are always one block. */
static struct idle_parts find_idle_parts(struct spot spot) {
    struct idle_parts parts = {0};
    size_t granule = spot.pool->backing->granule;
    uintptr_t end = spot.address + spot.bytes;
    if (spot.page->anchored || spot.bytes == granule)
        return parts;
    for (const struct block *block = span_locate(&spot.pool->regions->span, spot.address);
         block && block_address(block) < end && parts.count < MOST_STRETCHES;
         block = block_or_null(block->after)) {
        struct extent part = {round_up(larger(block_address(block), spot.address), granule),
                              round_down(smaller(block_end(block), end), granule)};
        if (extent_bytes(part) && lane_claims(spot.pool->clean, block, CLAIM_IDLE)) {
            parts.extents[parts.count++] = part;
            parts.bytes += extent_bytes(part);
        }
    }
    return parts;
}

/* Tenants' blocks become clean only behind the gate, so this goes by the size of the pages. */
bool split_may_gain(struct account *account) {
    bool any = false;
    lock_acquire(&account->growth);
    FOR_EACH_PAGE (spot, account)
        any |= !spot.page->anchored && spot.bytes > spot.pool->backing->granule;
    lock_release(&account->growth);
    return any;
}

size_t split_gain(struct account *account) {
    size_t bytes = 0;
    lock_acquire(&account->growth);
    FOR_EACH_PAGE (spot, account) {
        lock_acquire(&account->lock);
        bytes += find_idle_parts(spot).bytes;
        lock_release(&account->lock);
    }
    lock_release(&account->growth);
    return bytes;
}

static bool take_idle_parts(struct spot spot, struct idle_parts *parts) {
    struct pool *pool = spot.pool;
    lock_acquire(&pool->account->lock);
    *parts = find_idle_parts(spot);
    bool takes =
        parts->count &&
        spares_reserve(&pool->account->spares, RECORDS_PER_TAKE * (uint32_t)parts->count) &&
        stitch_tear_all(pool, spot.page);
    for (int i = 0; takes && i < parts->count; i++) {
        struct extent part = parts->extents[i];
        parts->taken[i] = idle_take(pool, span_locate(&pool->regions->span, part.start), part.start,
                                    extent_bytes(part));
    }
    lock_release(&pool->account->lock);
    return takes;
}

/* What lies before the idle part with that number, or after the last. It may be empty. */
static struct extent kept_part(struct spot spot, const struct idle_parts *parts, int number) {
    return (struct extent){number ? parts->extents[number - 1].end : spot.address,
                           number < parts->count ? parts->extents[number].start
                                                 : spot.address + spot.bytes};
}

/* The page is gone, and each kept part becomes a saved page of its own. */
static void replace(struct spot spot, const struct idle_parts *parts, uintptr_t buffer) {
    struct pool *pool = spot.pool;
    lock_acquire(&pool->account->lock);
    for (uint32_t i = spot.page->granules; i; i--)
        spot.page[i - 1] = (struct page){0};
    for (int i = 0; i <= parts->count; i++) {
        struct extent kept = kept_part(spot, parts, i);
        if (!extent_bytes(kept))
            continue;
        pages_enter(pool->regions, kept.start, extent_bytes(kept), 0);
        struct page *page = region_page(pool->regions, kept.start);
        page->saved = page->unmapped = true;
        page->copy = buffer + (kept.start - spot.address);
    }
    for (int i = 0; i < parts->count; i++)
        idle_add(pool->vacant, parts->taken[i], 0);
    pool->reserved -= parts->bytes;
    account_lower(pool->account, COUNT_RESERVED, parts->bytes);
    tenants_lose_clean(pool->account, NULL, parts->bytes);
    lock_release(&pool->account->lock);
}

static void put_back(struct pool *pool, const struct idle_parts *parts) {
    lock_acquire(&pool->account->lock);
    for (int i = 0; i < parts->count; i++)
        idle_add(pool->clean, parts->taken[i], 0);
    lock_release(&pool->account->lock);
}

static tenure_status copy_kept_parts(struct spot spot, const struct idle_parts *parts,
                                     uintptr_t buffer) {
    tenure_status status = TENURE_OK;
    for (int i = 0; i <= parts->count && !status; i++) {
        struct extent kept = kept_part(spot, parts, i);
        if (extent_bytes(kept))
            status = store_queue_copy(DOWNLOAD, buffer + (kept.start - spot.address), kept.start,
                                      extent_bytes(kept));
    }
    return store_await_copies(status);
}

static tenure_status restore_kept_parts(struct spot whole, const struct idle_parts *parts) {
    struct spot spots[MOST_STRETCHES + 1];
    int count = 0;
    tenure_status status = TENURE_OK;
    for (int i = 0; i <= parts->count && !status; i++) {
        struct extent kept = kept_part(whole, parts, i);
        if (!extent_bytes(kept))
            continue;
        struct spot spot = spots[count++] =
            (struct spot){whole.pool, region_page(whole.pool->regions, kept.start), kept.start,
                          extent_bytes(kept)};
        if (!(status = spot_make(spot)))
            status = spot_fill(spot);
    }
    status = store_await_copies(status);
    while (!status && count)
        spot_forget_copy(spots[--count]);
    return status;
}

struct splitting {
    size_t wanted, released;
    bool stranded;
};

/* The card may be quite full, so what is kept goes through the host. */
static tenure_status split(struct account *account, struct context *context, void *argument) {
    struct splitting *splitting = argument;
    uintptr_t buffer = 0;
    tenure_status status = TENURE_OK;
    FOR_EACH_PAGE (spot, account) {
        struct idle_parts parts;
        if (status || splitting->released >= splitting->wanted)
            break;
        if (!take_idle_parts(spot, &parts))
            continue;
        const struct backing *backing = spot.pool->backing;
        if ((!buffer && (status = store_add(context->device, backing->largest_page, &buffer))) ||
            (status = copy_kept_parts(spot, &parts, buffer)) ||
            !stitch_forget_page(spot.pool, spot.page) ||
            !backing->pages->destroy(spot.address, spot.bytes, spot.page->handle)) {
            put_back(spot.pool, &parts);
            continue;
        }
        replace(spot, &parts, buffer);
        splitting->released += parts.bytes;
        status = restore_kept_parts(spot, &parts);
        splitting->stranded = status;
    }
    return status;
}

size_t split_pages_of(struct account *account, size_t wanted, bool *stranded) {
    struct splitting splitting = {.wanted = wanted};
    spots_on_device(account, split, &splitting);
    *stranded = splitting.stranded;
    if (!splitting.stranded)
        store_empty();
    return splitting.released;
}
