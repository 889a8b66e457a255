/* What only pinned pools do: their fast path, and giving idle memory back. Unpinning waits for the
 * whole device, so by default that is done only where the caller waits anyway, or the host is short
 * of memory. No lock is held. */
#ifndef TENURE_SERVE_PINNED_H
#define TENURE_SERVE_PINNED_H

#include "growth/attempt.h"
#include "order/deferred.h"

/* A block of a page or more starts on a page, as direct file I/O needs. */
void pinned_align(struct request *request);

/* Returns false if the allocation is for the slow path. */
bool pinned_try_alloc(CUstream handle, struct request *request, tenure_status *status);

/* Follows a granted request: its slab may have lost its pinning, and the cap may be due. If it
 * fails, the block is freed. */
tenure_status pinned_finish(struct account *account, struct context *context,
                            const struct request *request);

/* Gives back idle slabs until the account is under its cap, which stalls the device. */
void pinned_obey_cap(struct account *account, enum patience patience);

/* Comes before a pinned pool grows. */
void pinned_make_room(const struct attempt *attempt);

/* Gives back the slabs that have long been idle. That waits for every context, so it is done only
 * if the caller just has: for those of `devices`, a bit for each, or else for the only one there
 * is. */
void pinned_release_unused(uint64_t devices);

#endif
