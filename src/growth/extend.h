/* Extending a pool by a region, and answering the ledger's questions about its addresses. */
#ifndef TENURE_GROWTH_EXTEND_H
#define TENURE_GROWTH_EXTEND_H

#include "pool/pool.h"

/* Adds addresses to the pool: vacant ones if it maps pages, else a slab's, which become clean. The
 * caller holds the growth lock, but not the account's. */
tenure_status pool_extend(struct pool *pool, uintptr_t base, size_t bytes, struct context *home);

#endif
