/* What the hooks that allocate have in common. */
#ifndef TENURE_INTERCEPT_ALLOC_H
#define TENURE_INTERCEPT_ALLOC_H

#include "backing/backing.h"
#include "intercept/client.h"
#include "observe/observe.h"
#include "order/watch.h"

/* It is made in one piece, since copying a struct that has just been changed stalls. With a
 * transport, the call would have been passed on, so the block is never sent. */
static inline struct request request_as_driver(size_t bytes, int device) {
    return (struct request){.bytes = bytes,
                            .size = round_up(smaller(bytes, BLOCK_MAX_BYTES), DRIVERS_ALIGNMENT),
                            .alignment = DRIVERS_ALIGNMENT,
                            .device = device,
                            .unsent = true};
}

/* No lock is held. */
static inline tenure_status alloc_for(struct manner manner, tenure_kind kind, CUstream stream,
                                      struct request *request) {
    const struct client *client = client_for(manner);
    if (UNLIKELY(!client))
        return fail_bookkeeping();
    request->owner = client->owner;
    inside_driver_call = true;
    tenure_status status = observe_alloc(kind, stream, request);
    inside_driver_call = false;
    return status;
}

/* The program has told the driver something about managed memory that would outlast a block in a
 * shared slab. From now on, managed allocations are passed on. */
void alloc_stop_serving_managed(void);

#endif
