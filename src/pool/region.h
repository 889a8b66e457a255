/* A region: one stretch of a pool's addresses, entered in the ledger. A pool of mapped pages has
 * one large region, and any other has one for each slab. */
#ifndef TENURE_POOL_REGION_H
#define TENURE_POOL_REGION_H

#include "order/deferred.h"
#include "placement/span.h"
#include "pool/pool.h"

/* One for each granule; changed under the growth lock. */
struct page {
    uint32_t first, granules; /* the page that this granule is part of; no granules if vacant */
    uint64_t handle;          /* this and the rest are kept in a page's first granule */
    uint64_t views[MAX_VIEWS / 64]; /* a bit for each that maps it too */

    /* These belong to residency/spot.h. */
    uint64_t absent[MAX_VIEWS / 64]; /* the views from which it has been unmapped for now */
    uintptr_t copy;                  /* of a saved page; zero if its bytes do not matter */
    uint32_t discardable_bytes;
    bool saved;    /* what it holds is in `copy`, and not on the card */
    bool unmapped; /* and so it has no handle */
    bool anchored; /* it must not move: something outside may reach it, or it is lodged */
    bool on_host;  /* its handle is a frame from backing/host_frames.h */
    bool adrift;   /* it holds its bytes, but is not yet open at all of its addresses */
    bool stale;    /* it is adrift, and its old frame is still mapped */
    bool bare;     /* it is adrift, and not even mapped at its own */
};

struct region {
    struct span span;
    struct pool *pool;
    struct page *pages; /* NULL for a slab */
    struct range range;
    _Atomic(struct context *) home; /* that a slab was made or last pinned in */
    struct deferred release;        /* of a slab */
    uint64_t used_at;               /* of a pinned slab: its last free, in milliseconds */
    struct region *next;
};

extern struct table region_table;

/* It rises before an anchored page leaves any of its addresses. */
extern _Atomic uint64_t region_era;

static inline void region_note_unmapping(const struct page *page) {
    if (page->anchored)
        atomic_fetch_add(&region_era, 1);
}

static inline struct region *region_of(const struct block *block) {
    return TABLE_ITEM(region_table, struct region, block->region);
}

/* The block has just come back from a use. The caller holds the account's lock. */
static inline void region_note_use(const struct account *account, const struct block *block) {
    if (UNLIKELY(account->kind == TENURE_PINNED))
        region_of(block)->used_at = clock_milliseconds();
}

/* Takes a slab out of its pool and the ledger, once its blocks' records are spare. The caller holds
 * the account's lock. */
void region_remove(struct region *region);

/* An unused record, or NULL for lack of memory. */
struct region *region_take_spare(void);

/* Makes the record of a removed region spare. */
void region_recycle(struct region *region);

/* The entry of the page that holds the address, or NULL if it is vacant. */
struct page *region_page(const struct region *region, uintptr_t address);
uintptr_t region_page_start(const struct region *region, const struct page *page);
size_t region_page_bytes(const struct region *region, const struct page *page);

/* For assertions: whether there is memory behind both ends of the block. */
static inline bool region_maps(const struct block *block) {
    const struct region *region = region_of(block);
    return !region->pages ||
           (region_page(region, block_address(block)) && region_page(region, block_end(block) - 1));
}

struct extent {
    uintptr_t start, end;
};

/* The whole pages within some mapped bytes. Either may be empty. */
struct extent region_whole_pages(const struct region *region, struct extent bytes);

static inline size_t extent_bytes(struct extent extent) {
    return excess(extent.end, extent.start);
}

#endif
