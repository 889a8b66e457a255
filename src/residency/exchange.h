/* Moving live pages between a card and the host, both ways at once.
 *
 * The first few pages are copied into new frames, and each later one into the frame that an earlier
 * one has left, at that one's address. Then each page gets the frame that holds its bytes. */
#ifndef TENURE_RESIDENCY_EXCHANGE_H
#define TENURE_RESIDENCY_EXCHANGE_H

#include "pool/pool.h"

struct exchange {
    /* Pages by their addresses in the pools. Those that have gone, moved or been anchored since the
     * lists were made are passed over. */
    const uint64_t *leaving, *coming;
    size_t leaving_count, coming_count;

    size_t left, came;
    bool stranded; /* the gate must not open before move_in() has succeeded */
};

/* No more come than there is room for, and no more leave than come and the host can take. After a
 * failure it stops, with each page whole in one frame. The pool is any of the device's that spills.
 * The caller is as for move_out(). */
tenure_status exchange_pages(struct pool *pool, struct exchange *exchange);

/* What the card and the limit leave free, and by how much they are overdrawn. No lock is held but
 * the growth lock, if that. */
struct card_room {
    size_t spare, missing;
};
struct card_room exchange_room(const struct pool *pool, struct context *context);

#endif
