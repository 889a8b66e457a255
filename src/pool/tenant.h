/* Tenants: owners that stand for a library's pool, with their counts and their limit in one
 * account.
 *
 * A tenant's freed blocks lie in the lanes of its leases (pool/lease.h), and leave them only
 * through reuse/reclaim.h. Tenants live for ever. The account's lock guards their fields. */
#ifndef TENURE_POOL_TENANT_H
#define TENURE_POOL_TENANT_H

#include "pool/pool.h"

struct tenant {
    /* Fixed. */
    tenure_owner owner;
    struct account *account;
    struct tenant *next;

    /* Read without the lock. */
    _Atomic(struct lease *) leases;
    _Atomic uint64_t limit;
    _Atomic bool
        overdrawn; /* it has more than its limit, so that each allocation must be checked */

    tenure_tenant_bound bound;
    uint64_t admitted;
    uint64_t away; /* bytes of freed blocks that wait for other streams, graphs or processes */
    uint64_t left; /* bytes that it has put among the clean ones, and that may still be there */
    uint64_t peak_reserved;
    uint64_t growths, releases, retries;
};

/* The account that has had a tenant last, or NULL: a hint for the fastest free. */
extern _Atomic(struct account *) tenants_likeliest_account;

/* These three take no lock but the registry's. */
struct tenant *tenant_first(const struct account *account);
struct tenant *tenant_find(const struct account *account, tenure_owner owner);
tenure_status tenant_open(struct account *account, tenure_owner owner, struct tenant **tenant);

/* So many clean bytes have been taken or released. They leave the count of `first`, which may be
 * NULL, and as far as that is too small, the other tenants'. The caller holds the account's lock.
 */
void tenants_lose_clean(struct account *account, struct tenant *first, size_t bytes);

#endif
