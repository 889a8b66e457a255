#include "pool/view.h"

#include "pool/waiting.h"

#include <stdlib.h>

/* A view takes a millisecond or two to make. Keeping each this long bounds that work to about 1% of
 * the time in a program whose pattern never repeats; past that, the pool grows instead. */
#define KEPT_MILLISECONDS 40000

/* ---- Blocks in views ------------------------------------------------------------------------ */

static bool lies_in(const struct holes *holes, uintptr_t start, size_t bytes) {
    for (int i = 0; i < holes->count; i++)
        if (holes->hole[i].extent.start <= start && start + bytes <= holes->hole[i].extent.end)
            return true;
    return false;
}

static bool can_serve(const struct view *view, const struct holes *holes, size_t size) {
    if (view->block || view->torn || view->seam.bytes < size)
        return false;
    for (const struct extent *piece = view->seam.pieces; size; piece++) {
        size_t bytes = smaller(size, extent_bytes(*piece));
        if (!lies_in(holes, piece->start, bytes))
            return false;
        size -= bytes;
    }
    return true;
}

/* The view's first `size` bytes are usable. Returns NULL for lack of records. */
static struct block *claim(struct view *view, size_t size) {
    struct pool *pool = view->pool;
    struct spares *spares = &pool->account->spares;
    if (!spares_reserve(spares, MAX_PIECES * RECORDS_PER_TAKE + 1))
        return NULL;
    struct block *block = spares_take(spares, view->range.base, size);
    block->state = BLOCK_BUSY;
    block->region = view->slot;
    block->stitched = true;
    block->reused = false;
    for (int i = 0; size; i++) {
        struct extent piece = view->seam.pieces[i];
        size_t bytes = smaller(size, extent_bytes(piece));
        struct block *first = span_locate(&pool->regions->span, piece.start);
        view->claimed[i] = idle_take(pool, first, piece.start, bytes);
        block->reused |= view->claimed[i]->reused;
        size -= bytes;
    }
    view->used_at = clock_milliseconds();
    return view->block = block;
}

static void unclaim(struct view *view, struct lane *lane, uint64_t ticket) {
    for (int i = 0; i < MAX_PIECES && view->claimed[i]; i++) {
        idle_add(lane, view->claimed[i], ticket);
        view->claimed[i] = NULL;
    }
    spares_put(&lane->account->spares, view->block);
    view->block = NULL;
    view->timeline = lane->timeline;
    view->ticket = ticket;
}

struct block *view_reuse(struct lane *own, const struct holes *holes, size_t size) {
    for (int slot = 0; slot < own->pool->view_slots; slot++) {
        struct view *view = own->pool->views[slot];
        if (view && can_serve(view, holes, size))
            return claim(view, size);
    }
    return NULL;
}

uintptr_t view_translate(const struct pool *pool, const struct block *block, uintptr_t address) {
    size_t offset = address - block_address(block);
    const struct extent *piece = pool->views[block->region]->seam.pieces;
    for (; offset >= extent_bytes(*piece); piece++)
        offset -= extent_bytes(*piece);
    return piece->start + offset;
}

SLOW_PATH void view_settle(struct lane *lane, struct block *block, uint64_t ticket) {
    unclaim(lane->pool->views[block->region], lane, ticket);
}

static struct block *find_block(struct range *range, uintptr_t address) {
    struct block *block = CONTAINER_OF(range, struct view, range)->block;
    return block && block->state == BLOCK_TAKEN && address < block_end(block) ? block : NULL;
}

static struct deferred *free_block(struct range *range, struct block *block, bool safe) {
    waiting_receive(CONTAINER_OF(range, struct view, range)->pool, block, safe);
    return NULL;
}

/* ---- Making and unmapping views ------------------------------------------------------------- */

static void add_piece(struct seam *seam, const struct region *region, struct extent pages,
                      size_t size) {
    if (!extent_bytes(pages) || seam->bytes >= size)
        return;
    if (extent_bytes(pages) > size - seam->bytes) {
        const struct page *last = region_page(region, pages.start + (size - seam->bytes) - 1);
        pages.end = region_page_start(region, last) + region_page_bytes(region, last);
    }
    seam->pieces[seam->count++] = pages;
    seam->bytes += extent_bytes(pages);
}

/* The hole at the top comes last, since that is the one that growth extends. */
struct seam view_plan(struct lane *own, const struct holes *holes, size_t size) {
    const struct region *region = own->pool->regions;
    uintptr_t end = idle_grower(own)->area.top;
    struct extent top = {0};
    for (int i = 0; i < holes->count; i++)
        if (holes->hole[i].extent.end == end)
            top = region_whole_pages(region, holes->hole[i].extent);

    struct seam seam = {0};
    for (int i = 0; i < holes->count && seam.count < MAX_PIECES - 1; i++)
        if (holes->hole[i].extent.end != end && seam.bytes + extent_bytes(top) < size)
            add_piece(&seam, region, region_whole_pages(region, holes->hole[i].extent), size);
    add_piece(&seam, region, top, size);
    return seam;
}

/* One of a view's places for a page. */
struct place {
    struct page *page; /* NULL where the pool has none any more */
    bool mapped;       /* this page is mapped here */
    uintptr_t address;
    size_t bytes;
};

static bool is_in_view(const struct page *page, unsigned slot) {
    return page->views[slot / 64] >> slot % 64 & 1;
}

static struct place place_at(const struct view *view, size_t offset) {
    const struct region *region = view->pool->regions;
    struct place place = {.address = view->range.base + offset,
                          .bytes = view->pool->backing->granule};
    const struct extent *piece = view->seam.pieces;
    for (; offset >= extent_bytes(*piece); piece++)
        offset -= extent_bytes(*piece);
    place.page = region_page(region, piece->start + offset);
    place.mapped = place.page && is_in_view(place.page, view->slot);
    if (place.page && region_page_start(region, place.page) == piece->start + offset &&
        region_page_bytes(region, place.page) <= extent_bytes(*piece) - offset)
        place.bytes = region_page_bytes(region, place.page);
    return place;
}

static bool unmap_place(const struct view *view, struct place place) {
    if (!view->pool->backing->pages->unalias(place.address, place.bytes))
        return false;
    place.page->views[view->slot / 64] &= ~(UINT64_C(1) << view->slot % 64);
    return true;
}

static tenure_status map_all(const struct view *view) {
    const struct backing *backing = view->pool->backing;
    struct place place;
    for (size_t offset = 0; offset < view->seam.bytes; offset += place.bytes) {
        place = place_at(view, offset);
        tenure_status status =
            backing->pages->alias(place.address, place.bytes, place.page->handle);
        if (status)
            return status;
        place.page->views[view->slot / 64] |= UINT64_C(1) << view->slot % 64;
    }
    return backing->pages->open(backing, view->range.base, view->seam.bytes);
}

/* The view is torn and no work uses it. If the driver fails, it stays for the next sweep. */
static void destroy(struct view *view) {
    struct pool *pool = view->pool;
    struct place place;
    for (size_t offset = 0; view->range.base && offset < view->seam.bytes; offset += place.bytes) {
        place = place_at(view, offset);
        if (place.mapped && !unmap_place(view, place))
            return;
    }
    lock_acquire(&pool->account->lock);
    if (view->range.bytes)
        range_remove(&view->range);
    pool->views[view->slot] = NULL;
    lock_release(&pool->account->lock);
    if (view->range.base)
        pool->backing->pages->unreserve(view->range.base, view->seam.bytes);
    free(view);
}

/* Tears the view if it has no block, and says whether its last block's work has finished too. */
static bool retire(struct view *view, uint64_t unless_used_since) {
    struct lock *lock = &view->pool->account->lock;
    lock_acquire(lock);
    view->torn |= !view->block && view->used_at < unless_used_since;
    bool unused = view->torn && !view->block;
    struct timeline *timeline = view->timeline;
    uint64_t ticket = view->ticket;
    lock_release(lock);
    return unused && (!timeline || (timeline_poll(timeline, ticket, STREAMS_ONLY) &&
                                    timeline_finished(timeline, ticket)));
}

static int free_slot(const struct pool *pool) {
    int slot = 0;
    while (slot < MAX_VIEWS && pool->views[slot])
        slot++;
    return slot;
}

bool view_sweep(struct pool *pool) {
    uint64_t stale = excess(clock_milliseconds(), KEPT_MILLISECONDS);
    bool full = free_slot(pool) == MAX_VIEWS;
    for (int slot = 0; slot < pool->view_slots; slot++) {
        struct view *view = pool->views[slot];
        if (view && retire(view, full ? stale : 0)) {
            destroy(view);
            full = full && pool->views[slot];
        }
    }
    return free_slot(pool) < MAX_VIEWS;
}

static tenure_status map(struct view *view) {
    const struct backing *backing = view->pool->backing;
    uintptr_t base;
    tenure_status status = backing->pages->reserve(backing, view->seam.bytes, &base);
    if (status)
        return status;
    view->range.base = base;
    return range_make_way(base, view->seam.bytes) ? map_all(view) : range_fail_overlap(base);
}

tenure_status view_create(struct lane *own, const struct seam *seam, size_t size,
                          struct block **block) {
    static const struct range_calls calls = {.find = find_block, .free = free_block};
    struct pool *pool = own->pool;
    struct view *view = malloc(sizeof *view);
    if (!view)
        return fail_bookkeeping();
    *view = (struct view){.range = {.account = pool->account, .calls = &calls},
                          .pool = pool,
                          .slot = (unsigned)free_slot(pool),
                          .seam = *seam};
    if (!(*block = claim(view, size))) {
        free(view);
        return fail_bookkeeping();
    }
    pool->views[view->slot] = view;
    pool->view_slots += view->slot == (unsigned)pool->view_slots;

    lock_release(&pool->account->lock);
    tenure_status status = map(view);
    lock_acquire(&pool->account->lock);

    view->range.used_bytes = view->range.bytes = seam->bytes;
    if (!status && range_add(&view->range)) {
        store_relaxed(&(*block)->address, view->range.base);
        return TENURE_OK;
    }
    view->range.bytes = 0;
    view->torn = true;
    if ((*block)->reused)
        unclaim(view, own, timeline_latest(own->timeline));
    else
        unclaim(view, pool->clean, 0);
    view->timeline = NULL; /* no work has seen its addresses */
    return status ? status : range_fail_overlap(view->range.base);
}

static size_t offset_of_page(const struct view *view, uintptr_t start) {
    size_t offset = 0;
    const struct extent *piece = view->seam.pieces;
    for (; start < piece->start || start >= piece->end; piece++)
        offset += extent_bytes(*piece);
    return offset + (start - piece->start);
}

bool view_forget_page(struct pool *pool, struct page *page) {
    uintptr_t start = region_page_start(pool->regions, page);
    for (int slot = 0; slot < pool->view_slots; slot++) {
        if (!is_in_view(page, (unsigned)slot))
            continue;
        struct view *view = pool->views[slot];
        lock_acquire(&pool->account->lock);
        view->torn = true;
        lock_release(&pool->account->lock);
        if (!unmap_place(view, place_at(view, offset_of_page(view, start))))
            return false;
    }
    return true;
}

tenure_status view_reopen_all(struct pool *pool) {
    tenure_status status = TENURE_OK;
    for (int slot = 0; slot < MAX_VIEWS; slot++) {
        const struct view *view = pool->views[slot];
        struct place place;
        for (size_t offset = 0; view && !status && offset < view->seam.bytes;
             offset += place.bytes) {
            place = place_at(view, offset);
            if (place.mapped)
                status = pool->backing->pages->open(pool->backing, place.address, place.bytes);
        }
    }
    return status;
}
