/* The rules for which work a block must outlast. Nothing here waits, and no lock may be held. */
#ifndef TENURE_ORDER_FOLLOW_H
#define TENURE_ORDER_FOLLOW_H

#include "order/fence.h"

/* What is known of a block when it is freed. */
struct origin {
    struct context *context;  /* that allocated it; NULL for host memory from a thread with none */
    struct timeline *earlier; /* on which its last user's work may still be running, or NULL */
    struct timeline *lease;   /* that it returns to, if it is a tenant's */
    uint64_t devices;         /* a bit for each whose kernels can reach it */
    bool captured;            /* it was allocated in a capture whose graph lives */
    uint64_t capture_id;
};

/* Adds the fences for a free on the stream. Where the driver fails it falls back on wider ones, and
 * returns false only if nothing would be safe: then the memory must never be used again. */
bool follow_free(fence_id *fences, CUstream handle, const struct origin *origin);

/* How much of a stream's work a use covers. Only a lazy timeline can cover work still to come. */
enum use { SO_FAR, UNTIL_THE_FREE };

/* Adds the fence for a use on the stream. */
tenure_status follow_use(fence_id *fences, struct stream *stream, enum use use);

#endif
