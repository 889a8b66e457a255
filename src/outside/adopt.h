/* Blocks that lie in no pool, each a range of its own: those of other allocators and processes,
 * shared ones, and those whose slab has died. */
#ifndef TENURE_OUTSIDE_ADOPT_H
#define TENURE_OUTSIDE_ADOPT_H

#include "ledger/ledger.h"
#include "order/timeline.h"

/* What a block is, and how it is given back. */
struct adoption {
    tenure_kind kind;
    int device;
    struct context *context; /* whose default stream the free follows, or NULL */
    struct context *home;    /* that the memory dies with, or NULL */
    /* The program's, or else Tenure's own, which also runs if `home` has died. */
    tenure_deleter deleter;
    void (*release)(void *argument, bool alive);
    void *argument;
    bool imported;
    bool foreign;  /* it is another allocator's, though `release` gives it back */
    bool nested;   /* see ledger/range.h */
    bool untraced; /* a trace has its memory already */
    /* A fence on it keeps the block beneath from reuse. A successful adoption takes it over. */
    struct timeline *nesting;
};

/* `request` names the block, and no lock is held. Both fail with TENURE_INVALID_ARGUMENT if it
 * overlaps what Tenure has. */
tenure_status adopt_make_way(const struct request *request);
tenure_status adopt_block(const struct adoption *adoption, struct request *request);

/* Finishes that timeline, if there is one. */
void adopt_end_nesting(struct timeline *nesting);

/* Whether the range is such a block's. */
bool adopt_holds(const struct range *range);

/* For such a block's range, with the account's lock held. After the second, the block's free only
 * ends its counts, and `release` is not called. */
void *adopt_argument_of(struct range *range);
void adopt_keep_memory(struct range *range);

/* Its bytes stop counting toward the limit. The account's lock is held. */
void adopt_write_off(struct range *range);

/* Keeps a live block of a dead context until it is freed. The caller holds the account's lock, and
 * has taken the block's slab out of the ledger. */
void adopt_orphan(struct account *account, struct block *block, struct context *context);

/* Stops counting blocks whose contexts have died toward the limit, and says whether there were any.
 * No lock is held. */
bool adopt_write_off_the_dead(struct account *account);

/* Whether this is the late free of a block whose context died and whose address was then given out
 * again. Such a block has left the counts, but its free is not a wrong one. No lock is held. */
bool adopt_free_evicted(uintptr_t address, uint64_t generation);

#endif
