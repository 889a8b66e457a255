/* Which backing serves a kind of memory, given its flag and the device. Backings live for ever. */
#ifndef TENURE_GROWTH_SOURCE_H
#define TENURE_GROWTH_SOURCE_H

#include "backing/backing.h"
#include "ledger/account.h"

/* Flavours that no public flag names. */
enum {
    /* Takes the place of registered memory where kernels cannot use that: see
     * allocated_pinned_slabs_init(). */
    FLAVOUR_ALLOCATED = 1 << 30,
    /* Classic slabs that take the place of tenants' pages: see source_has_classic_tenants(). */
    FLAVOUR_FOR_TENANTS = 1 << 29,
    /* Pinned memory that stands for the driver's own staging buffers, which no limit refuses. */
    FLAVOUR_STAGING = 1 << 28
};

/* Libraries count on the driver to copy between any two GPUs, by any call and in any graph. It does
 * that only for memory from cuMemAlloc. So where some GPU may not reach the device's pages, its
 * tenants get classic blocks, unless a setting asks for pages. The device exists. */
bool source_has_classic_tenants(int device);

/* Hears of each new one, with no lock held. control/server.c sets it when the library is loaded. */
extern void (*source_was_added)(const struct account *account);

/* No lock is held. `device` matters to device, managed and pinned memory. */
tenure_status source_open(struct account *account, uint32_t flavour, int device,
                          const struct backing **backing);

#endif
