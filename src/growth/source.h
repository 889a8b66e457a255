/* Which backing serves a kind of memory, given its flag and the device. Backings live for ever. */
#ifndef TENURE_GROWTH_SOURCE_H
#define TENURE_GROWTH_SOURCE_H

#include "backing/backing.h"
#include "ledger/account.h"

/* A flavour that no caller names. It takes the place of registered memory where kernels cannot use
 * that: see allocated_pinned_slabs_init(). */
enum { FLAVOUR_ALLOCATED = 1 << 30 };

/* Hears of each new one, with no lock held. control/server.c sets it when the library is loaded. */
extern void (*source_was_added)(const struct account *account);

/* No lock is held. `device` matters to device, managed and pinned memory. */
tenure_status source_open(struct account *account, uint32_t flavour, int device,
                          const struct backing **backing);

#endif
