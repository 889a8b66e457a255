/* The timelines of captured graphs, and the news of their ends.
 *
 * A program can keep thousands of graphs. So they are kept apart from the streams, and nothing on
 * an allocation's way walks them: a pool catches up with those that have ended since it last
 * looked. */
#ifndef TENURE_ORDER_GRAPH_H
#define TENURE_ORDER_GRAPH_H

#include "order/timeline.h"

/* Forked children, the quarantine and plots borrow the type, but have no context and bring no news.
 */
static inline bool graph_is_captured(const struct timeline *timeline) {
    return timeline_type(timeline) == TIMELINE_GRAPH && load_relaxed(&timeline->context);
}

/* A timeline with one unfinished ticket; NULL for lack of memory. It serves another graph once both
 * of the next two have been called. */
struct timeline *graph_begin(struct context *context);

void graph_end_capture(struct timeline *timeline);

/* Finishes the timeline's ticket. The driver calls it on a thread of its own. */
void graph_end(void *timeline);

/* How many graphs have ended. */
uint64_t graphs_ended(void);

/* The timeline of the one that ended after so many others; NULL if that is too long ago. */
struct timeline *graph_that_ended(uint64_t earlier);

#endif
