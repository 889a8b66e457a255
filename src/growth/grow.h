/* Serving a request with the driver's help, and giving idle memory back to it. No lock is held. */
#ifndef TENURE_GROWTH_GROW_H
#define TENURE_GROWTH_GROW_H

#include "growth/attempt.h"

enum room {
    ROOMY, /* grow rather than disturb what is there */
    TIGHT  /* take no more than is needed, and move idle pages to get it */
};

/* Grants the request, or fails. Running into the limit leaves no message. */
tenure_status grow_to_serve(struct attempt *attempt, enum room room);

/* What the request's account could still reserve, under its limit and on its device. */
size_t grow_headroom(const struct attempt *attempt);

/* What the pool's device could still spill. */
size_t grow_room_on_host(struct pool *pool);

/* Adds a slab that nothing needs yet, if there is ample room. */
void grow_ahead(struct pool *pool, struct context *context, size_t bytes);

/* Gives back clean pages, or queues clean slabs, of so many bytes if the account has them. Returns
 * how many it had. */
size_t grow_release(struct account *account, size_t wanted);

/* The same, but it leaves the slabs. */
size_t grow_release_pages(struct account *account, size_t wanted);

/* Queues the clean slabs that have not been used since that time, in milliseconds. */
void grow_release_unused(struct account *account, uint64_t since);

/* Lets the peer reach the device's memory, present and future. */
tenure_status grow_add_peer(int device, int peer);

#endif
