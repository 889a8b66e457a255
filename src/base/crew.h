/* Threads that copy host memory, in pieces, for whichever calls need that done. They make no driver
 * call, start with the first errand, and end once there has been none for a while. */
#ifndef TENURE_BASE_CREW_H
#define TENURE_BASE_CREW_H

#include "base/util.h"

/* Its owner keeps it, and the memory, until it is done. A zeroed one is done. */
struct errand {
    char *target;
    const char *source;
    size_t bytes;
    size_t taken;
    _Atomic size_t copied;
    struct errand *next;
};

/* How many threads may copy for this one, itself included, by the option and its affinity mask. */
unsigned crew_size(void);

/* Starts as many of those as a copy of this size repays, on the caller's processors. Where none
 * can start, crew_help() does it all. */
void crew_hire(size_t bytes);

void crew_submit(struct errand *errand, uintptr_t target, uintptr_t source, size_t bytes);

static inline bool errand_is_done(const struct errand *errand) {
    return load_acquire(&errand->copied) == errand->bytes;
}

/* Copies one piece of the oldest errand, or if there is none, yields. A sleep would outlast a slot.
 */
void crew_help(void);

/* Helps until the errand is done. */
void crew_finish(const struct errand *errand);

#endif
