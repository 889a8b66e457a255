/* A pool's idle blocks: putting them in, and finding and cutting out room for an allocation.
 *
 * An allocation can use the clean lane and `own`, the lane of its stream; where it has none, `own`
 * is the clean lane too. The caller holds the account's lock throughout. */
#ifndef TENURE_POOL_IDLE_H
#define TENURE_POOL_IDLE_H

#include "pool/lane.h"
#include "pool/region.h"

/* The spare records that one idle_take() may need, and the run that may begin with its block. */
#define RECORDS_PER_TAKE 3

/* Merges the block with its neighbours in the lane. The result has the latest of their tickets. In
 * a tenant's lane, only blocks with the same ticket merge. */
void idle_add_unused(struct lane *lane, struct block *block, uint64_t ticket);

/* The same for bytes that a block may have had just now. */
static inline void idle_add(struct lane *lane, struct block *block, uint64_t ticket) {
    if (lane->tenant)
        recent_note(&lane->recent, (struct extent){block_address(block), block_end(block)});
    idle_add_unused(lane, block, ticket);
}

/* Adds memory that has just come from the backing, and counts it as reserved. */
void idle_add_fresh(struct lane *lane, struct block *block);

/* Cuts a block out of the idle blocks from `first` on, which must cover it. What is left over on
 * either side stays in the lane that it was in, with its ticket. */
struct block *idle_take(struct pool *pool, struct block *first, uintptr_t address, size_t size);

/* The near-best fit within one idle block, taken; or NULL. `size` is the request's, or that of a
 * run for it. Constant time. */
struct block *idle_take_fit(struct lane *own, const struct request *request, size_t size);

/* The same without the clean lane. */
struct block *idle_take_own_fit(struct lane *own, const struct request *request);

/* The lane whose area `own` grows in, and that gets the new pages. */
static inline struct lane *idle_grower(struct lane *own) {
    return own->has_area ? own : own->pool->clean;
}

static inline bool idle_is_usable(const struct lane *own, const struct block *block) {
    return lane_claims(own, block, CLAIM_IDLE) || lane_claims(own->pool->clean, block, CLAIM_IDLE);
}

/* How many blocks a bounded search follows a row of usable ones in each direction. */
enum { SHORT_WALK = 16 };

/* The first of the usable blocks that lie just before this one, within so many steps. */
struct block *idle_hole_start(const struct lane *own, struct block *block, size_t steps);

#endif
