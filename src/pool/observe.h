/* Allocations and frees while they are traced or checked. No lock but a LOCK_DRIVER is held. */
#ifndef TENURE_POOL_OBSERVE_H
#define TENURE_POOL_OBSERVE_H

#include "trace/trace.h"

tenure_status observe_alloc(tenure_kind kind, CUstream handle, struct wish *wish);
tenure_status observe_free(uintptr_t address, uint64_t generation, CUstream handle);

/* For Tenure's own frees, which another thread or a kernel may rightly have got ahead of. A refusal
 * is not reported as the program's misuse. */
tenure_status observe_free_if_live(uintptr_t address, uint64_t generation, CUstream handle);

/* Records the outcome of an allocation that has taken another way, and returns it. A block whose
 * owner waits is given to it. */
tenure_status observe_outcome(tenure_status status, tenure_kind kind, CUstream handle,
                              const struct wish *wish);

#endif
