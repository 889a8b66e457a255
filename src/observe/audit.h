/* A walk over all bookkeeping that verifies its invariants. No lock is held. */
#ifndef TENURE_OBSERVE_AUDIT_H
#define TENURE_OBSERVE_AUDIT_H

#include "base/error.h"

tenure_status audit_all(void);

#endif
