/* What it costs each kernel that a byte of its operands is on the host. It is pure arithmetic.
 *
 * A kernel that streams through them loses one crossing of the bus, and one that rereads them can
 * lose a hundred. Nothing but a clock tells the two apart, so a few launches are timed. */
#ifndef TENURE_SPILL_COSTS_H
#define TENURE_SPILL_COSTS_H

#include "spill/history.h"

enum { COSTS_KERNELS = 1 << 13 };

/* With fewer bytes on the host, a kernel's loss is lost in the noise of one timing. */
#define COSTS_LEAST_SAMPLED (2 * MIB)

/* Yet each of a kernel's blocks may read all of an operand that small, as with the vector of a
 * product, and the GPU caches nothing of the host's. On an H100 that cost PyTorch's launches about
 * so many nanoseconds each. */
#define COSTS_SMALL_OPERAND 1e5

struct costs {
    double exchange; /* nanoseconds for a byte to come to the card while another leaves */
    struct cost {
        struct kernel kernel;
        uint32_t launches, base_samples, slow_samples;
        double base;                /* nanoseconds with nothing on the host */
        double slow, bytes, weight; /* fading sums over the other samples */
    } kernels[COSTS_KERNELS];
};

/* The memory is zeroed. */
void costs_init(struct costs *costs);

/* In nanoseconds. A kernel that has not been timed is taken to be like its function's others, or
 * else to stream. */
double costs_of_byte(const struct costs *costs, struct kernel kernel);

/* Counts a launch that names so many bytes on the host, and says whether to time it. */
bool costs_want_sample(struct costs *costs, struct kernel kernel, uint64_t host_bytes);
void costs_add_sample(struct costs *costs, struct kernel kernel, uint64_t host_bytes,
                      double nanoseconds);

/* So many bytes have gone each way. */
void costs_add_exchange(struct costs *costs, uint64_t bytes, double nanoseconds);

#endif
