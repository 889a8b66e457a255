#include "growth/stitch.h"

#include "reuse/receive.h"

#include <stdlib.h>

/* A view takes a millisecond or two to make. Keeping each this long bounds that work to about 1% of
 * the time in a program whose pattern never repeats; past that, the pool grows instead. */
#define KEPT_MILLISECONDS 40000

static struct block *find_block(struct range *range, uintptr_t address) {
    struct block *block = CONTAINER_OF(range, struct view, range)->block;
    return block && block->state == BLOCK_TAKEN && address < block_end(block) ? block : NULL;
}

static struct deferred *free_block(struct range *range, struct block *block, bool safe) {
    pool_receive(CONTAINER_OF(range, struct view, range)->pool, block, safe);
    return NULL;
}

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
struct seam stitch_plan(struct lane *own, const struct holes *holes, size_t size) {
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

/* Where a view maps, or would map, one of the pool's pages. */
struct alias {
    struct page *page; /* NULL where the pool has none any more */
    bool mapped;       /* this page is mapped here */
    uintptr_t address;
    size_t bytes;
};

static bool has_bit(const uint64_t *bits, unsigned slot) {
    return bits[slot / 64] >> slot % 64 & 1;
}

static void set_bit(uint64_t *bits, unsigned slot, bool on) {
    bits[slot / 64] = (bits[slot / 64] & ~(UINT64_C(1) << slot % 64)) | (uint64_t)on << slot % 64;
}

static bool is_in_view(const struct page *page, unsigned slot) {
    return has_bit(page->views, slot);
}

static struct alias alias_at(const struct view *view, size_t offset) {
    const struct region *region = view->pool->regions;
    struct alias alias = {.address = view->range.base + offset,
                          .bytes = view->pool->backing->granule};
    const struct extent *piece = view->seam.pieces;
    for (; offset >= extent_bytes(*piece); piece++)
        offset -= extent_bytes(*piece);
    alias.page = region_page(region, piece->start + offset);
    alias.mapped = alias.page && is_in_view(alias.page, view->slot);
    if (alias.page && region_page_start(region, alias.page) == piece->start + offset &&
        region_page_bytes(region, alias.page) <= extent_bytes(*piece) - offset)
        alias.bytes = region_page_bytes(region, alias.page);
    return alias;
}

static bool unmap_alias(const struct view *view, struct alias alias) {
    assert(alias.mapped);
    region_note_unmapping(alias.page);
    if (!has_bit(alias.page->absent, view->slot) &&
        !view->pool->backing->pages->unalias(alias.address, alias.bytes))
        return false;
    set_bit(alias.page->views, view->slot, false);
    set_bit(alias.page->absent, view->slot, false);
    return true;
}

static tenure_status map_all(const struct view *view) {
    const struct backing *backing = view->pool->backing;
    struct alias alias;
    for (size_t offset = 0; offset < view->seam.bytes; offset += alias.bytes) {
        alias = alias_at(view, offset);
        tenure_status status =
            backing->pages->alias(alias.address, alias.bytes, alias.page->handle);
        if (status)
            return status;
        set_bit(alias.page->views, view->slot, true);
    }
    return backing->pages->open(backing, view->range.base, view->seam.bytes);
}

/* The view is torn and no work uses it. If the driver fails, it stays for the next sweep. */
static void destroy(struct view *view) {
    assert(view->torn && !view->block);
    struct pool *pool = view->pool;
    struct alias alias;
    for (size_t offset = 0; view->range.base && offset < view->seam.bytes; offset += alias.bytes) {
        alias = alias_at(view, offset);
        if (alias.mapped && !unmap_alias(view, alias))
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

bool stitch_sweep(struct pool *pool) {
    assert(lock_is_held(&pool->account->growth));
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

tenure_status stitch_create(struct lane *own, const struct seam *seam, size_t size,
                            struct block **block) {
    assert(lock_is_held(&own->account->growth));
    assert(lock_is_held(&own->account->lock));
    static const struct range_calls calls = {.find = find_block, .free = free_block};
    struct pool *pool = own->pool;
    struct view *view = malloc(sizeof *view);
    if (!view)
        return fail_bookkeeping();
    *view = (struct view){.range = {.account = pool->account, .calls = &calls},
                          .pool = pool,
                          .slot = (unsigned)free_slot(pool),
                          .seam = *seam};
    if (!(*block = view_take_pieces(view, size))) {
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
        view_return_pieces(view, own, timeline_latest(own->timeline));
    else
        view_return_pieces(view, pool->clean, 0);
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

bool stitch_forget_page(struct pool *pool, struct page *page) {
    assert(lock_is_held(&pool->account->growth));
    uintptr_t start = region_page_start(pool->regions, page);
    for (int slot = 0; slot < pool->view_slots; slot++) {
        if (!is_in_view(page, (unsigned)slot))
            continue;
        struct view *view = pool->views[slot];
        lock_acquire(&pool->account->lock);
        view->torn = true;
        lock_release(&pool->account->lock);
        if (!unmap_alias(view, alias_at(view, offset_of_page(view, start))))
            return false;
    }
    return true;
}

static bool may_be_in_use(const struct view *view) {
    return view->block || (view->timeline && !timeline_finished(view->timeline, view->ticket));
}

bool stitch_tear_all(struct pool *pool, const struct page *page) {
    assert(lock_is_held(&pool->account->lock));
    for (int slot = 0; slot < pool->view_slots; slot++)
        if (is_in_view(page, (unsigned)slot) && may_be_in_use(pool->views[slot]))
            return false;
    for (int slot = 0; slot < pool->view_slots; slot++)
        if (is_in_view(page, (unsigned)slot))
            pool->views[slot]->torn = true;
    return true;
}

static struct alias alias_of(const struct view *view, const struct page *page) {
    return alias_at(view, offset_of_page(view, region_page_start(view->pool->regions, page)));
}

bool stitch_withdraw_page(struct pool *pool, struct page *page) {
    for (unsigned slot = 0; slot < (unsigned)pool->view_slots; slot++) {
        if (!is_in_view(page, slot) || has_bit(page->absent, slot))
            continue;
        struct alias alias = alias_of(pool->views[slot], page);
        if (!pool->backing->pages->unalias(alias.address, alias.bytes))
            return false;
        set_bit(page->absent, slot, true);
    }
    return true;
}

tenure_status stitch_restore_page(struct pool *pool, struct page *page) {
    const struct backing *backing = pool->backing;
    tenure_status status = TENURE_OK;
    for (unsigned slot = 0; slot < (unsigned)pool->view_slots && !status; slot++) {
        if (!is_in_view(page, slot))
            continue;
        struct alias alias = alias_of(pool->views[slot], page);
        if (has_bit(page->absent, slot) &&
            (status = backing->pages->alias(alias.address, alias.bytes, page->handle)))
            break;
        set_bit(page->absent, slot, false);
        status = backing->pages->open(backing, alias.address, alias.bytes);
    }
    return status;
}

struct page *stitch_page_at(const struct pool *pool, uintptr_t address, uintptr_t *end) {
    for (int slot = 0; slot < pool->view_slots; slot++) {
        const struct view *view = pool->views[slot];
        if (!view || address - view->range.base >= view->range.bytes)
            continue;
        struct alias alias;
        for (size_t offset = 0;; offset += alias.bytes) {
            alias = alias_at(view, offset);
            *end = alias.address + alias.bytes;
            if (address < *end)
                return alias.mapped ? alias.page : NULL;
        }
    }
    return NULL;
}

tenure_status stitch_reopen_all(struct pool *pool) {
    tenure_status status = TENURE_OK;
    for (int slot = 0; slot < MAX_VIEWS; slot++) {
        const struct view *view = pool->views[slot];
        struct alias alias;
        for (size_t offset = 0; view && !status && offset < view->seam.bytes;
             offset += alias.bytes) {
            alias = alias_at(view, offset);
            if (alias.mapped)
                status = pool->backing->pages->open(pool->backing, alias.address, alias.bytes);
        }
    }
    return status;
}
