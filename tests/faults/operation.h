/* The operations whose driver calls and host allocations are made to fail, one table to a topic.
 *
 * Each try is a new process that has not used Tenure or the driver. */
#ifndef TENURE_TESTS_OPERATION_H
#define TENURE_TESTS_OPERATION_H

#include "host/host.h"

enum traits {
    NEVER_FAILS = 1 << 0,
    /* It calls no driver and asks the host for nothing, which is checked instead. */
    NEEDS_NOTHING = 1 << 1,
    /* Many calls, which go on after one has failed, and which a full device may strike anywhere. */
    WORKLOAD = 1 << 2 | NEVER_FAILS,
    /* Even when it fails, it may end what counts as live, but is dead, dropped or to be cleared. */
    TIDIES = 1 << 3,
    /* A block that cannot be tied to its graph is never used again. */
    FREES_IN_A_CAPTURE = 1 << 4,
    /* An import's pages, or a probe's, are unmapped once, where a pool's are tried again. */
    CLOSES_AN_IMPORT = 1 << 5,
    /* The trace keeps a note for each address that was tried, and for work that was waited for. */
    TAKES_NOTES = 1 << 6,
    /* It is a call to the driver: it leaves no message, and may be passed on instead of served. */
    IS_THE_DRIVERS = 1 << 7 | TAKES_NOTES,
    /* It copies on a stream of its own, which it cannot wait for while the driver refuses all. */
    TAKES_A_DETOUR = 1 << 8
};

struct operation {
    const char *name;      /* NULL ends a table */
    const char *functions; /* the exported ones that `call` calls, with spaces between them */
    void (*set_up)(void);  /* may be NULL */
    /* Runs under the fault, and so may not use the driver itself. It is repeated if it fails. */
    tenure_status (*call)(void);
    /* Checks what the call has done, and frees all that is live. It may be NULL. */
    void (*clean_up)(void);
    unsigned traits;
};

/* A row, named after its set-up and its call. */
#define OPERATION(functions, set_up, call, clean_up, traits)                                       \
    { #call " after " #set_up, functions, set_up, call, clean_up, traits }

extern const struct operation allocations[], frees[], upkeep[], streams[], registrations[],
    sharing[], transfers[], heaps[], clones[], observed[], tenants[], stand_in[], pausing[],
    workloads[];

#endif
