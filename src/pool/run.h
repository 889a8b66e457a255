/* Runs: keeping blocks of one size side by side while their number grows.
 *
 * A page goes back to the driver only whole, and a program that collects blocks of two sizes tends
 * to drop one size and keep the other. Were they placed in turn, each survivor would strand a page.
 * So while a bin has more blocks than ever, they are cut from a run, which is a stretch that is set
 * aside for that bin. A loop that has been round once sets no such record, and sets nothing aside.
 * There, and in pages that were made for larger blocks, pool/idle.c keeps two sizes apart.
 *
 * Only device pages have runs. The caller holds the account's lock throughout. */
#ifndef TENURE_POOL_RUN_H
#define TENURE_POOL_RUN_H

#include "pool/lane.h"

/* So many blocks of a bin can lie anywhere, as each strands two of the smallest pages at most. */
enum { LOOSE_BLOCKS = 16 };

static inline bool run_suits(const struct lane *lane, size_t size) {
    return size >= LEAST_IN_RUN && size < FULL_RUN && lane->has_runs;
}

static inline bool run_is_due(const struct lane *lane, size_t size) {
    const struct crowd *crowd = &lane->account->index.crowds[bin_of(size)];
    return UNLIKELY(crowd->count == crowd->record) && crowd->count >= LOOSE_BLOCKS &&
           run_suits(lane, size);
}

/* The room to look for when a run is due: a multiple of `size`. */
size_t run_length(struct lane *lane, size_t size);

/* The next block of the lane's run for that size, or NULL. */
struct block *run_take(struct lane *lane, const struct request *request);

/* Cuts a block that has just been taken down to `size`, and makes a run of the rest. */
void run_begin(struct lane *lane, struct block *block, size_t size);

/* Makes what is left of the lane's runs idle. */
void runs_end(struct lane *lane);
void runs_end_all(struct pool *pool);

#endif
