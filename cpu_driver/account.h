/* What a pool, or the graphs of a device, have reserved of its capacity, and how much of it is
 * used.
 *
 * An account holds no bytes. Every block has addresses of its own, so that a use after its free is
 * caught, and only capacity passes from a freed block to the next. */
#ifndef TENURE_CPU_DRIVER_ACCOUNT_H
#define TENURE_CPU_DRIVER_ACCOUNT_H

#include "entry.h"

struct gauge {
    size_t now;
    size_t high;
};

struct account {
    CUdevice device;
    size_t limit; /* of what is reserved, or zero */
    size_t busy;  /* the capacity that blocks hold, which includes those whose frees are queued */
    struct gauge used;
    struct gauge reserved; /* whole pages, and at least what is busy */
};

/* Makes that much more capacity busy, and reserves more of the device if need be. */
CUresult account_take(struct account *account, size_t bytes);
/* Gives idle pages back to the device, for as long as `keep` bytes would remain. */
void account_trim(struct account *account, size_t keep);

void gauge_add(struct gauge *gauge, size_t bytes);
/* Restarts the high mark from the present figure. `value` is the caller's, and must hold zero. */
CUresult gauge_reset(struct gauge *gauge, const void *value);

#endif
