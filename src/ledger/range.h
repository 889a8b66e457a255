/* Which addresses are Tenure's: a sorted set of disjoint ranges, each with the calls that serve it.
 *
 * Under the stand-in, the program can adopt memory that is in the ledger already. Such a range is
 * *nested*: it lies in a second set, and hides what is beneath it from all but the stand-in.
 *
 * A range is added and removed under its account's lock, so it stays put while that is held. */
#ifndef TENURE_LEDGER_RANGE_H
#define TENURE_LEDGER_RANGE_H

#include "driver/context.h"
#include "ledger/account.h"

struct deferred;

/* Embedded in whatever holds the memory. */
struct range {
    uintptr_t base;
    size_t bytes;
    size_t used_bytes; /* no block has ever lain past these */
    struct account *account;
    struct context *context; /* that the memory dies with, or NULL */
    const struct range_calls *calls;
    bool unforkable; /* a forked child does not have the memory */
    bool adopted, imported, nested;
    struct range *lower, *higher;
};

/* All are called with the account's lock held. */
struct range_calls {
    /* The live block that holds the address, or NULL. From then on that lock alone guards it. */
    struct block *(*find)(struct range *range, uintptr_t address);
    /* Takes back a block that has left the counts. Its fences are final, unless `safe` is false:
     * then they could not be noted, and the memory must never be used again. It may
     * return a clean-up that cannot stall, for the caller to run once it has let go of the lock. */
    struct deferred *(*free)(struct range *range, struct block *block, bool safe);
    /* Gives up the addresses of a range whose memory has died with its context, or in a fork. */
    void (*evict)(struct range *range);
};

/* Fails if it would overlap another. */
bool range_add(struct range *range);
void range_remove(struct range *range);

/* Between these, a look-up that finds nothing waits: the caller is giving a range's addresses to
 * other ranges. It holds their account's lock throughout. */
void range_begin_replacing(void);
void range_end_replacing(void);

/* The range that holds the address, with its account's lock held; or NULL. */
struct range *range_lock(uintptr_t address);

/* The same, but it looks past nested ranges. */
struct range *range_lock_beneath(uintptr_t address);

/* Whether there is a nested range. It takes no lock. */
bool ranges_may_nest(void);

struct bounds {
    uintptr_t start, end;
};

/* Where all ranges of device memory have lain so far. It takes no lock. */
struct bounds range_device_bounds(void);

/* Evicts dead ranges from addresses that have been given out anew. Fails if a live one is there.
 * The caller holds no account's lock. */
bool range_make_way(uintptr_t base, size_t bytes);

/* The error for new memory that could not be entered. */
tenure_status range_fail_overlap(uintptr_t base);

#endif
