/* The queue of clean-ups that may stall the device. A free only adds to it; it is drained by calls
 * that may wait anyway, on their own thread. */
#ifndef TENURE_ORDER_DEFERRED_H
#define TENURE_ORDER_DEFERRED_H

#include "order/fence.h"

/* Embedded in what it cleans up, so that queueing needs no memory. */
struct deferred {
    /* Called once, with no lock held, after the fences and with `context` (if any) current. If that
     * context has died, `alive` is false and none of its handles may be touched. */
    void (*run)(struct deferred *entry, bool alive);
    struct context *context;
    fence_id fences;
    size_t bytes;
    /* If it runs the program's code, how long other threads wait for that. It may need a lock that
     * they hold, such as Python's. Zero is for ever. */
    unsigned patience_milliseconds;
    bool prompt; /* it stalls nothing, and another process may be waiting for it */
    bool held;   /* a drain had to leave it, as with a graph's: it does not count toward the caps */
    struct deferred *next;
};

void deferred_add(struct deferred *entry);

/* Takes an entry out unrun. Fails if it is not queued, as when a thread is about to run it. */
bool deferred_cancel(struct deferred *entry);

/* Whether the queue is over one of its caps, and not postponed. Cheap enough for a fast path. */
bool deferred_is_due(void);
void deferred_caps_changed(void);

/* Not while entries are postponed or a capture is known, nor from inside one. */
bool deferred_can_drain(void);

/* Runs entries, if it can. Says whether any ran: here or, with patience, on another thread. */
bool deferred_drain(enum patience patience, enum reach reach);

/* Runs the prompt entries whose fences have finished. It needs the stand-in. */
void deferred_run_prompt(void);

/* What every allocation does first, once it has looked at its stream. */
void deferred_drain_if_due(void);

void deferred_postpone(void);
/* Fails if nothing is postponed. */
bool deferred_resume(void);

#endif
