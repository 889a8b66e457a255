/* What an address is, as the stand-in sees it: past any adoption that is nested there. */
#ifndef TENURE_INTERCEPT_KNOWN_H
#define TENURE_INTERCEPT_KNOWN_H

#include "intercept/client.h"

struct known {
    enum {
        THE_DRIVERS, /* or nobody's */
        PASSED_ON,   /* the driver's, and counted for a client */
        IN_A_BLOCK,  /* of a pool */
        IN_NO_BLOCK, /* but in a pool */
        IN_THE_HEAP,
        IMPORTED
    } is;
    struct account *account; /* unless it is the driver's */

    /* Of its block, if it has one. */
    uintptr_t start;
    size_t bytes;
    uint64_t generation;
    struct context *context;
    /* It came through Tenure's own API, from a slab. The driver's answers and handles are for the
     * whole slab, and agree with each other. */
    bool in_classic_slab;
    const struct client *client; /* NULL if it came through Tenure's own API */
};

/* No lock is held but an outer one. */
struct known known_at(uintptr_t address);

static inline bool known_is_ordered(const struct known *known) {
    return known->client && known->client->manner.ordered;
}

/* Whether the driver would have refused it: no library's own pool can have kept it. */
bool known_is_unused(const struct known *known);

#endif
