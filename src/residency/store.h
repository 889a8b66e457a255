/* The pinned host memory that holds saved pages. It is counted in no account, and only the gate's
 * keeper uses it. */
#ifndef TENURE_RESIDENCY_STORE_H
#define TENURE_RESIDENCY_STORE_H

#include "driver/context.h"

/* Adds a piece near the context's device. The context is current. */
tenure_status store_add(struct context *context, size_t bytes, uintptr_t *address);

/* Gives all pieces back. That waits for the device, so the gate is still closed. */
void store_empty(void);

#endif
