/* A lane: the freed blocks of one pool that are behind tickets of one timeline.
 *
 * In device memory, its idle blocks are reusable at once by the timeline's own stream; those of a
 * lease, by its tenant as pool/lease.h says. They merge
 * with each other but never with another lane's, so a fence spreads to no memory that did not need
 * it. Small blocks go to the lane's cache first, which has its own lock, so that streams do not
 * contend. */
#ifndef TENURE_POOL_LANE_H
#define TENURE_POOL_LANE_H

#include "placement/bins.h"
#include "pool/lease.h"
#include "pool/recent.h"

enum { SHELF_BITS = 8 };

/* Whole blocks, still in the index, on shelves that each hold one size. */
struct cache {
    uint32_t bytes, count;
    uint32_t most_bytes; /* fixed */
    struct shelf {
        uint32_t size;
        block_id first, last; /* `last` is kept only where blocks wait their turn */
    } shelves[1 << SHELF_BITS];
};

#define NO_TICKET UINT64_MAX

/* The sizes that are placed in runs, and how many bins they span. A full run, or a block as large,
 * strands no more than half of what it holds. */
#define LEAST_IN_RUN (64 * KIB)
#define FULL_RUN (4 * SMALLEST_PAGE)
enum { RUN_BINS = 7 << BIN_BITS };

/* Where a lane's memory grows: see holes_gap_at_top(). */
struct area {
    uintptr_t floor, top;
};

struct lane {
    /* Fixed. */
    _Alignas(CACHE_LINE) struct timeline *timeline; /* NULL in the clean and the vacant lane */
    struct pool *pool;
    struct account *account;
    struct tenant *tenant; /* if the timeline is a lease's */
    struct lane *next;
    uint32_t tag;
    uint32_t largest_cached; /* zero if it caches nothing */
    bool reuses; /* its idle blocks serve it at once; else they wait for their tickets */
    bool has_runs;
    bool has_area;  /* and gets new pages for itself */
    bool has_plots; /* its idle blocks are pieces of plots, and their tickets say of which */
    bool mortal;    /* its pool's memory dies with its context */

    /* Under the tally's lock. */
    struct tally tally;
    struct cache cache;

    struct lane *sibling; /* of the same timeline; fixed */

    /* Under the account's lock. */
    uint64_t oldest; /* no idle or queued block has an earlier ticket; NO_TICKET if there is none */
    block_id queue;  /* waiting blocks whose first fence is on this timeline */
    size_t queued_bytes;
    uint64_t overdue; /* see waiting_note_overdue() */
    struct area area; /* the clean lane's serves those that have none */
    size_t run_bytes;
    /* These belong to reuse/plot.h: two for a lane that has plots, and two for a graph's. */
    size_t spent_bytes;
    block_id parked;
    uint32_t holds;
    uint64_t held_until;
    struct recent recent; /* of a tenant's lane */
    struct bins idle;
    block_id runs[RUN_BINS]; /* see pool/run.h */
};

/* A block's `claimant` is the tag of the lane that it lies in or was allocated from, plus a claim.
 * Under a claim by the cache, the lane's lock is what guards the fields that describe its use. */
enum claim {
    CLAIM_NONE,
    CLAIM_CACHEABLE, /* live, and can be freed into the cache */
    CLAIM_CACHED,
    CLAIM_IDLE,
    CLAIM_KINDS
};

extern struct table lane_table;

/* For a block from no lane, this is a lane of zeros, which can be read once there is any pool. */
static inline struct lane *lane_of_claimant(uint32_t claimant) {
    return TABLE_ITEM(lane_table, struct lane, claimant / CLAIM_KINDS);
}

static inline struct lane *lane_of(const struct block *block) {
    return lane_of_claimant(load_acquire(&block->claimant));
}

static inline struct lane *lane_if_any(const struct block *block) {
    return load_acquire(&block->claimant) ? lane_of(block) : NULL;
}

static inline void lane_claim(const struct lane *lane, struct block *block, enum claim claim) {
    store_release(&block->claimant, lane->tag + claim);
}

static inline bool lane_claims(const struct lane *lane, const struct block *block,
                               enum claim claim) {
    return load_acquire(&block->claimant) == lane->tag + claim;
}

/* See ledger/owner.h. Only a lane that has runs is sure to keep its live blocks in the index. */
static inline bool lane_leaves_unlisted(const struct lane *lane, const struct request *request) {
    return lane->has_runs && (request->as_tenant || owner_is_stand_ins(request->owner));
}

/* The cache must stand still: see account_read(). */
static inline size_t lane_idle_bytes(const struct lane *lane) {
    return lane->idle.bytes + lane->cache.bytes + lane->run_bytes;
}

/* Where the fast paths find the lane that a stream last used for device or pinned blocks. */
static inline _Atomic(struct lane *) *lane_hint(struct timeline *timeline, tenure_kind kind,
                                                bool small) {
    return &timeline->lanes[2 * (kind == TENURE_PINNED) + small];
}

/* The lanes of all timelines but graphs'. */
static inline struct lane *lane_first(const struct pool *pool) {
    return load_acquire(&pool->lanes);
}

/* NULL for lack of memory. The caller holds the account's lock or, for a new pool, that of the
 * pools. */
struct lane *lane_create(struct pool *pool, struct timeline *timeline);

/* The pool's lane for the timeline, or NULL. */
struct lane *lane_find(const struct pool *pool, struct timeline *timeline);

/* The same, made if need be. The caller holds the account's lock. */
struct lane *lane_for(struct pool *pool, struct timeline *timeline);

/* A walk that includes the graphs' lanes, starting from NULL. The caller holds the account's lock.
 */
struct lane *lane_after(const struct pool *pool, const struct lane *lane);

/* Makes the lane its stream's hint for blocks of that size. */
void lane_show(struct lane *lane, bool small);

bool lane_waits_for_graph(const struct lane *lane);

/* Its idle bytes that no allocation outside a capture can get. The cache must stand still. */
size_t lane_held_bytes(const struct lane *lane);

#endif
