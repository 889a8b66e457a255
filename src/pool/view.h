/* Views: one large block that lies in the idle pages of several holes. growth/stitch.h makes them.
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
    struct block *taken[MAX_PIECES];
    bool torn;                 /* a page of it is gone, so it serves no new block */
    struct timeline *timeline; /* with `ticket`, the fence of its last block */
    uint64_t ticket;
    uint64_t used_at; /* in milliseconds */
};

/* The caller holds the account's lock throughout. */

/* Where the pool itself has mapped a byte of a stitched block. */
uintptr_t view_translate(const struct pool *pool, const struct block *block, uintptr_t address);

/* A block from a view whose pieces lie in the holes, or NULL. */
struct block *view_reuse(struct lane *own, const struct holes *holes, size_t size);

/* Takes a block of the view's first `size` bytes, which are usable. NULL for lack of records. */
struct block *view_take_pieces(struct view *view, size_t size);

/* Ends the view's block, and makes its pieces idle in the lane. */
void view_return_pieces(struct view *view, struct lane *lane, uint64_t ticket);

/* Makes the pieces of a freed block idle. */
void view_settle(struct lane *lane, struct block *block, uint64_t ticket);

#endif
