/* Clean-up across all pools, at the program's request. No lock is held. */
#ifndef TENURE_SERVE_TRIM_H
#define TENURE_SERVE_TRIM_H

#include "order/timeline.h"
#include "pool/tenant.h"

/* Gives back all memory that is not live, waiting for its fences unless a capture is known. */
void trim_all(void);

/* Takes back the tenant's freed blocks, and gives back what is clean in its account. It waits for
 * nothing else. */
void trim_tenant(struct tenant *tenant);

enum need {
    PAGES_ONLY, /* it must not wait, and so leaves an account that has slabs alone */
    SPARE_ONLY,
    ALL_THAT_IS_READY, /* it also ends runs and the quarantine */
    WORTH_A_WAIT
};

/* Gives back so many of the account's bytes if it can, for the stand-in. Returns how many. */
size_t trim_some(struct account *account, size_t wanted, enum need need);

/* What becomes of tenants' freed blocks. Only the program's own call may take them all. Any other
 * leaves the recent ones, and takes the rest with the gate open: see serve/grace.h. */
enum cached { LEAVE_CACHED, TAKE_OLDER_CACHED, TAKE_CACHED };

/* trim_some() for a device's pages, in a way that the program cannot notice: it holds up no thread,
 * runs no deleter and breaks no capture. Without the stand-in, only clean pages can go so. */
size_t trim_unnoticed(struct account *account, size_t wanted, enum cached cached);
size_t trim_all_unnoticed(enum cached cached);

/* Trims if an account is over its limit, as it can be after the limit was lowered. */
void trim_to_limits(void);

/* Ends the wait of blocks and deferred clean-ups whose fences have finished. */
void trim_settle(enum reach reach);

#endif
