/* Ways to device memory that do not lead through the gate. */
#ifndef TENURE_RESIDENCY_UNSEEN_H
#define TENURE_RESIDENCY_UNSEEN_H

#include "base/error.h"

/* Fails, and names it, if the process has one. No page may move then. No lock is held. */
tenure_status unseen_check(void);

#endif
