/* Stitching: serving one large block from the idle pages of several holes.
 *
 * A view maps those pages a second time, side by side. Nothing is unmapped, so there is nothing to
 * wait for: stream order protects the pages exactly as it would at their first address. While the
 * block lives, its pieces are kept out of the bins. The view outlasts the block, and serves again
 * with no driver call whenever its pieces are idle, as they will be in a program that loops. */
#ifndef TENURE_POOL_VIEW_H
#define TENURE_POOL_VIEW_H

#include "pool/hole.h"

enum { MAX_PIECES = 8 };

/* The pages that a view joins, in order. */
struct seam {
    struct extent pieces[MAX_PIECES];
    int count;
    size_t bytes;
};

struct view {
    struct range range;
    struct pool *pool;
    unsigned slot;
    struct seam seam;

    struct block *block; /* that is live or waiting in it, or NULL */
    struct block *claimed[MAX_PIECES];
    bool torn;                 /* a page of it is gone, so it serves no new block */
    struct timeline *timeline; /* with `ticket`, the fence of its last block */
    uint64_t ticket;
    uint64_t used_at; /* in milliseconds */
};

/* The caller holds the account's lock for these three. */

/* Where the pool itself has mapped a byte of a stitched block. */
uintptr_t view_translate(const struct pool *pool, const struct block *block, uintptr_t address);

/* A block from a view whose pieces lie in the holes, or NULL. */
struct block *view_reuse(struct lane *own, const struct holes *holes, size_t size);

/* Makes the pieces of a freed block idle. */
void view_settle(struct lane *lane, struct block *block, uint64_t ticket);

/* For the rest it holds the growth lock, and the account's only where that is said. */

/* Picks pages for `size` bytes, or as many as there are. With the account's lock. */
struct seam view_plan(struct lane *own, const struct holes *holes, size_t size);

/* Unmaps the views that are torn, and if all slots are taken, one that has long been unused.
 * Returns whether a slot is free. */
bool view_sweep(struct pool *pool);

/* Makes a view in a free slot, and takes its block. With the account's lock, which is let go of
 * meanwhile. */
tenure_status view_create(struct lane *own, const struct seam *seam, size_t size,
                          struct block **block);

/* Unmaps a page that no work uses from all views. */
bool view_forget_page(struct pool *pool, struct page *page);

/* Applies a change of peers to all views. */
tenure_status view_reopen_all(struct pool *pool);

#endif
