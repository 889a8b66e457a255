/* A wait for the device finishes the fences of what was freed before it. Otherwise those would be
 * recorded later, behind whatever the program has queued by then. No lock is held. */
#ifndef TENURE_INTERCEPT_WAITS_H
#define TENURE_INTERCEPT_WAITS_H

#include "order/timeline.h"

/* More than there are streams whose fences are recorded late. Any beyond it are left as they are.
 */
enum { MOST_FINISHED = 320 };

struct wait {
    size_t count;
    struct {
        struct timeline *timeline;
        uint64_t ticket;
    } finished[MOST_FINISHED];
};

/* For a wait for all work in the context, which may be NULL. The second is for its success. */
void wait_begin(struct wait *wait, const struct context *context);
void wait_end(const struct wait *wait);

#endif
