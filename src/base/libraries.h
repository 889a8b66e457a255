/* The libraries that the process has loaded. */
#ifndef TENURE_BASE_LIBRARIES_H
#define TENURE_BASE_LIBRARIES_H

#include <link.h>
#include <stdbool.h>

typedef int library_visit(struct dl_phdr_info *library, size_t size, void *argument);

enum { LIBRARIES_BUSY = -1 };

/* dl_iterate_phdr(), but a fork waits for it. Otherwise the child could find the loader's lock
 * taken, and hang at its first exception or dlopen(). `visit` takes no lock, and returns no
 * negative number.
 *
 * A Python thread that lists the libraries holds the loader's lock while it waits for the GIL. So
 * for a caller that has the GIL another thread walks, and the result may be LIBRARIES_BUSY. */
int libraries_walk(library_visit *visit, void *argument);

/* Whether this thread is such a caller. */
bool libraries_walk_is_slow(void);

#endif
