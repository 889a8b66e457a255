/* Reading a launch's arguments, whose sizes only the driver knows. */
#ifndef TENURE_SPILL_PARAMETERS_H
#define TENURE_SPILL_PARAMETERS_H

#include "spill/operands.h"

#include <cuda.h>

/* Adds what they point to. `function` may be a CUkernel, as the runtime's are. No lock is held. */
void parameters_scan(struct operands *operands, CUfunction function, void *const *arguments);

#endif
