/* Lists of fences, for memory that must outlast work on more than one timeline.
 *
 * A list holds each timeline once, and is guarded by whatever guards its head. Zero is the empty
 * list. Only fences_add() and fences_copy() need memory. */
#ifndef TENURE_ORDER_FENCE_H
#define TENURE_ORDER_FENCE_H

#include "order/stream.h"

typedef uint32_t fence_id;

/* Stands for the timeline's latest ticket at the time of the free. */
#define TICKET_AT_FREE UINT64_MAX

struct fence {
    struct timeline *timeline;
    uint64_t ticket;
    fence_id next;
    bool born; /* the block was allocated in this capture */
};

struct fence *fence_at(fence_id id);

/* Puts the fence at the end of the list. Returns it, or NULL for lack of memory. */
struct fence *fences_add(fence_id *list, struct timeline *timeline, uint64_t ticket);

/* Adds each fence of another list. For lack of memory, it leaves some out and returns false. */
bool fences_copy(fence_id *list, fence_id from);

/* Moves the fences of `more` to the end of the list, and drops all that have finished. */
void fences_merge(fence_id *list, fence_id more);

/* Replaces the first fence by one at the end, for a stream that has been made to wait for it. */
void fences_replace_first(fence_id *list, struct timeline *timeline, uint64_t ticket);

/* Drops the fence on the timeline, and returns its ticket; zero if there is none. */
uint64_t fences_remove(fence_id *list, const struct timeline *timeline);

/* Gives each TICKET_AT_FREE its value. */
void fences_fix(fence_id list);

void fences_drop_finished(fence_id *list);
void fences_clear(fence_id *list);

enum patience {
    ONLY_IF_READY,
    WAIT_AS_FREES_WOULD, /* only for the unknown stream, which stands for a free that waits */
    WAIT_FOR_FENCES
};

/* Asks the driver, or waits, and says whether all have finished. No timeline's lock is held. */
bool fences_pass(fence_id list, enum patience patience, enum reach reach);

/* The id of the capture that the list's block was allocated in, while its graph lives. */
bool fences_born_in(fence_id list, uint64_t *capture_id);

#endif
