/* Whether the CPU can read some memory, found out without touching it. */
#ifndef TENURE_CLONE_PROBE_H
#define TENURE_CLONE_PROBE_H

#include "base/error.h"

/* No system has smaller pages. */
#define PROBE_PAGE_BYTES (4 * KIB)

/* It starts zeroed, and must be cleared in the end. */
struct probe {
    bool open;
    int pipe[2];
    long unread; /* bytes in it */
};

/* `bytes` is not zero. */
tenure_status probe_read(struct probe *probe, uintptr_t address, size_t bytes, bool *readable);

void probe_clear(struct probe *probe);

#endif
