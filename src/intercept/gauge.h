/* The memory that the driver reserves for stream-ordered blocks that are passed on: those of the
 * program's own pools, and of graphs. Only the driver knows how much that is, so it is asked after
 * each call that may have changed it. No lock is held. */
#ifndef TENURE_INTERCEPT_GAUGE_H
#define TENURE_INTERCEPT_GAUGE_H

#include "driver/device.h"
#include "intercept/pledge.h"

/* Follows a pool, or a device's graphs given NULL. A pool of other memory has NO_DEVICE. */
void gauge_add(CUmemoryPool pool, int device);

/* The device that such a pool's memory is on, or NO_DEVICE. */
int gauge_device_of(const CUmemPoolProps *properties);

/* Whether the pool is followed, and its device. */
bool gauge_find(CUmemoryPool pool, int *device);

/* Whether the program has ever made a pool. It takes no lock. */
bool gauges_have_pools(void);

/* What the pool has reserved and does not use. */
size_t gauge_spare_bytes(CUmemoryPool pool);

/* These go around a call that may grow the pool. Any thread may be the first to read the growth, so
 * the gauge takes over the pledge, and lowers it by what is counted. The first returns the bytes
 * that it has taken, for the second, which reads all gauges. */
size_t gauge_begin_growth(CUmemoryPool pool, struct pledge *pledge);
void gauge_end_growth(CUmemoryPool pool, size_t bytes);

void gauges_read(void);

/* Has the driver give back what it can, and says whether the device may have more room now. It may
 * even if nothing was left to give, since another thread can have been first. */
bool gauges_trim(int device);

#endif
