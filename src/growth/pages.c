#include "growth/pages.h"

#include "backing/host_frames.h"
#include "backing/host_memory.h"
#include "growth/extend.h"
#include "growth/stitch.h"

/* Addresses cost nothing, and with this many a hole that is too small can simply be left behind. */
enum { LARGE_POOL_ADDRESSES = 8, SMALL_POOL_ADDRESSES = 2 }; /* times the capacity */

/* A pool that spills counts as larger by up to so many cards. */
enum { SPILLED_CARDS = 4 };

/* Each edge of a live block can strand most of a page, and each page costs the driver the same
 * time. So pages are a share of the memory there is: a smaller one under a limit, which says that
 * memory matters more than the time that growth takes. */
enum { PAGES_IN_CAPACITY = 1024, PAGES_IN_LIMIT = 2048 };

/* A view cannot use the partial pages at a hole's ends, and each area has holes of its own. So
 * where there are many, pages are finer. */
enum { MANY_AREAS = 3, PAGES_IN_GROWTH = 16 };
#define FINE_PAGE (8 * MIB)

size_t pages_largest(const struct pool *pool) {
    const struct backing *backing = pool->backing;
    size_t share =
        smaller(backing->capacity / PAGES_IN_CAPACITY, pool_limit(pool->account) / PAGES_IN_LIMIT);
    return smaller((size_t)1 << log2_floor(larger(share, larger(backing->granule, SMALLEST_PAGE))),
                   backing->largest_page);
}

tenure_status pages_prepare(struct pool *pool) {
    assert(lock_is_held(&pool->account->growth));
    if (pool->regions)
        return TENURE_OK;
    const struct backing *backing = pool->backing;
    size_t most = backing->capacity + (backing->spills ? smaller(host_total_bytes(NO_SWAP),
                                                                 SPILLED_CARDS * backing->capacity)
                                                       : 0);
    size_t bytes = most * (pool->size == POOL_SMALL ? SMALL_POOL_ADDRESSES : LARGE_POOL_ADDRESSES);
    uintptr_t base;
    tenure_status status;
    /* Under `ulimit -v` there may be fewer to have. */
    for (;; bytes /= 2) {
        bytes = round_up(bytes, backing->granule);
        if (!(status = backing->pages->reserve(backing, bytes, &base)))
            break;
        if (status != TENURE_OUT_OF_MEMORY || bytes == backing->granule)
            return status;
    }
    if ((status = pool_extend(pool, base, bytes, NULL)))
        backing->pages->unreserve(base, bytes);
    return status;
}

void pages_enter(struct region *region, uintptr_t address, size_t bytes, uint64_t handle) {
    assert(!region_page(region, address) && !region_page(region, address + bytes - 1));
    size_t granule = region->pool->backing->granule;
    struct page page = {.first = (uint32_t)((address - region->range.base) / granule),
                        .granules = (uint32_t)(bytes / granule),
                        .handle = handle};
    for (uint32_t i = 0; i < page.granules; i++)
        region->pages[page.first + i] = page;
}

static void count_on_host(struct pool *pool, void (*change)(struct account *, enum count, size_t)) {
    lock_acquire(&pool->account->lock);
    change(pool->account, COUNT_SPILLED, pool->backing->granule);
    lock_release(&pool->account->lock);
}

static bool destroy_page(struct pool *pool, const struct page *page, uintptr_t address,
                         size_t bytes) {
    const struct backing *backing = pool->backing;
    if (!page->on_host && !page->bare)
        return page->unmapped || backing->pages->destroy(address, bytes, page->handle);
    if (!page->bare && !backing->pages->unalias(address, bytes))
        return false;
    if (!page->on_host) {
        cuda.page_release(page->handle);
        return true;
    }
    (page->anchored ? host_frames_release : host_frames_give_back)(backing, page->handle);
    count_on_host(pool, account_lower);
    return true;
}

/* Destroys pages from the start of the extent on, and returns where it had to stop. */
static uintptr_t destroy_pages(struct pool *pool, struct extent pages) {
    assert(lock_is_held(&pool->account->growth));
    struct region *region = pool->regions;
    while (pages.start < pages.end) {
        struct page *page = region_page(region, pages.start);
        assert(page && region_page_start(region, page) == pages.start);
        size_t bytes = region_page_bytes(region, page);
        assert(pages.start + bytes <= pages.end);
        region_note_unmapping(page);
        if (!stitch_forget_page(pool, page) || !destroy_page(pool, page, pages.start, bytes))
            break;
        pool->account->page_changes++;
        for (uint32_t left = page->granules; left; left--)
            *page++ = (struct page){0};
        pages.start += bytes;
    }
    return pages.start;
}

static size_t page_bytes_for(const struct pool *pool, size_t growth) {
    size_t share = (size_t)1 << log2_floor(larger(growth / PAGES_IN_GROWTH, FINE_PAGE));
    return pool->areas < MANY_AREAS
               ? pages_largest(pool)
               : smaller(pages_largest(pool), larger(share, pool->backing->granule));
}

size_t pages_room_on_host(struct pool *pool) {
    assert(lock_is_held(&pool->account->growth));
    if (!pool->backing->spills)
        return 0;
    uint64_t allowed =
        excess(option_value(OPTION_SPILL_LIMIT), account_stats(pool->account).spilled_bytes);
    return smaller(round_down(allowed, pool->backing->granule), host_frames_room(pool->backing));
}

static tenure_status create_on_card(struct pool *pool, uintptr_t address, size_t bytes) {
    uint64_t handle;
    tenure_status status = pool->backing->pages->create(pool->backing, address, bytes, &handle);
    if (!status)
        pages_enter(pool->regions, address, bytes, handle);
    return status;
}

static tenure_status create_on_host(struct pool *pool, uintptr_t address) {
    const struct backing *backing = pool->backing;
    uint64_t frame;
    tenure_status status = host_frames_take(backing, &frame);
    if (status)
        return status;
    if ((status = backing->pages->alias(address, backing->granule, frame))) {
        host_frames_give_back(backing, frame);
        return status;
    }
    pages_enter(pool->regions, address, backing->granule, frame);
    region_page(pool->regions, address)->on_host = true;
    count_on_host(pool, account_raise);
    return TENURE_OK;
}

/* No page spans `edge`, and those from `brink` on lie on the host. */
struct layout {
    uintptr_t edge, brink;
};

static tenure_status create_pages(struct pool *pool, struct extent gap, struct layout layout,
                                  uintptr_t *end) {
    const struct backing *backing = pool->backing;
    size_t largest = page_bytes_for(pool, extent_bytes(gap));
    for (*end = gap.start; *end < gap.end;) {
        size_t bytes = smaller((*end < layout.edge ? layout.edge : gap.end) - *end, largest);
        tenure_status status =
            *end < layout.brink ? create_on_card(pool, *end, bytes) : create_on_host(pool, *end);
        if (status)
            return status;
        pool->account->page_changes++;
        *end += bytes;
    }
    return backing->pages->open(backing, gap.start, extent_bytes(gap));
}

/* If it fails, `left` is what could not be destroyed again. */
static tenure_status fill_gap(struct pool *pool, struct extent gap, struct layout layout,
                              struct extent *left) {
    const struct backing *backing = pool->backing;
    for (;;) {
        *left = gap;
        tenure_status status = create_pages(pool, gap, layout, &left->end);
        bool ran_out = status == TENURE_OUT_OF_MEMORY && left->end < gap.end;
        if (status)
            left->start = destroy_pages(pool, *left);
        /* Pages that are stuck leave no room for another try either. */
        if (!backing->pages->should_retry || layout.brink <= gap.start ||
            !backing->pages->should_retry(backing, status,
                                          ran_out || (status && extent_bytes(*left))))
            return status;
    }
}

/* Pages that can be neither used nor destroyed wait for the next release. */
static void keep_stuck(struct pool *pool, struct block *block) {
    block->state = BLOCK_WAITING;
    block->fences = 0;
    block->next = pool->stuck;
    pool->stuck = block_id_of(block);
    account_raise(pool->account, COUNT_WAITING, block->size);
}

static void keep_clean(struct pool *pool, struct block *block) {
    idle_add(pool->clean, block, 0);
}

/* Splits a busy block where its pages' fate changes. One record is reserved. */
static struct block *split_at(struct block *block, uintptr_t address, struct spares *spares) {
    if (address == block_end(block))
        return NULL;
    if (address == block_address(block))
        return block;
    return span_split(&region_of(block)->span, spares, block, address - block_address(block));
}

static void add_vacant(struct pool *pool, struct block *block) {
    idle_add(pool->vacant, block, 0);
}

/* Keeps a record aside for the time that the lock is not held. */
static void set_aside(struct spares *from, struct spares *aside) {
    spares_put(aside, spares_take(from, 0, 0));
}

static void put_back(struct spares *aside, struct spares *to) {
    while (aside->count)
        set_aside(aside, to);
}

/* The granule that the block shares with the next is a page of its own, so that the next strands no
 * more than that. */
tenure_status pages_map(struct lane *lane, struct extent gap, uintptr_t end, size_t on_host) {
    assert(lock_is_held(&lane->account->growth));
    assert(lock_is_held(&lane->account->lock));
    struct pool *pool = lane->pool;
    struct layout layout = {smaller(round_down(end, pool->backing->granule), gap.end),
                            gap.end - on_host};
    struct account *account = pool->account;
    if (!spares_reserve(&account->spares, RECORDS_PER_TAKE + 2))
        return fail_bookkeeping();
    struct block *vacant = span_locate(&pool->regions->span, gap.start);
    bool at_top = block_address(vacant) <= lane->area.top && lane->area.top <= gap.start;
    struct block *block = idle_take(pool, vacant, gap.start, extent_bytes(gap));
    struct spares aside = {0};
    set_aside(&account->spares, &aside);
    set_aside(&account->spares, &aside);

    lock_release(&account->lock);
    struct extent left;
    tenure_status status = fill_gap(pool, gap, layout, &left);
    lock_acquire(&account->lock);

    if (!status) {
        if (at_top)
            lane->area.top = gap.end;
        idle_add_fresh(lane, block);
    } else if (!extent_bytes(left)) {
        add_vacant(pool, block);
    } else {
        struct block *stuck = split_at(block, left.start, &aside);
        struct block *rest = split_at(stuck, left.end, &aside);
        pool->reserved += stuck->size;
        account_raise(account, COUNT_RESERVED, stuck->size);
        keep_stuck(pool, stuck);
        if (stuck != block)
            add_vacant(pool, block);
        if (rest)
            add_vacant(pool, rest);
    }
    put_back(&aside, &account->spares);
    return status;
}

/* The block's whole pages that are outside `kept`, from its end, and no more than are wanted. */
static struct extent choose_pages(const struct block *block, size_t wanted, struct extent kept) {
    const struct region *region = region_of(block);
    struct extent bytes = {block_address(block), block_end(block)};
    struct extent pages = region_whole_pages(region, bytes);
    if (bytes.start < kept.end && kept.start < bytes.end) {
        pages = region_whole_pages(region, (struct extent){kept.end, bytes.end});
        if (!extent_bytes(pages))
            pages = region_whole_pages(region, (struct extent){bytes.start, kept.start});
    }
    if (extent_bytes(pages) > wanted)
        pages.start = region_page_start(region, region_page(region, pages.end - wanted));
    return pages;
}

/* Takes the pages out of the clean lane, as a list of busy blocks. */
static struct block *take_clean_pages(struct pool *pool, size_t wanted, struct extent kept) {
    struct bins *clean = &pool->clean->idle;
    struct block *list = NULL;
    for (struct block *block = bins_first(clean), *next; block && wanted; block = next) {
        next = bins_next(clean, block);
        if (block->size < pool->backing->granule ||
            !spares_reserve(&pool->account->spares, RECORDS_PER_TAKE))
            break;
        struct extent pages = choose_pages(block, wanted, kept);
        if (!extent_bytes(pages))
            continue;
        block = idle_take(pool, block, pages.start, extent_bytes(pages));
        block->next = list ? block_id_of(list) : 0;
        list = block;
        wanted = excess(wanted, block->size);
    }
    return list;
}

/* Returns the bytes that are gone. `keep` gets the rest. */
static size_t release_block(struct pool *pool, struct block *block,
                            void (*keep)(struct pool *, struct block *)) {
    assert(block->state == BLOCK_BUSY);
    struct account *account = pool->account;
    struct spares aside = {0};
    if (!spares_reserve(&account->spares, 1)) {
        keep(pool, block);
        return 0;
    }
    set_aside(&account->spares, &aside);
    struct extent pages = {block_address(block), block_end(block)};
    lock_release(&account->lock);
    pages.end = destroy_pages(pool, pages);
    lock_acquire(&account->lock);

    struct block *rest = split_at(block, pages.end, &aside);
    if (rest != block)
        add_vacant(pool, block);
    if (rest)
        keep(pool, rest);
    put_back(&aside, &account->spares);
    pool->reserved -= extent_bytes(pages);
    account_lower(account, COUNT_RESERVED, extent_bytes(pages));
    return extent_bytes(pages);
}

static void release_stuck(struct pool *pool) {
    struct block *block = block_or_null(pool->stuck);
    pool->stuck = 0;
    for (struct block *next; block; block = next) {
        next = block_or_null(block->next);
        block->state = BLOCK_BUSY;
        account_lower(pool->account, COUNT_WAITING, block->size);
        release_block(pool, block, keep_stuck);
    }
}

size_t pages_release(struct pool *pool, size_t wanted, struct extent kept) {
    assert(lock_is_held(&pool->account->growth));
    size_t released = 0;
    lock_acquire(&pool->account->lock);
    release_stuck(pool); /* not as progress, or growth that keeps failing would never give up */
    for (struct block *block = take_clean_pages(pool, wanted, kept), *next; block; block = next) {
        next = block_or_null(block->next);
        released += release_block(pool, block, keep_clean);
    }
    lock_release(&pool->account->lock);
    stitch_sweep(pool);
    return released;
}

bool pages_end_lodged(struct pool *pool, struct block *page) {
    struct extent bytes = {block_address(page), block_end(page)};
    if (destroy_pages(pool, bytes) != bytes.end)
        return false;
    lock_acquire(&pool->account->lock);
    pool->lodged -= page->size;
    add_vacant(pool, page);
    lock_release(&pool->account->lock);
    return true;
}

tenure_status pages_reopen(struct pool *pool) {
    const struct region *region = pool->regions;
    if (!region)
        return TENURE_OK;
    uintptr_t end = region->range.base + region->range.used_bytes;
    for (uintptr_t address = region->range.base; address < end;) {
        const struct page *page = region_page(region, address);
        size_t bytes = page ? region_page_bytes(region, page) : pool->backing->granule;
        tenure_status status =
            page ? pool->backing->pages->open(pool->backing, address, bytes) : TENURE_OK;
        if (status)
            return status;
        address += bytes;
    }
    return stitch_reopen_all(pool);
}
