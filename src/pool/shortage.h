/* The messages for running out of memory: who holds what, and what to do. No lock is held. */
#ifndef TENURE_POOL_SHORTAGE_H
#define TENURE_POOL_SHORTAGE_H

#include "pool/request.h"

/* For a request that is larger than its limit or its device. */
tenure_status shortage_refuse(const struct request *request);

/* For one that its tenant's limit has no room for. */
tenure_status shortage_refuse_tenant(const struct request *request);

/* For one that the pressure ladder could not serve. */
tenure_status shortage_explain(const struct request *request);

#endif
