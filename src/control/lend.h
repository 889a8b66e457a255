/* Giving idle pages to the same user's other processes. No lock is held.
 *
 * A process that is at work would ask for its idle memory again within a step, and fail. So it
 * lends only what it has not needed lately. */
#ifndef TENURE_CONTROL_LEND_H
#define TENURE_CONTROL_LEND_H

#include "ledger/account.h"

/* Follows what the process needs. It is called by one thread, a few times a second. */
void lend_tick(void);

/* An upper bound for the next, which takes no time. */
size_t lend_at_most(struct account *account);

/* Gives back what the account can spare, and returns the bytes. It may take two seconds or so. */
size_t lend(struct account *account);

/* Gives back idle pages with none kept for the peak, and takes as long as that needs. */
size_t lend_all(struct account *account);

#endif
