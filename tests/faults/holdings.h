/* What a process holds of each resource that the library could leak. */
#ifndef TENURE_TESTS_HOLDINGS_H
#define TENURE_TESTS_HOLDINGS_H

#include "support/cuda_calls.h"

enum resource {
    LIVE_BLOCKS, /* without registrations, which are among the reserved bytes */
    WAITING_BYTES,
    RESERVED_BYTES,
    DEVICE_BYTES, /* as the driver counts them */
    MAPPED_BYTES,
    HOST_ALLOCATIONS,
    DESCRIPTORS,
    /* These are the driver calls that make one, less those that end one, failed or not. */
    STREAMS,
    EVENTS,
    ADDRESS_RANGES,
    RESOURCES
};

#define UNLIMITED UINT64_MAX

struct holdings {
    uint64_t of[RESOURCES];
};

/* Of the last three. */
enum call holdings_maker(enum resource resource);

/* Trims, and counts what is left. */
struct holdings holdings_read(void);

/* Waits for the exporter's thread and for graphs, which let go a little late. */
void check_holdings_within(struct holdings most);

#endif
