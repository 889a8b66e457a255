/* Allocating from the pools. The arguments are valid, and no lock is held. Nothing here is traced
 * or guarded: that is for observe/observe.h to add. */
#ifndef TENURE_SERVE_ALLOC_H
#define TENURE_SERVE_ALLOC_H

#include "ledger/ledger.h"

tenure_status serve_alloc(tenure_kind kind, CUstream handle, struct request *request);

/* A block whose last user's work has finished, and is not merely ordered before the stream's. */
tenure_status serve_alloc_clean(tenure_kind kind, CUstream handle, struct request *request);

#endif
