/* An allocation on its slow path: what is asked, on which stream, and taking what is at hand. */
#ifndef TENURE_POOL_REQUEST_H
#define TENURE_POOL_REQUEST_H

#include "order/fence.h"
#include "pool/lane.h"

struct request {
    struct wish *wish;
    struct wish sought; /* the same, or as much more as a run that is due takes */
    struct pool *pool;
    struct lease *lease;     /* that the block returns to, if it is a tenant's */
    size_t admitted;         /* see tenant_admit() */
    size_t clean_bytes;      /* of the pool, at the last request_lane() */
    bool waited;             /* for tenants' blocks */
    bool unbound;            /* it may reserve more than its tenant's limit */
    struct context *context; /* that the block is for; may be NULL for host memory */
    struct stream stream;    /* without a timeline if there is no context */
    bool ordered;            /* the stream's order protects the block, so its lane may serve it */
    fence_id fences;         /* that the block starts with */
};

static inline bool request_is_capturing(const struct request *request) {
    return request->stream.timeline && request->stream.is == STREAM_CAPTURING;
}

static inline struct tenant *request_tenant(const struct request *request) {
    return request->lease ? request->lease->tenant : NULL;
}

/* That of the lane which may serve it, if it is ordered. */
static inline struct timeline *request_timeline(const struct request *request) {
    return request->lease && !request_is_capturing(request) ? &request->lease->timeline
                                                            : request->stream.timeline;
}

/* The caller holds the account's lock for the rest. */

/* Hands out a block that is in the index, from `lane` (the clean one, for no stream). */
void request_grant_block(struct lane *lane, struct block *block, struct wish *wish,
                         const struct context *context, fence_id fences);

/* The same for a block that has just been taken from the idle ones. */
void request_grant(struct request *request, struct lane *own, struct block *block);

/* The lane besides the clean one that may serve the request, with its cache flushed; else the clean
 * one. It holds only until the lock is released. */
struct lane *request_lane(struct request *request, struct pool *pool);

/* The size of a new slab that has to hold `needed` bytes. */
size_t request_slab_bytes(struct request *request, size_t needed);

/* What it takes from the clean lane becomes its tenant's, and so must fit under that one's limit.
 */
bool request_may_take_clean(const struct request *request);

enum effort { BOUNDED, EXHAUSTIVE };

/* Grants the request from the pool's idle blocks, if that needs no driver call. */
bool request_take(struct request *request, struct pool *pool, enum effort effort);

#endif
