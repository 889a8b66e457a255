/* A lane's cache of small blocks: the fastest path, which takes the lane's lock and no other.
 *
 * A device block is taken again at once, newest first. A pinned block must see its ticket finish,
 * so those are taken oldest first, and one fence serves a whole shelf. */
#ifndef TENURE_POOL_CACHE_H
#define TENURE_POOL_CACHE_H

#include "pool/lane.h"

/* Of a request for device memory. */
static inline bool cache_suits(const struct request *request) {
    return request->size <= SMALL_BYTES;
}

enum turn { AT_ONCE, WHEN_FINISHED };

/* These two decline whenever anything is unusual. No lock is held. */
struct block *cache_try_alloc(struct lane *lane, const struct stream *stream,
                              struct request *request, enum turn turn);
bool cache_try_free(struct lane *lane, struct block *block, uintptr_t address, uint64_t generation,
                    uint64_t ticket, enum turn turn);

/* The ticket that the next block of this size waits for; zero if there is none. */
uint64_t cache_next_ticket(struct lane *lane, size_t size);

/* For the rest, the caller holds the account's lock. */

/* The next cached block of exactly that size, if it is aligned, with no claim on it; or NULL. */
struct block *cache_take(struct lane *lane, const struct stream *stream,
                         const struct request *request, enum turn turn);

/* Caches a small block that has left the counts, making room if need be. */
void cache_put(struct lane *lane, struct block *block, uint64_t ticket);

/* Moves all cached blocks to the lane's idle ones. */
void cache_flush(struct lane *lane);

/* Ends the cache's claim on a taken block, if it is live. Returns whether it is. */
bool cache_disclaim(struct block *block);

#endif
