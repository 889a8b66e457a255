/* Launches that need not be read. A loop that has long named nothing on the host has nothing more
 * to tell the policy, and reading its launches slows a job that is bound by the host.
 *
 * No lock is taken. Threads may lose each other's counts, which spoils no more than a guess. */
#ifndef TENURE_SPILL_REPEATS_H
#define TENURE_SPILL_REPEATS_H

#include "base/util.h"

/* A launch has been read, and named nothing on the host. */
void repeats_note_quiet_launch(void);

/* One has named something there, or pages have changed. */
void repeats_forget(void);

/* Has each launch read once more, since its addresses may have passed to larger blocks unseen. */
void repeats_doubt(void);

/* Whether enough quiet launches have come in a row for the others to be worth calling. */
bool repeats_are_likely(void);

/* What tells launches apart. Of their arguments' words, only those from `start` to `end` count. */
struct signature {
    uint64_t hash, start, end;
};

/* It is an argument_reader for a struct signature. */
void repeats_sign(void *signature, const void *argument, size_t bytes);

/* Counts a launch, and says whether the policy has seen enough like it. */
bool repeats_count(uint64_t hash);

#endif
