/* How much of a card this process uses. CUDA tells only what all processes use together, so this
 * asks NVML, which is installed with the driver. */
#ifndef TENURE_DRIVER_NVML_H
#define TENURE_DRIVER_NVML_H

#include "base/util.h"

/* False if NVML is missing or cannot tell, as under MIG, or in a container that shares the card
 * and hides its process ids. The first call loads the library, so no lock may be held. */
bool nvml_read_own_bytes(int device, uint64_t *bytes);

#endif
