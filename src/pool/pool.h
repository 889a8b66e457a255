/* A pool: memory from one backing, and the lanes in which its idle blocks lie.
 *
 * Each backing has a pool for large blocks and one for small blocks, so that a small survivor never
 * splits a large hole. Slabs have such pools for each context, so that one context's end cannot
 * harm another's blocks. Pools live for ever. The account's lock guards a pool's fields unless
 * they say otherwise. */
#ifndef TENURE_POOL_POOL_H
#define TENURE_POOL_POOL_H

#include "backing/backing.h"
#include "base/options.h"
#include "ledger/ledger.h"

/* Blocks up to this size come from the small pool, and are cached whole when freed. */
#define SMALL_BYTES (512 * KIB)

enum { MAX_VIEWS = 256 };

enum pool_size {
    POOL_SMALL,
    POOL_LARGE,
    POOL_WHOLE /* a slab to each block: for pinned and managed blocks too large to share one */
};

struct pool {
    struct account *account;
    const struct backing *backing;
    _Atomic(struct context *) context; /* that makes its slabs, until it dies */
    enum pool_size size;
    _Atomic(struct pool *) next;

    struct lane *clean;           /* idle, and safe for anyone */
    struct lane *vacant;          /* addresses with no page behind them */
    _Atomic(struct lane *) lanes; /* of timelines but graphs'; can be walked without the lock */
    struct lane *graph_lanes;
    uint64_t graphs_seen; /* see order/graph.h */
    unsigned areas;       /* that tenants' lanes have grown in */
    size_t reserved;
    size_t lodged;   /* see residency/lodge.h */
    uint64_t fences; /* see serve/pinned.c */
    /* With mapped pages, these change under the growth lock too. */
    struct region *regions;
    struct view *views[MAX_VIEWS];
    int view_slots; /* that have ever been used */
    block_id stuck; /* pages that a failed growth could not give back */
};

static inline bool pool_maps_pages(const struct pool *pool) {
    return pool->backing->pages;
}

static inline bool pool_dies_with_context(const struct pool *pool) {
    return pool->backing->slabs && pool->backing->slabs->life == DIES_WITH_CONTEXT;
}

/* Only device memory is: any other may be written by the CPU next, which no stream orders. */
static inline bool pool_is_stream_ordered(const struct pool *pool) {
    return pool->account->kind == TENURE_DEVICE;
}

/* Adds a new pool to its account's. The caller holds the lock in growth/choose.c. */
void pool_list(struct pool *pool);

/* A walk over the account's pools. It needs no lock. */
struct pool *pool_first(const struct account *account);
struct pool *pool_next(const struct pool *pool);

/* The option that limits the account; OPTION_COUNT if there is none. */
enum option pool_limit_option(const struct account *account);

/* Its value, or NO_LIMIT. */
uint64_t pool_limit(const struct account *account);

/* What the account may still reserve under its limit. The caller holds its lock. */
uint64_t pool_allowance(const struct account *account);
/* How far what it has in place is over its limit, likewise. */
uint64_t pool_overdraft(const struct account *account);

#endif
