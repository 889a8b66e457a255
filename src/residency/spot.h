/* The steps by which a page that holds live blocks changes its place. No other module takes them.
 *
 * A page is first *saved*, which copies it to the host, and then unmapped. It counts as saved until
 * all pages are back, so a step that fails leaves nothing that a repeat cannot mend. The caller is
 * the keeper of a closed gate, behind which no work is left. */
#ifndef TENURE_RESIDENCY_SPOT_H
#define TENURE_RESIDENCY_SPOT_H

#include "pool/region.h"

/* A page of an account whose growth lock is held. */
struct spot {
    struct pool *pool;
    struct page *page; /* NULL past the last */
    uintptr_t address;
    size_t bytes;
};

/* The first page from that address on, in the pool or a later one. */
struct spot spot_from(struct pool *pool, uintptr_t address);

#define FOR_EACH_PAGE(spot, account)                                                               \
    for (struct spot spot = spot_from(pool_first(account), 0); (spot).page;                        \
         (spot) = spot_from((spot).pool, (spot).address + (spot).bytes))

/* Runs one device's part of a move, with its growth lock held and one of its contexts current. */
typedef tenure_status spots_step(struct account *account, struct context *context, void *argument);
tenure_status spots_on_device(struct account *account, spots_step *act, void *argument);

/* The same in that context, so that it makes none. */
tenure_status spots_in_context(struct account *account, struct context *context, spots_step *act,
                               void *argument);

/* Takes a saved page off the card. If the driver refuses, it stays. */
void spot_unmap(struct spot spot);

/* The way back: a new page, the queuing of its bytes, and once those have arrived, the last. */
tenure_status spot_make(struct spot spot);
tenure_status spot_fill(struct spot spot);
void spot_forget_copy(struct spot spot);

/* Gives the page a frame that holds its bytes; the old one is the caller's. The page is adrift
 * until the second has succeeded, and the gate must not open before that. */
void spot_give_frame(struct spot spot, uint64_t frame, bool on_host);
tenure_status spot_moor(struct spot spot);

/* The first part of mooring, which unmaps the old frame. False if the driver refuses. */
bool spot_loosen(struct spot spot);

#endif
