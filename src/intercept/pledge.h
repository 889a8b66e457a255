/* Room on the card, or under the limit, for memory that the program gets from the driver itself.
 * No lock is held.
 *
 *     if (!pledge_open(&pledge, kind, device, bytes))
 *         return CUDA_ERROR_OUT_OF_MEMORY;
 *     do
 *         result = pass_on(...);
 *     while (pledge_retry(&pledge, result));
 *     ... count it ...
 *     pledge_close(&pledge);
 */
#ifndef TENURE_INTERCEPT_PLEDGE_H
#define TENURE_INTERCEPT_PLEDGE_H

#include "ledger/account.h"

struct pledge {
    struct account *account; /* NULL if there is none to be had */
    size_t bytes, pledged;
    unsigned tries, spills;
};

/* An account whose limit is known, or NULL. */
struct account *limited_account(tenure_kind kind, int device);

/* These set the bytes aside under the limit, or fail. The first leaves the idle memory of the
 * driver's own pools alone. */
bool pledge_open_beside_pools(struct pledge *pledge, tenure_kind kind, int device, size_t bytes);
bool pledge_open(struct pledge *pledge, tenure_kind kind, int device, size_t bytes);

/* A graph gets its memory only when it is launched, so all that can be asked now is that it fits,
 * or that spilling can make room for it then. */
bool pledge_open_for_graph(struct pledge *pledge, int device, size_t bytes);

/* For bytes that are on the card already, and so cannot be refused. For this one the caller holds
 * the account's lock. */
struct pledge pledge_for_taken(struct account *account, size_t bytes);

/* Hands up to so many bytes to another pledge, which may be empty. The limit sees no change. */
void pledge_move(struct pledge *from, struct pledge *to, size_t bytes);

/* If the driver has run out of memory, gives it some more and says whether to try again. */
bool pledge_retry(struct pledge *pledge, CUresult result);

/* It does nothing the second time. */
void pledge_close(struct pledge *pledge);

#endif
