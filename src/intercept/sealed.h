/* Legacy handles of the driver's, in a form that only a process on Tenure can open. */
#ifndef TENURE_INTERCEPT_SEALED_H
#define TENURE_INTERCEPT_SEALED_H

#include "driver/driver.h"

/* The mark takes the room of the handle's zeros. One with too few of those stays as it is. */
void sealed_wrap(CUipcMemHandle *handle);

/* Undoes that, and says whether the handle was sealed. */
bool sealed_unwrap(CUipcMemHandle *handle);

#endif
