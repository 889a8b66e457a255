/* The way in for allocations and frees, which traces them and guards their blocks if the options
 * ask for that. Only outer locks may be held. */
#ifndef TENURE_OBSERVE_OBSERVE_H
#define TENURE_OBSERVE_OBSERVE_H

#include "trace/trace.h"

tenure_status observe_alloc(tenure_kind kind, CUstream handle, struct request *request);
tenure_status observe_free(uintptr_t address, uint64_t generation, CUstream handle);

/* See serve_free_after_wait(). */
tenure_status observe_free_after_wait(uintptr_t address, uint64_t generation);

/* Counts and records a free that the stand-in or the driver has refused. */
void observe_wrong_free(uintptr_t address, bool of_another_kind);

/* For Tenure's own frees, which another thread or a kernel may rightly have got ahead of. A refusal
 * is not reported as the program's misuse. */
tenure_status observe_free_if_live(uintptr_t address, uint64_t generation, CUstream handle);

/* Records the outcome of an allocation that has taken another way, and returns it. A block whose
 * owner waits is given to it. */
tenure_status observe_outcome(tenure_status status, tenure_kind kind, CUstream handle,
                              const struct request *request);

#endif
