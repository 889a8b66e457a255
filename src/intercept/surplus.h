/* Giving back to the driver what the program believes that it has given back. No lock is held. */
#ifndef TENURE_INTERCEPT_SURPLUS_H
#define TENURE_INTERCEPT_SURPLUS_H

#include "serve/trim.h"

/* trim_some(), for a caller that is inside a call to the driver. */
size_t give_back(struct account *account, size_t wanted, enum need need);

/* Gives back idle memory if the account has come to be over its limit. */
void surplus_obey_limit(struct account *account);

/* The program has freed so many bytes in a way that returns them to the driver, or has taken them
 * again. Tenure keeps a small share of the card for its next allocations, and returns the rest. */
void surplus_add(struct account *account, size_t bytes);
void surplus_take(struct account *account, size_t bytes);

/* Returns these bytes and that share now. */
void surplus_release(struct account *account, size_t bytes);

#endif
