#include "residency/move.h"

#include "backing/host_memory.h"
#include "growth/pages.h"
#include "growth/stitch.h"
#include "residency/marks.h"
#include "residency/store.h"

/* The store grows by this much, so that one piece is pinned while the last is being filled. */
#define PIECE_BYTES GIB

/* The host keeps room for so many pieces, since the ranks of a job ask for theirs at once, and a
 * piece is this share of its memory at most. */
enum { SPARE_PIECES = 8, PIECES_IN_HOST = 256 };

static size_t largest_piece(void) {
    return smaller(PIECE_BYTES, host_total_bytes(NO_SWAP) / PIECES_IN_HOST);
}

static tenure_status check_host(size_t bytes) {
    return bytes ? host_check_available(bytes + SPARE_PIECES * largest_piece(), NO_SWAP)
                 : TENURE_OK;
}

/* ---- Walking over pages ---------------------------------------------------------------------- */

/* A page of an account whose growth lock is held. */
struct spot {
    struct pool *pool;
    struct page *page; /* NULL past the last */
    uintptr_t address;
    size_t bytes;
};

static struct spot first_from(struct pool *pool, uintptr_t address) {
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

#define FOR_EACH_PAGE(spot, account)                                                               \
    for (struct spot spot = first_from(pool_first(account), 0); (spot).page;                       \
         (spot) = first_from((spot).pool, (spot).address + (spot).bytes))

/* One device's part of a move: its growth lock is held, and one of its contexts is current. */
typedef tenure_status step(struct account *account, struct context *context, void *argument);

static bool has_pages(struct account *account) {
    lock_acquire(&account->growth);
    bool any = account->kind == TENURE_DEVICE && first_from(pool_first(account), 0).page;
    lock_release(&account->growth);
    return any;
}

static tenure_status on_device(struct account *account, step *act, void *argument) {
    struct context *context;
    struct context_scope scope;
    tenure_status status = context_choose(account->device, &context);
    if (status || !context_enter(context, &scope))
        return status ? status : context_fail(context);
    lock_acquire(&account->growth);
    status = act(account, context, argument);
    lock_release(&account->growth);
    context_leave(&scope);
    return status;
}

static tenure_status on_each_device(step *act, void *argument) {
    tenure_status status = TENURE_OK;
    for (struct account *each = account_first(); each && !status; each = account_next(each))
        if (has_pages(each))
            status = on_device(each, act, argument);
    return status;
}

/* For what needs no context, and so cannot fail. */
static void on_each_page(void (*act)(struct spot)) {
    for (struct account *each = account_first(); each; each = account_next(each)) {
        if (each->kind != TENURE_DEVICE)
            continue;
        lock_acquire(&each->growth);
        CUstreamCaptureMode mode = driver_relax();
        FOR_EACH_PAGE (spot, each)
            act(spot);
        driver_unrelax(mode);
        lock_release(&each->growth);
    }
}

/* ---- One page -------------------------------------------------------------------------------- */

static tenure_status queue_copy(uintptr_t target, uintptr_t source, size_t bytes) {
    return driver_check(cuda.copy_async(target, source, bytes, CU_STREAM_LEGACY), "cuMemcpyAsync");
}

/* Also after a failure, since the copies before it still use their pages. */
static tenure_status await_copies(tenure_status status) {
    CUresult result = cuda.stream_synchronize(CU_STREAM_LEGACY);
    if (result)
        cuda.context_synchronize();
    return status ? status : driver_check(result, "cuStreamSynchronize");
}

/* If the driver refuses, the page stays on the card. */
static void unmap(struct spot spot) {
    struct page *page = spot.page;
    if (page->saved && !page->unmapped && stitch_withdraw_page(spot.pool, page))
        page->unmapped = spot.pool->backing->pages->destroy(spot.address, spot.bytes, page->handle);
}

static tenure_status make(struct spot spot) {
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

static tenure_status fill(struct spot spot) {
    const struct backing *backing = spot.pool->backing;
    tenure_status status = backing->pages->open(backing, spot.address, spot.bytes);
    if (status || (status = stitch_restore_page(spot.pool, spot.page)))
        return status;
    return spot.page->copy
               ? queue_copy(spot.address, spot.page->copy, spot.bytes)
               : driver_check(cuda.set_bytes_async(spot.address, 0, spot.bytes, CU_STREAM_LEGACY),
                              "cuMemsetD8Async");
}

static void forget_copy(struct spot spot) {
    assert(!spot.page->unmapped);
    spot.page->saved = false;
    spot.page->copy = spot.page->discardable_bytes = 0;
}

/* ---- All pages ------------------------------------------------------------------------------- */

static size_t bytes_to_copy(struct spot spot) {
    return spot.page->anchored || spot.page->discardable_bytes >= spot.bytes ? 0 : spot.bytes;
}

static tenure_status measure(struct account *account, struct context *context, void *total) {
    (void)context;
    marks_count_discardable(account);
    FOR_EACH_PAGE (spot, account)
        *(size_t *)total += bytes_to_copy(spot);
    return TENURE_OK;
}

static size_t piece_bytes_from(struct spot spot) {
    size_t bytes = 0;
    for (size_t most = larger(largest_piece(), 1); spot.page && bytes < most;
         spot = first_from(spot.pool, spot.address + spot.bytes))
        bytes += bytes_to_copy(spot);
    return bytes;
}

static tenure_status save(struct account *account, struct context *context, void *unused) {
    (void)unused;
    tenure_status status = TENURE_OK;
    uintptr_t next = 0;
    size_t left = 0;
    FOR_EACH_PAGE (spot, account) {
        size_t bytes = bytes_to_copy(spot);
        if (bytes && !left &&
            ((status = check_host(left = piece_bytes_from(spot))) ||
             (status = store_add(context, left, &next))))
            break;
        if (bytes && (status = queue_copy(next, spot.address, bytes)))
            break;
        spot.page->saved = !spot.page->anchored;
        spot.page->copy = bytes ? next : 0;
        next += bytes;
        left -= bytes;
    }
    return await_copies(status);
}

tenure_status move_out(void) {
    size_t total = 0;
    tenure_status status = on_each_device(measure, &total);
    if (!status && !(status = check_host(total)))
        status = on_each_device(save, NULL);
    on_each_page(status ? forget_copy : unmap);
    if (status)
        store_empty();
    return status;
}

static tenure_status fail_for_room(const struct account *account, size_t needed,
                                   size_t free_bytes) {
    return fail(TENURE_OUT_OF_MEMORY, "%s is needed on device %d, and %s is free",
                SIZE_TEXT(needed), account->device, SIZE_TEXT(free_bytes));
}

/* Asking first keeps a return that cannot succeed from taking the card from its neighbours. */
static tenure_status check_room(struct account *account, struct context *context, void *full) {
    size_t needed = 0;
    FOR_EACH_PAGE (spot, account)
        needed += spot.page->unmapped ? spot.bytes : 0;
    size_t free_bytes = device_free_bytes(context);
    if (needed <= free_bytes)
        return TENURE_OK;
    *(int *)full = account->device;
    return fail_for_room(account, needed, free_bytes);
}

static tenure_status restore(struct account *account, struct context *context, void *full) {
    (void)context;
    tenure_status status = TENURE_OK;
    FOR_EACH_PAGE (spot, account)
        if (spot.page->saved &&
            ((spot.page->unmapped && (status = make(spot))) || (status = fill(spot))))
            break;
    if (status == TENURE_OUT_OF_MEMORY)
        *(int *)full = account->device;
    return await_copies(status);
}

tenure_status move_in(int *full) {
    *full = NO_DEVICE;
    tenure_status status = on_each_device(check_room, full);
    if (!status)
        status = on_each_device(restore, full);
    on_each_page(status ? unmap : forget_copy);
    return status;
}

tenure_pause_info move_count(struct account *account) {
    tenure_pause_info info = {0};
    size_t gone = 0;
    lock_acquire(&account->growth);
    FOR_EACH_PAGE (spot, account) {
        if (spot.page->saved)
            *(spot.page->copy ? &info.saved_bytes : &info.discarded_bytes) += spot.bytes;
        gone += spot.page->unmapped ? spot.bytes : 0;
    }
    lock_acquire(&account->lock);
    info.staying_bytes =
        excess(account->counts[COUNT_RESERVED], account->counts[COUNT_LOST] + gone);
    lock_release(&account->lock);
    lock_release(&account->growth);
    return info;
}

/* ---- Splitting a page ------------------------------------------------------------------------ */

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
bool move_would_split(struct account *account) {
    bool any = false;
    lock_acquire(&account->growth);
    FOR_EACH_PAGE (spot, account)
        any |= !spot.page->anchored && spot.bytes > spot.pool->backing->granule;
    lock_release(&account->growth);
    return any;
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
            status =
                queue_copy(buffer + (kept.start - spot.address), kept.start, extent_bytes(kept));
    }
    return await_copies(status);
}

static tenure_status restore_kept_parts(struct spot whole) {
    tenure_status status = TENURE_OK;
    uintptr_t end = whole.address + whole.bytes;
    for (int pass = 0; pass < 2 && !status; pass++) {
        for (struct spot spot = first_from(whole.pool, whole.address);
             spot.pool == whole.pool && spot.address < end && !status;
             spot = first_from(spot.pool, spot.address + spot.bytes)) {
            if (pass)
                forget_copy(spot);
            else if (!(status = make(spot)))
                status = fill(spot);
        }
        if (!pass)
            status = await_copies(status);
    }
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
        if ((!buffer && (status = store_add(context, backing->largest_page, &buffer))) ||
            (status = copy_kept_parts(spot, &parts, buffer)) ||
            !stitch_forget_page(spot.pool, spot.page) ||
            !backing->pages->destroy(spot.address, spot.bytes, spot.page->handle)) {
            put_back(spot.pool, &parts);
            continue;
        }
        replace(spot, &parts, buffer);
        splitting->released += parts.bytes;
        status = restore_kept_parts(spot);
        splitting->stranded = status;
    }
    return status;
}

size_t move_split(struct account *account, size_t wanted, bool *stranded) {
    struct splitting splitting = {.wanted = wanted};
    on_device(account, split, &splitting);
    *stranded = splitting.stranded;
    if (!splitting.stranded)
        store_empty();
    return splitting.released;
}
