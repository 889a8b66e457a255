/* Reading a launch's arguments, whose sizes only the driver knows. */
#ifndef TENURE_SPILL_PARAMETERS_H
#define TENURE_SPILL_PARAMETERS_H

#include <cuda.h>

typedef void argument_reader(void *state, const void *argument, size_t bytes);

/* Gives each to `read`. `function` may be a CUkernel, as the runtime's are. No lock is held. */
void parameters_scan(CUfunction function, void *const *arguments, argument_reader *read,
                     void *state);

#endif
