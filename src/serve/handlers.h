/* The program's pressure handlers. No lock is held while one runs. */
#ifndef TENURE_SERVE_HANDLERS_H
#define TENURE_SERVE_HANDLERS_H

#include "base/error.h"

tenure_status handlers_add(tenure_pressure_handler function, void *argument);
tenure_status handlers_remove(tenure_pressure_handler function, void *argument);

/* Runs the next handler in the order of adding. `cursor` starts at zero. Returns false after the
 * last, and at once on a thread that is inside a handler or a call to the driver. */
bool handlers_run_next(uint64_t *cursor, tenure_kind kind, int device, size_t bytes);

#endif
