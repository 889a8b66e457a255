/* Legacy handles that hold tokens. */
#ifndef TENURE_INTERCEPT_IPC_H
#define TENURE_INTERCEPT_IPC_H

#include <stdbool.h>

/* Whether this process has ever opened one. */
extern _Atomic bool ipc_has_opened;

#endif
