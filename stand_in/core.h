/* Finding the real driver and Tenure's core. Nothing here takes a lock, since it waits for the
 * loader, which may be running a constructor that calls the driver. */
#ifndef TENURE_STAND_IN_CORE_H
#define TENURE_STAND_IN_CORE_H

#include "intercept/hooks.h"

#include <stdatomic.h>

#define EXPORTED __attribute__((visibility("default")))

/* The real driver's handle, by which the core gets past the stand-in. */
EXPORTED void *tenure_stand_in_driver(void);

/* The driver's own function of that name, or NULL. dlsym() gives the stand-in's, if there is one.
 */
original_call find_original;
void entries_resolve_all(void);

extern _Atomic(const struct hooks *) attached_hooks;
const struct hooks *core_attach(void);

/* NULL while calls are to be passed on: before cuInit, in a forked child, or without a core. */
static inline const struct hooks *core_hooks(void) {
    const struct hooks *hooks = atomic_load_explicit(&attached_hooks, memory_order_acquire);
    return hooks ? hooks : core_attach();
}

#endif
