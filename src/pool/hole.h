/* Holes: rows of neighbouring blocks that one allocation can use, across the edge between its own
 * lane and the clean one. They are looked at when no single block fits. The caller holds the
 * account's lock; `own` is as in pool/idle.h. */
#ifndef TENURE_POOL_HOLE_H
#define TENURE_POOL_HOLE_H

#include "pool/idle.h"

enum { MAX_HOLES = 16 };

struct hole {
    struct block *first;
    struct extent extent;
};

struct holes {
    struct hole hole[MAX_HOLES]; /* largest first */
    int count;
};

/* The holes around the largest usable blocks, in bounded time. */
void holes_find_largest(struct lane *own, struct holes *holes);

/* These three take a block, or return NULL. */

/* From the smallest of the holes that it fits in. */
struct block *holes_take(struct lane *own, const struct holes *holes,
                         const struct request *request);

/* From any hole at all. Its time grows with the number of idle blocks. */
struct block *holes_take_any(struct lane *own, const struct request *request);

/* At this address of the pool's mapped region. */
struct block *holes_take_at(struct lane *own, uintptr_t address, size_t size);

/* So many vacant bytes where the lane's memory goes on; none if it has run out of addresses.
 *
 * Blocks of different tenants' lanes never merge, so each of those grows in an area of its own, and
 * all other lanes share one. Areas have no fixed ends: a lane that meets another moves on. */
struct extent holes_gap_at_top(struct lane *own, size_t bytes);

/* Where a block would need the fewest new pages. */
struct target {
    struct extent extent;
    size_t missing;    /* vacant bytes, in whole granules; SIZE_MAX if there is no target */
    struct extent gap; /* the first stretch of them */
};

struct target holes_find_target(struct lane *own, const struct request *request);

#endif
