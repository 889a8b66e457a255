/* Waiting for all work on some devices, for a limited time, without holding up any other thread.
 *
 * It takes a fence on each context, which would break a capture. So it needs the stand-in, which
 * sees them all, and a driver that has such fences. No lock is held. */
#ifndef TENURE_ORDER_DRAIN_H
#define TENURE_ORDER_DRAIN_H

#include "driver/context.h"

/* Says why it cannot be done in this process, if so. */
tenure_status drain_check(void);

/* `devices` has a bit for each. It gives up at the deadline, in milliseconds, or as soon as
 * `gives_up` says so, if there is one. */
tenure_status drain_devices(uint64_t devices, uint64_t deadline, bool (*gives_up)(void));

/* The error for a capture that is open. */
tenure_status drain_fail_for_capture(void);

#endif
