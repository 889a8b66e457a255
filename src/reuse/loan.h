/* Device blocks that other processes have open. A block on loan can be freed, but waits until the
 * last loan ends, so its pages stay mapped and its bytes are not handed out again. */
#ifndef TENURE_REUSE_LOAN_H
#define TENURE_REUSE_LOAN_H

#include "pool/pool.h"

struct loan;

/* The caller holds the account's lock for the first three. */

/* The block is live, exported, and in a pool. NULL for lack of memory. */
struct loan *loan_open(struct block *block);

/* Keeps an exported block that has just been freed, if it is on loan. */
bool loan_keeps(struct block *block, bool safe);

/* Forgets an exported block whose memory is gone. */
void loan_forget(struct block *block);

void loan_close(struct loan *loan);

/* The page or slab under a byte of the block. */
struct lent_piece {
    uintptr_t start; /* among the block's addresses; it may lie before the block */
    size_t bytes;
    uint64_t handle;         /* of a page */
    struct context *context; /* of a slab; else NULL */
};

/* Fails if the block's memory has died. */
bool loan_piece(const struct loan *loan, uintptr_t address, struct lent_piece *piece);

#endif
