/* The libraries that the process has loaded. */
#ifndef TENURE_BASE_LIBRARIES_H
#define TENURE_BASE_LIBRARIES_H

#include <link.h>

/* dl_iterate_phdr(), but a fork waits for it. Otherwise the child could find the loader's lock
 * taken, and hang at its first exception or dlopen(). `visit` takes no lock. */
int libraries_walk(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument);

#endif
