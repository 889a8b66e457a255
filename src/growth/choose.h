/* Choosing the pool for a request, which is made on its first use. No lock is held. */
#ifndef TENURE_GROWTH_CHOOSE_H
#define TENURE_GROWTH_CHOOSE_H

#include "pool/pool.h"

/* The pool for a request. `context` is the block's, and for host memory may be NULL. */
tenure_status pool_choose(tenure_kind kind, const struct request *request, struct context *context,
                          struct pool **pool);

#endif
