/* How far a stream's work has come.
 *
 * A free takes a ticket from a timeline, and its memory is safe for others once that ticket has
 * finished. Tickets only rise, also when a timeline is bound to a new stream, so a timeline and a
 * ticket make a fence that stays valid for ever.
 *
 * A lazy timeline hands out its present epoch for nothing, and records an event only when someone
 * polls it. An eager one records at every ticket, because its stream may not be there later.
 * Tickets that their own stream can no longer cover are covered by a fence on the whole context. */
#ifndef TENURE_ORDER_TIMELINE_H
#define TENURE_ORDER_TIMELINE_H

#include "base/lock.h"
#include "driver/context.h"
#include "order/frontier.h"

enum timeline_type {
    TIMELINE_LEGACY,  /* a context's legacy default stream; lazy */
    TIMELINE_STREAM,  /* any other stream; lazy while it is promised */
    TIMELINE_CONTEXT, /* all work in a context, which stands in for the unknown stream; lazy */
    TIMELINE_GRAPH,   /* one stream of one capture; its only ticket finishes when the graph goes */
    TIMELINE_LEASE,   /* all work on a device, for pool/lease.h; lazy, and never polled */
    TIMELINE_TYPE_BITS = 3
};

/* Whether a fence on a whole context may be recorded. It breaks any capture that Tenure has not
 * seen, so only unknown-stream allocations, trims and pressure ask for one. */
enum reach { STREAMS_ONLY, WHOLE_CONTEXTS };

struct mark {
    CUevent event;
    uint64_t covers; /* every ticket up to this one */
};

struct lane;
struct lease;

struct timeline {
    /* Read without the lock. */
    _Alignas(CACHE_LINE) _Atomic uint64_t key; /* what it is bound to */
    _Atomic uint64_t epoch;
    _Atomic(struct context *) context;
    _Atomic(CUstream) promised;
    _Atomic(CUcontext) shortcut;     /* see order/shortcut.h */
    _Atomic(struct lane *) lanes[4]; /* hints that belong to pool/lane.h */
    _Atomic uint64_t issued;         /* the last ticket, unless it is lazy */
    _Atomic uint64_t finished;
    _Atomic(struct lease *) leases[4]; /* hints that belong to pool/lease.h */
    _Atomic(struct lane *) all_lanes;  /* one for each pool that it has used */
    _Atomic bool mark_wanted;          /* see timeline_catch_up() */

    struct lock lock;     /* guards the rest, and changes to all but the hints */
    unsigned promises;    /* while there is one, the timeline stays bound */
    bool created;         /* by tenure_stream_create() */
    _Atomic bool watched; /* one of the promises is the stand-in's */
    /* `sealed` is left alone until it finishes, so that a busy stream still shows progress. */
    struct mark open, sealed;

    struct {
        _Atomic uint64_t id;
        CUstream stream, witness;
        struct timeline *own; /* the stream's, if it was promised */
        uint64_t own_key;
        struct frontier frontier;
        struct timeline *next;
        unsigned ends_awaited; /* of the capture and of its graph */
    } capture;                 /* belongs to order/capture.c and order/graph.c */
};

/* `id` is the driver's, of the stream or the context. */
#define TIMELINE_KEY(type, id) (((uint64_t)(id) + 1) << TIMELINE_TYPE_BITS | (type))

static inline enum timeline_type key_type(uint64_t key) {
    return (enum timeline_type)(key & ((1U << TIMELINE_TYPE_BITS) - 1));
}

static inline enum timeline_type timeline_type(const struct timeline *timeline) {
    return key_type(load_relaxed(&timeline->key));
}

static inline bool timeline_finished(const struct timeline *timeline, uint64_t ticket) {
    return ticket <= load_acquire(&timeline->finished);
}

/* A ticket at least as late as any handed out so far. Needs no lock and no driver call. */
uint64_t timeline_latest(const struct timeline *timeline);

/* Records the stream's work now and returns its ticket; zero if `key` is no longer bound here. */
uint64_t timeline_mark(struct timeline *timeline, uint64_t key, CUstream stream);

/* The same on the legacy stream, for a caller that needs the event itself. Says whether there is
 * one. */
bool timeline_tie(struct timeline *timeline, uint64_t key);

/* Covers the tickets of a promise that ends. The caller holds the lock. */
void timeline_end_promise(struct timeline *timeline);

/* Deals with the death of the timeline's context, and says whether all its tickets have finished
 * with it. Otherwise it may have moved to the context's successor. The caller holds the lock. */
bool timeline_end_context(struct timeline *timeline);

/* Brings `finished` toward the ticket without blocking. Returns false if more polling would not
 * get there: the stream is capturing, the graph lives, or the context has faulted. */
bool timeline_poll(struct timeline *timeline, uint64_t ticket, enum reach reach);

/* Records the work so far, so that the present tickets do not depend on later work. */
void timeline_cover(struct timeline *timeline, enum reach reach);

/* An event on the legacy stream makes every blocking stream wait for all the others, so a poll only
 * asks that stream whether it is idle. If it was not, this records the event. It is for calls in
 * which the program has itself named the timeline's stream. */
static inline void timeline_catch_up(struct timeline *timeline) {
    if (UNLIKELY(load_relaxed(&timeline->mark_wanted)))
        timeline_cover(timeline, STREAMS_ONLY);
}

/* Blocks until the ticket has finished, if it can. */
bool timeline_wait(struct timeline *timeline, uint64_t ticket);

/* These go around a wait for all of the timeline's work. The first returns the ticket that the wait
 * will finish, or zero if `key` is no longer bound here. */
uint64_t timeline_before_wait(struct timeline *timeline, uint64_t key);
void timeline_after_wait(struct timeline *timeline, uint64_t ticket);

/* Blocks until the stream, or for the unknown stream the context, has finished its work, and notes
 * that on the timeline. The stream's context is current. */
tenure_status timeline_synchronize(struct timeline *timeline, uint64_t key, CUstream stream);

/* Makes a stream of `context` wait for the ticket, without blocking the host. Returns the last
 * ticket that the stream now follows, which is less than the one asked for if it failed. */
uint64_t timeline_precede(struct timeline *timeline, uint64_t ticket, CUstream stream,
                          struct context *context);

#endif
