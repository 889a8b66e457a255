/* Devices that several processes share, through the file that TENURE_CPU_CARD names.
 *
 * Each process has a row of counts in it, and a lock on that row which ends with the process. The
 * driver's own lock is held. */
#ifndef TENURE_CPU_DRIVER_CARD_H
#define TENURE_CPU_DRIVER_CARD_H

#include "entry.h"

/* Takes a row, if there is such a file. Fails if it cannot be used. */
bool card_join(void);

/* Sets what this process has taken of the device, unless that is more than the others leave. */
bool card_take(CUdevice device, size_t bytes);

size_t card_taken_by_others(CUdevice device);

/* Tells this file's devices from any other's. Zero without one. */
uint64_t card_number(void);

#endif
