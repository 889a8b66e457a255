/* Pools of slabs: adding one, giving idle ones back, and pinning one again. */
#ifndef TENURE_GROWTH_SLAB_H
#define TENURE_GROWTH_SLAB_H

#include "pool/pool.h"

/* The bytes that a slab must have to hold the block wherever the slab starts. */
static inline size_t slab_room_for(const struct pool *pool, const struct request *request) {
    return request->size +
           excess(request->alignment, larger(pool->backing->slab_alignment, BLOCK_GRAIN));
}

/* The caller holds the growth lock and the account's, which is let go of meanwhile. */
tenure_status slab_add(struct pool *pool, struct context *context, size_t bytes);

/* Puts the clean slabs that were last used before a time in the deferred queue, largest first, and
 * returns their bytes. They stay reserved until that has run. The caller holds the growth lock. */
size_t slabs_release(struct pool *pool, size_t wanted, uint64_t before);

/* Pins the slab that holds the address again, in `context`, if it is one whose bytes have outlived
 * their context. No lock is held. */
tenure_status slab_revive(uintptr_t address, struct context *context);

/* The same in the current context or one that is in use. It creates none. */
tenure_status slab_revive_if_possible(uintptr_t address);

#endif
