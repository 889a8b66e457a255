/* Giving back to the driver what the program believes that it has given back.
 *
 * Those bytes are the *surplus*. Tenure keeps a share of them for the program's next allocations.
 * The rest stays owed until it has been released, which work or neighbouring blocks can delay. No
 * lock is held unless that is said. */
#ifndef TENURE_INTERCEPT_SURPLUS_H
#define TENURE_INTERCEPT_SURPLUS_H

#include "serve/trim.h"

/* trim_some(), for a caller that is inside a call to the driver. */
size_t give_back(struct account *account, size_t wanted, enum need need);

/* A small share of the card, or of the host. */
uint64_t surplus_share(const struct account *account);

/* Freed memory that is no graph's and lies in no tenant's lane. */
struct idle_bytes {
    uint64_t clean, behind_work;
};

/* The caller holds the account's lock. */
struct idle_bytes surplus_idle_bytes(struct account *account);

/* The program has freed so many bytes, or has taken them again. */
void surplus_add(struct account *account, size_t bytes);
void surplus_take(struct account *account, size_t bytes);

/* These add to it, and release what is owed. The first is for a caller that has waited for the
 * whole device, and so may free slabs. */
void surplus_after_free(struct account *account, size_t bytes);
void surplus_after_wait(struct account *account, size_t bytes);

/* Releases these bytes and all of the surplus, the share included. */
void surplus_release(struct account *account, size_t bytes, enum need need);

/* Gives back idle pages if the account has come to be over its limit. */
void surplus_obey_limit(struct account *account);

#endif
