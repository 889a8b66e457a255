/* Freeing a block of any kind, and declaring its uses. Neither waits, and no lock is held. */
#ifndef TENURE_SERVE_FREE_H
#define TENURE_SERVE_FREE_H

#include "ledger/ledger.h"
#include "order/follow.h"

tenure_status serve_free(uintptr_t address, uint64_t generation, CUstream handle);

/* For a caller that has waited for all work that uses the block. */
tenure_status serve_free_after_wait(uintptr_t address, uint64_t generation);

/* Adds the fences that a free on the stream would wait for, and leaves the block live. Returns
 * false if they cannot all be known. */
bool serve_foresee_free(fence_id *fences, uintptr_t address, uint64_t generation, CUstream handle);

/* Makes a tenant's live block an ordinary one, once all work that uses it has ended. */
void serve_end_lease_of(uintptr_t address);

/* Makes the free of the live block that holds the address wait for the fences, which it takes. */
tenure_status serve_attach_fences(uintptr_t address, fence_id fences);

/* Makes the free of the live block that holds the address wait for the stream's work. */
tenure_status serve_record_use(uintptr_t address, CUstream handle);

/* The same for a stream that is open. */
tenure_status serve_record_use_on(uintptr_t address, struct stream *stream, enum use use);

#endif
