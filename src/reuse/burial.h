/* The end of a context, for the pools of slabs that were made in it. */
#ifndef TENURE_REUSE_BURIAL_H
#define TENURE_REUSE_BURIAL_H

#include "pool/pool.h"

/* Empties a pool whose memory is gone. Its live blocks stay in the ledger as adopted ones, so that
 * their late frees are still right. The caller holds the account's lock. */
void slabs_bury(struct pool *pool);

/* Finds the account's pools whose contexts have died, and buries them or frees them for another.
 * No lock is held. */
void slabs_bury_the_dead(struct account *account);

#endif
