/* The contexts in which the stand-in serves allocations. */
#ifndef TENURE_INTERCEPT_CONTEXTS_H
#define TENURE_INTERCEPT_CONTEXTS_H

#include "driver/context.h"
#include "order/watch.h"

/* The calling thread's; NULL if it has none that works. No lock is held. */
static inline struct context *working_context(void) {
    struct context *context;
    return context_current(&context) == TENURE_OK ? context : NULL;
}

/* The device's primary context, if it is alive and known. */
struct context *live_primary(int device);

/* Whether memory can be tied to it. What a green context allocates belongs to its primary one. */
static inline bool context_is_served(const struct context *context) {
    return (context->primary || load_relaxed(&context->created)) && load_relaxed(&context->marker);
}

/* The context that the thread's allocations would die with, or NULL. Without the stand-in, a green
 * one cannot be told from the others. */
static inline struct context *home_context(void) {
    struct context *context = working_context();
    return !context || context->primary || load_relaxed(&context->created) || !watch_is_on()
               ? context
               : live_primary(context->device);
}

#endif
