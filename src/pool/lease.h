/* A lease: one tenant's use of one stream.
 *
 * It is a timeline of its own, so its blocks have lanes of their own. Its tickets stand for all
 * work on the device, and no poll finishes them: only leases_end_term() does. Leases live for ever.
 *
 * The libraries' pools know a stream by its handle, so a program that makes a stream for each step
 * reuses its memory as the driver reuses the handle. A lease passes on in the same way.
 *
 * Once a tenant has captured on the stream, the lease has a second one for graphs. No block is
 * allocated under that: its lanes keep the memory that those graphs share (reuse/plot.h). */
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
    bool is_for_graphs;

    _Atomic(struct lease *) for_graphs; /* set once */

    /* The stream that has the handle now. They change under the lock in pool/lease.c. */
    _Atomic uint64_t stream_key;
    struct timeline *stream_timeline;
    uint64_t capture_id; /* in a lease for graphs, whose `stream_key` is the capturing stream's */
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

/* The lease for graphs that goes with a lease whose stream is capturing. NULL for lack of memory,
 * or if the handle may have passed to another branch of the same capture. */
struct lease *lease_open_for_graphs(struct lease *lease, const struct stream *stream);

/* Waits for all work that can reach the account's memory. Returns the last ticket that the tenant
 * (every one, given NULL) had been handed before, or zero if the wait fails. */
typedef bool wait_for_devices(uint64_t devices); /* such as quiesce() */
uint64_t leases_wait(struct account *account, struct tenant *tenant, wait_for_devices *wait);

/* The same, and finishes those tickets. */
bool leases_end_term(struct account *account, struct tenant *tenant, wait_for_devices *wait);

#endif
