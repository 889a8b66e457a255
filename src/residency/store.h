/* The host memory that holds saved pages, and the copies to and from it. It is counted in no
 * account, and only the gate's keeper uses it.
 *
 * It is not pinned, since pinning and unpinning take longer than the copies. They go through a
 * stage instead. */
#ifndef TENURE_RESIDENCY_STORE_H
#define TENURE_RESIDENCY_STORE_H

#include "backing/stage.h"
#include "driver/context.h"

/* Adds a piece near the device. It may run a copy that is queued, and fail for that. */
tenure_status store_add(int device, size_t bytes, uintptr_t *address);

/* Gives all pieces back. */
void store_empty(void);

/* These go around one device's copies, in a context that is current. The second waits for the
 * device, so the gate is still closed. */
void store_begin_copies(struct context *context);
void store_end_copies(void);

/* The second follows also after a failure, whose status it passes on, since the copies before that
 * still use their pages. */
tenure_status store_queue_copy(enum direction direction, uintptr_t target, uintptr_t source,
                               size_t bytes);
tenure_status store_await_copies(tenure_status status);

#endif
