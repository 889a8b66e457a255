/* Each device's default pool, whose blocks Tenure serves. The driver's pool stays, with its handle
 * and its settings, and its counts get Tenure's added. No lock is held. */
#ifndef TENURE_INTERCEPT_DEFAULT_POOL_H
#define TENURE_INTERCEPT_DEFAULT_POOL_H

#include "ledger/account.h"

/* NULL if the driver has none. */
CUmemoryPool default_pool_of(int device);

/* NO_DEVICE for any other pool. */
int default_pool_device(CUmemoryPool pool);

/* A bit for each device whose allocations are passed on: its pool has been told to reuse less than
 * Tenure does, the program needs it to reuse more, or it has a transport. */
uint64_t default_pools_restricted(void);

/* The driver reuses a block at once on a stream that has waited for an event recorded after its
 * free. Tenure does not see that, and grows. So where freed blocks pile up, it steps aside.
 * `account` may be NULL. */
void default_pool_after_growth(struct account *account);

/* For after a wait: gives back what is over each pool's release threshold. */
void default_pools_obey_thresholds(void);

#endif
