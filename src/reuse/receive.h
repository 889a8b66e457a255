/* The first step of a freed block that no fast path has taken. */
#ifndef TENURE_REUSE_RECEIVE_H
#define TENURE_REUSE_RECEIVE_H

#include "pool/pool.h"

/* Takes a block that has just left the counts, as `free` in ledger/range.h does. The caller holds
 * the account's lock. */
void pool_receive(struct pool *pool, struct block *block, bool safe);

#endif
