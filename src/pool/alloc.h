/* Allocating from the pools. The arguments have been checked, and no lock is held. */
#ifndef TENURE_POOL_ALLOC_H
#define TENURE_POOL_ALLOC_H

#include "ledger/ledger.h"

tenure_status pool_alloc(tenure_kind kind, CUstream handle, struct wish *wish);

/* These two are neither traced nor checked. */
tenure_status pool_alloc_unobserved(tenure_kind kind, CUstream handle, struct wish *wish);

/* A block whose last user's work has finished, and is not merely ordered before the stream's. */
tenure_status pool_alloc_clean(tenure_kind kind, CUstream handle, struct wish *wish);

#endif
