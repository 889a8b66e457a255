/* Waiting for all work on a device without breaking a capture.
 *
 * cuCtxSynchronize and cuCtxRecordEvent invalidate every capture in the context, seen or not. The
 * driver's frees wait for the same work and leave captures alone, and they are what the libraries'
 * own pools wait with. So this frees something. Like any such free, it holds up other threads'
 * launches meanwhile. */
#ifndef TENURE_DRIVER_QUIESCE_H
#define TENURE_DRIVER_QUIESCE_H

#include "driver/context.h"

/* Waits for the contexts of these devices, a bit for each, and says whether all the work that they
 * had been given has ended. No lock is held. */
bool quiesce(uint64_t devices);

#endif
