/* A lease: one tenant's use of one stream.
 *
 * It is a timeline of its own, so its blocks have lanes of their own. Its tickets stand for all
 * work on the device, and no poll finishes them: only leases_end_term() does. Leases live for ever.
 *
 * The libraries' pools know a stream by its handle, so a program that makes a stream for each step
 * reuses its memory as the driver reuses the handle. A lease passes on in the same way. */
#ifndef TENURE_POOL_LEASE_H
#define TENURE_POOL_LEASE_H

#include "order/stream.h"
#include "pool/tenant.h"

struct lease {
    struct timeline timeline;

    /* Fixed. */
    struct tenant *tenant;
    tenure_owner owner; /* the tenant's, for the fast path */
    struct lease *next;
    CUcontext context; /* NULL if it serves no stream in particular */
    uintptr_t
        handle; /* or a number for the thread whose own stream it is, or for a class of sizes */
    unsigned elders; /* the tenant's leases from before it */
    bool reuses;     /* else its blocks wait to be reclaimed */

    /* The stream that has the handle now. They change under the lock in pool/lease.c. */
    _Atomic uint64_t stream_key;
    struct timeline *stream_timeline;
};

static inline struct lease *lease_of(struct timeline *timeline) {
    return timeline && timeline_type(timeline) == TIMELINE_LEASE
               ? CONTAINER_OF(timeline, struct lease, timeline)
               : NULL;
}

static inline _Atomic(struct lease *) *lease_hint(const struct stream *stream, tenure_owner owner) {
    return &stream->timeline->leases[owner % COUNT_OF(stream->timeline->leases)];
}

/* The owner's lease on the stream for device memory, if it is at hand. Takes no lock. */
static inline struct lease *lease_recall(const struct stream *stream, tenure_owner owner) {
    struct lease *lease = load_acquire(lease_hint(stream, owner));
    bool right = lease && lease->owner == owner && load_acquire(&lease->stream_key) == stream->key;
    return LIKELY(right) ? lease : NULL;
}

/* For the rest no lock is held. */

/* The lease for an allocation on the stream, made if need be. */
tenure_status lease_open(struct tenant *tenant, const struct stream *stream, size_t bytes,
                         struct lease **lease);

/* Waits for all work that can reach the account's memory, and finishes the tickets that the tenant
 * (every one, given NULL) had been handed before. Fails if the driver does. */
bool leases_end_term(struct account *account, struct tenant *tenant);

#endif
