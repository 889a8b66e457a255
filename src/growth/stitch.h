/* Making views of a pool's idle pages, and unmapping them again. The caller holds the growth lock,
 * and the account's only where that is said. */
#ifndef TENURE_GROWTH_STITCH_H
#define TENURE_GROWTH_STITCH_H

#include "pool/view.h"

/* Picks pages for `size` bytes, or as many as there are. With the account's lock. */
struct seam stitch_plan(struct lane *own, const struct holes *holes, size_t size);

/* Unmaps the views that are torn, and if all slots are taken, one that has long been unused.
 * Returns whether a slot is free. */
bool stitch_sweep(struct pool *pool);

/* Makes a view in a free slot, and takes its block. With the account's lock, which is let go of
 * meanwhile. */
tenure_status stitch_create(struct lane *own, const struct seam *seam, size_t size,
                            struct block **block);

/* Unmaps a page that no work uses from all views. */
bool stitch_forget_page(struct pool *pool, struct page *page);

/* Keeps new blocks out of the views that map the page, unless one of them has a block, or its last
 * may still be used, as by a graph. With the account's lock. */
bool stitch_tear_all(struct pool *pool, const struct page *page);

/* Unmaps a page from its views for a while, and maps it there again. Each can be repeated after a
 * failure, and the second undoes a part of the first too. */
bool stitch_withdraw_page(struct pool *pool, struct page *page);
tenure_status stitch_restore_page(struct pool *pool, struct page *page);

/* The page that a view maps at the address, or NULL; and where it ends there. */
struct page *stitch_page_at(const struct pool *pool, uintptr_t address, uintptr_t *end);

/* Applies a change of peers to all views. */
tenure_status stitch_reopen_all(struct pool *pool);

#endif
