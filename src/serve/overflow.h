/* Growing onto the host, where a device's pool has no other way left. No lock is held.
 *
 * The first bytes spill only after all of the ladder in serve/pressure.c has failed. A job that
 * went through that for each block would crawl, so from then on it spills at once, up to a
 * *ceiling*. There it climbs the ladder again, and the ceiling rises. */
#ifndef TENURE_SERVE_OVERFLOW_H
#define TENURE_SERVE_OVERFLOW_H

#include "growth/attempt.h"

/* What the request may spill at once. */
size_t overflow_under_ceiling(const struct attempt *attempt);

/* Follows the ladder, which has ended with that status. */
tenure_status overflow_serve(struct attempt *attempt, tenure_status status);

/* For whoever has put pages on the host. The first call for a device says so. */
void overflow_announce(struct account *account);

/* The job fits again. */
void overflow_end(struct account *account);

#endif
