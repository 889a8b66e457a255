/* Taking back tenants' freed blocks: the one door out of their lanes. No lock is held. */
#ifndef TENURE_REUSE_RECLAIM_H
#define TENURE_REUSE_RECLAIM_H

#include "pool/lease.h"

/* If the tenant (any of the account's, given NULL) has freed blocks, waits for the device and makes
 * them clean. Says whether it did. */
bool reclaim(struct account *account, struct tenant *tenant);

/* The same with another way to wait. */
bool reclaim_by(struct account *account, struct tenant *tenant, wait_for_devices *wait);

/* Whether that could let a page or a slab go. */
bool reclaim_would_release(struct tenant *tenant);

#endif
