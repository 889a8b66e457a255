/* The program's own registrations, which are passed on and counted. */
#ifndef TENURE_INTERCEPT_REGISTERED_H
#define TENURE_INTERCEPT_REGISTERED_H

#include "driver/context.h"

/* They have ended with it. No lock is held. */
void registered_end_context(const struct context *context);

#endif
