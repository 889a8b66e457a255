/* Clients: the owners of the blocks that come through the stand-in.
 *
 * A block's record has no room for how it was asked for, so each library has an owner for each way
 * of asking. Clients' records live for ever, and are read without a lock. */
#ifndef TENURE_INTERCEPT_CLIENT_H
#define TENURE_INTERCEPT_CLIENT_H

#include "ledger/ledger.h"

/* The library that memory is counted under if the driver holds it for no caller in particular. */
extern const char the_driver[];

struct manner {
    const char *library;     /* as from library_of() */
    struct context *context; /* whose end frees the blocks, or NULL */
    bool ordered;            /* they come from a device's default pool */
    unsigned host_flags;     /* of pinned ones */
};

struct client {
    struct manner manner;
    tenure_owner owner;
    _Atomic(struct client *) next;
    struct client *earlier; /* among the retired */
};

/* NULL for lack of memory. No lock is held but an outer one. */
const struct client *client_for(struct manner manner);

/* NULL if the owner is the program's own. */
const struct client *client_with(tenure_owner owner);

const struct client *client_first(void);
const struct client *client_next(const struct client *client);

/* Has the blocks of a context that has ended freed, on the unknown stream. No lock is held. */
void clients_end_context(const struct context *context,
                         tenure_status (*free_block)(uintptr_t, uint64_t generation, CUstream));

#endif
