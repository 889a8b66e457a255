/* Plays launches through the spill policy, and adds up what its choices would cost on a GPU. */
#ifndef TENURE_TESTS_SPILL_SIMULATOR_H
#define TENURE_TESTS_SPILL_SIMULATOR_H

#include "base/map.h"
#include "spill/policy.h"

/* Nanoseconds for a byte on an H100: one way, and both ways at once with the remapping. */
#define CROSSING 0.02
#define EXCHANGE 0.036

/* The wait for the device before a batch, and the start of its copies. */
#define BATCH_NANOSECONDS 1e6

struct simulator {
    struct policy *policy;
    size_t page_bytes;
    bool moves;       /* else the pages stay where they were made */
    double exchange;  /* for a byte */
    struct map sides; /* by address */
    double nanoseconds;
    uint64_t moved_bytes, batches;
};

/* These end the process for lack of memory. */
struct simulator simulator_create(size_t page_bytes, bool moves);
void simulator_destroy(struct simulator *simulator);

/* NO_SIDE takes the page away. */
void simulator_place(struct simulator *simulator, uint64_t address, enum side side);

/* `price` is the truth, in nanoseconds for each named byte on the host. The policy learns it only
 * from the samples that it asks for. */
void simulator_launch(struct simulator *simulator, struct kernel kernel, const struct named *named,
                      size_t count, double price);

#endif
