/* Taking back tenants' freed blocks: the one door out of their lanes. No lock is held. */
#ifndef TENURE_REUSE_RECLAIM_H
#define TENURE_REUSE_RECLAIM_H

#include "pool/lease.h"

/* If the tenant (any of the account's, given NULL) has freed blocks, waits for the device and makes
 * them clean. Says whether it did. */
bool reclaim(struct account *account, struct tenant *tenant);

/* The same with another way to wait. */
bool reclaim_by(struct account *account, struct tenant *tenant, wait_for_devices *wait);

/* The same for all tenants' pages, at the wish of another than the program. So it leaves their
 * recent blocks: see pool/recent.h. */
bool reclaim_older(struct account *account, wait_for_devices *wait);

/* Whether the first could let a page or a slab go. */
bool reclaim_would_release(struct tenant *tenant);

#endif
