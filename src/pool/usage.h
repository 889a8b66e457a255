/* How much memory an account and each of its tenants have, and the tenants' limits on that. */
#ifndef TENURE_POOL_USAGE_H
#define TENURE_POOL_USAGE_H

#include "pool/tenant.h"

/* No lock is held until that is said. */

/* The account's counts, with the lanes that no stream may reuse as waiting. It walks the
 * graphs, so an allocation uses account_stats() until it is about to fail. */
tenure_stats pool_read_stats(struct account *account);

/* The same as the program is told them: without the in-kernel heap's memory, but for the peaks. */
tenure_stats pool_report_stats(struct account *account);

bool tenant_has_limit(const struct tenant *tenant, tenure_tenant_bound bound);
void tenant_set_limit(struct tenant *tenant, uint64_t bytes, tenure_tenant_bound bound);
tenure_tenant_info tenant_read(struct tenant *tenant);
/* Its part of the pool's waiting bytes, which also has what it has freed on the unknown stream. */
uint64_t tenant_waiting_bytes(struct tenant *tenant);
void tenant_reset_peak(struct tenant *tenant);

/* Whether its live blocks, and those that other threads are being served, leave room for so many
 * bytes under its limit. If it has one, they join `admitted`, and `*noted` is set to them. */
bool tenant_admit(struct tenant *tenant, size_t bytes, size_t *noted);

/* For the rest the caller holds the account's lock. */

/* Its reserved bytes now. This also keeps the peak, so call it whenever they may have risen. */
uint64_t tenant_count(struct tenant *tenant);

/* What it may still make the pool reserve, before its freed blocks have to be taken back. */
uint64_t tenant_allowance(struct tenant *tenant);

#endif
