/* An attempt is a request on its slow path, with its pool and stream found. This module serves one
 * from the pool's idle blocks. */
#ifndef TENURE_GROWTH_ATTEMPT_H
#define TENURE_GROWTH_ATTEMPT_H

#include "order/fence.h"
#include "pool/lane.h"

struct attempt {
    struct request *request;
    struct request sought; /* the same, or as much more as a run that is due takes */
    struct pool *pool;
    struct pool *common_pool; /* of a tenant's request: where anyone else's would go */
    struct lease *lease;      /* that the block returns to, if it is a tenant's */
    struct lease *for_graphs; /* that goes with it, if its plots may serve the request */
    size_t admitted;          /* see tenant_admit() */
    size_t clean_bytes;       /* of the pool, at the last attempt_lane() */
    size_t host_room;         /* how much it may spill, if the card has too little */
    bool waited;              /* for tenants' blocks */
    bool unbound;             /* it may reserve more than its tenant's limit */
    struct context *context;  /* that the block is for; may be NULL for host memory */
    struct stream stream;     /* without a timeline if there is no context */
    bool ordered;             /* the stream's order protects the block, so its lane may serve it */
    fence_id fences;          /* that the block starts with */
};

static inline bool attempt_is_capturing(const struct attempt *attempt) {
    return attempt->stream.timeline && attempt->stream.is == STREAM_CAPTURING;
}

static inline struct tenant *attempt_tenant(const struct attempt *attempt) {
    return attempt->lease ? attempt->lease->tenant : NULL;
}

/* That of the lane which may serve it, if it is ordered. */
static inline struct timeline *attempt_timeline(const struct attempt *attempt) {
    return attempt->lease && !attempt_is_capturing(attempt) ? &attempt->lease->timeline
                                                            : attempt->stream.timeline;
}

/* The caller holds the account's lock for the rest. */

/* Hands out a block that is in the index, from `lane` (the clean one, for no stream). */
void attempt_grant_block(struct lane *lane, struct block *block, struct request *request,
                         const struct context *context, fence_id fences);

/* The same for a block that has just been taken from the idle ones. */
void attempt_grant(struct attempt *attempt, struct lane *own, struct block *block);

/* The lane besides the clean one that may serve the request, with its cache flushed; else the clean
 * one. It holds only until the lock is released. */
struct lane *attempt_lane(struct attempt *attempt, struct pool *pool);

/* The size of a new slab that has to hold `needed` bytes. */
size_t attempt_slab_bytes(struct attempt *attempt, size_t needed);

/* What it takes from the clean lane becomes its tenant's, and must fit that one's limit. */
bool attempt_may_take_clean(const struct attempt *attempt);

enum effort { BOUNDED, EXHAUSTIVE };

/* Grants the request from the pool's idle blocks, if that needs no driver call. */
bool attempt_take(struct attempt *attempt, struct pool *pool, enum effort effort);

#endif
