/* Which timeline belongs to which stream.
 *
 * Nothing tells Tenure that a stream was destroyed, so past a certain number of streams a timeline
 * whose tickets have all finished is bound to the next new one. Whoever relies on a binding
 * therefore compares the key again, under the lock of what it is about to use. */
#ifndef TENURE_ORDER_REGISTRY_H
#define TENURE_ORDER_REGISTRY_H

#include "order/timeline.h"

/* The timeline last bound to the key, if it is at hand. Takes no lock. */
struct timeline *registry_recall(uint64_t key);

/* The timeline for the key, made if need be; NULL for lack of memory. */
struct timeline *registry_bind(uint64_t key, struct context *context);

/* A walk over the timelines of all streams and contexts. It needs no lock. */
struct timeline *registry_first(void);
struct timeline *registry_next(struct timeline *timeline);

#endif
