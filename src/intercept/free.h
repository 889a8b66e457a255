/* The wait of a free that waits. */
#ifndef TENURE_INTERCEPT_FREE_H
#define TENURE_INTERCEPT_FREE_H

#include "intercept/known.h"
#include "intercept/pledge.h"

/* Waits for the contexts of the block's device, as cuMemFree would. `covered` says whether no other
 * work can reach the block. Only a fault in its own context is an error. No lock is held. */
CUresult free_wait(const struct known *block, bool *covered);

/* Does that, and frees the block. */
CUresult free_after_device(const struct known *block, uintptr_t address);

/* Passes on the free of a block that was passed on, and keeps its count right. */
struct pledge free_begin_passing_on(const struct known *known, uintptr_t address);
CUresult free_end_passing_on(const struct known *known, uintptr_t address, struct pledge *pledge,
                             CUresult result);

#endif
