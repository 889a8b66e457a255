/* Mapping pages into a pool's region, and out again. The caller holds the growth lock. */
#ifndef TENURE_GROWTH_PAGES_H
#define TENURE_GROWTH_PAGES_H

#include "pool/region.h"

/* The size of the pool's largest new page. */
size_t pages_largest(const struct pool *pool);

/* Reserves the pool's addresses, unless that has been done. */
tenure_status pages_prepare(struct pool *pool);

/* Enters a page in the region's table, where there is none. */
void pages_enter(struct region *region, uintptr_t address, size_t bytes, uint64_t handle);

/* Makes vacant addresses idle in the lane, all or none. `end` is that of the block that they are
 * for, and the last `on_host` bytes are spilled. The caller holds the account's lock, which is let
 * go of meanwhile. */
tenure_status pages_map(struct lane *lane, struct extent gap, uintptr_t end, size_t on_host);

/* How much more the pool's device may spill, in whole pages. */
size_t pages_room_on_host(struct pool *pool);

/* Gives back clean pages outside `kept` until `wanted` bytes are gone, and returns how many are.
 * The caller does not hold the account's lock. */
size_t pages_release(struct pool *pool, size_t wanted, struct extent kept);

/* Destroys a lodged page that no work uses: see residency/lodge.h. False if the driver refuses. */
bool pages_end_lodged(struct pool *pool, struct block *page);

/* Applies a change of peers to all pages. */
tenure_status pages_reopen(struct pool *pool);

#endif
