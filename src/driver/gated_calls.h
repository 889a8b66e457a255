/* Tenure's own calls that touch device memory, which pass the gate like the program's. */
#ifndef TENURE_DRIVER_GATED_CALLS_H
#define TENURE_DRIVER_GATED_CALLS_H

#include "driver/driver.h"

/* Puts a call that does so in the place of each. It is done once, before the driver is ready. */
void gated_calls_install(struct driver_calls *calls);

#endif
