/* The caller's memory, pinned in place and counted. No lock is held, and these may wait. */
#ifndef TENURE_OUTSIDE_REGISTRATION_H
#define TENURE_OUTSIDE_REGISTRATION_H

#include "base/error.h"

/* A range within a pinned block needs no registration, and gets none. */
tenure_status registration_add(uintptr_t address, size_t bytes, bool read_only);
tenure_status registration_remove(uintptr_t address, size_t bytes);

/* The same, but TENURE_UNSUPPORTED if that would unpin a live registration for a moment, which its
 * user could not foresee. `pending` counts those that are not live in a range, this one too. */
tenure_status registration_remove_unless_needed(uintptr_t address, size_t bytes,
                                                size_t (*pending)(uintptr_t, size_t));

/* Ends all that lie wholly in memory which is about to go. If that fails, the memory must stay. */
bool registration_remove_within(uintptr_t address, size_t bytes);

/* Only counts a registration that the program has made or ended itself, if it can. */
bool registration_count(size_t bytes, bool begins);

/* These two do not wait, and an account's lock may be held. */
bool registration_touches(uintptr_t address, size_t bytes);

/* How many of these bytes come before the next edge of a registration. */
size_t registration_run(uintptr_t address, size_t bytes);

#endif
