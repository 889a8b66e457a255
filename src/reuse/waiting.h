/* A freed block's way back to the idle ones, as its fences finish or are passed on.
 *
 * A block behind one stream's fence is idle in that stream's lane. Any other waits in the queue of
 * the lane of its first fence, and moves on from there. */
#ifndef TENURE_REUSE_WAITING_H
#define TENURE_REUSE_WAITING_H

#include "order/fence.h"
#include "pool/lane.h"

/* For these three the caller holds the account's lock. */

/* Makes a block that is out of the index idle in the lane. */
void waiting_settle(struct lane *lane, struct block *block, uint64_t ticket);

/* Sends a waiting block that is in no queue on its way, by the fences that it has left. */
void waiting_route(struct pool *pool, struct block *block);

/* Whether so many more bytes would be too many to wait, leaving out those that graphs hold. */
bool waiting_is_over_cap(const struct pool *pool, size_t more);

/* For the rest it holds no lock. */

enum gather { QUEUES_ONLY, IDLE_BLOCKS_TOO };

/* Polls the lane, and makes clean whatever has finished. Returns whether a block left its queue. */
bool waiting_collect_lane(struct lane *lane, enum gather gather, enum reach reach);

/* The same for all of the pool's lanes. `spared` keeps its idle blocks, which are as good as clean
 * to its own stream. */
void waiting_collect(struct pool *pool, enum gather gather, const struct lane *spared,
                     enum reach reach);

/* The same only for the graphs that have ended. It calls no driver. */
void waiting_collect_graphs(struct pool *pool);

/* Makes the idle blocks clean whose tickets are known to have finished. */
void waiting_clean_finished(struct lane *lane);

/* The same up to a ticket, for a tenant's lane of pages, but for its recent blocks. */
void waiting_clean_older(struct lane *lane, uint64_t up_to);

/* For the fence of a free on the unknown stream that has come over the cap. Its work is recorded
 * now, which is when cudaFree would have waited for it, and the pool does not grow until that has
 * ended. */
void waiting_note_overdue(struct pool *pool, const struct fence *fence);

/* Makes the stream wait for some of the lane's blocks, which become the stream's own. `own` is the
 * stream's lane. Returns whether it got any. It never blocks the host. */
bool waiting_borrow(struct lane *lane, enum gather gather, struct lane *own, struct stream *stream);

/* A ticket that covers the lane's blocks, or zero if it has none or a graph holds them. */
uint64_t waiting_horizon(struct lane *lane, enum gather gather);

/* Blocks until the pool's blocks have finished, as far as they can, and collects them. */
void waiting_wait(struct pool *pool, enum gather gather);

#endif
