/* What happens when a pool cannot simply grow. No lock is held. */
#ifndef TENURE_POOL_PRESSURE_H
#define TENURE_POOL_PRESSURE_H

#include "pool/request.h"

/* The last rung, which the in-kernel heap sets when the library is loaded. It frees what it can of
 * the device's memory, and says whether there may have been any. */
extern bool (*pressure_reclaim)(int device);

/* Climbs the ladder until the request is granted, or fails with a message on who holds what. */
tenure_status pressure_serve(struct request *request);

/* Fails if a tenant's live blocks leave no room under its limit, even after the handlers. */
tenure_status pressure_admit(struct request *request);

/* Waits for the frees that are overdue (see pool/waiting.h), so that the pool need not grow.
 * Returns false for a guarded wish, which may then neither wait nor grow. */
bool pressure_obey_waiting_cap(struct request *request, struct lane *own);

#endif
