/* Ending a registration later, through the deferred queue, for a caller that cannot wait. Until
 * then it is pending. No lock is held. */
#ifndef TENURE_OUTSIDE_UNREGISTER_H
#define TENURE_OUTSIDE_UNREGISTER_H

#include "base/error.h"

/* Does not wait. */
tenure_status unregister_later(uintptr_t address, size_t bytes, tenure_deleter release,
                               void *argument);

/* registration_add(), but it takes back a pending registration of the same range, and ends those
 * that are in its way. */
tenure_status register_now(uintptr_t address, size_t bytes, bool read_only);

#endif
