/* Each device's default pool, whose blocks Tenure serves. The driver's pool stays, with its handle
 * and its settings, and its counts get Tenure's added. No lock is held. */
#ifndef TENURE_INTERCEPT_DEFAULT_POOL_H
#define TENURE_INTERCEPT_DEFAULT_POOL_H

#include "driver/device.h"

/* NULL if the driver has none. */
CUmemoryPool default_pool_of(int device);

/* NO_DEVICE for any other pool. */
int default_pool_device(CUmemoryPool pool);

/* A bit for each device whose pool has been told to reuse less than Tenure does. Its allocations
 * are passed on. */
uint64_t default_pools_restricted(void);

/* For after a wait: gives back what is over each pool's release threshold. */
void default_pools_obey_thresholds(void);

#endif
