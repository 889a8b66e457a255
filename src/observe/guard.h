/* The option `check`: guard bytes after each block, and poison and quarantine after its free.
 *
 * Bytes can be read and poisoned only while no kernel uses them, so here a free does wait for the
 * block's own fences, for a limited time. Only outer locks may be held. */
#ifndef TENURE_OBSERVE_GUARD_H
#define TENURE_OBSERVE_GUARD_H

#include "ledger/ledger.h"

tenure_status guard_alloc(tenure_kind kind, CUstream handle, struct request *request);
tenure_status guard_free(uintptr_t address, uint64_t generation, CUstream handle);

/* Looks at every guard and all poison. Returns how many blocks have been found damaged so far. */
uint64_t guard_inspect_all(void);

#endif
