/* The error messages for running out of memory: who holds what, and what to do. No lock is held. */
#ifndef TENURE_SERVE_OUT_OF_MEMORY_H
#define TENURE_SERVE_OUT_OF_MEMORY_H

#include "growth/attempt.h"

/* For a request that is larger than its limit or its device. */
tenure_status out_of_memory_too_large(const struct attempt *attempt);

/* For one that its tenant's limit has no room for. */
tenure_status out_of_memory_for_tenant(const struct attempt *attempt);

/* For one that the pressure ladder could not serve. */
tenure_status out_of_memory_explain(const struct attempt *attempt);

#endif
