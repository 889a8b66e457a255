/* What the tests of spilling have in common. */
#ifndef TENURE_TESTS_SPILL_JOB_H
#define TENURE_TESTS_SPILL_JOB_H

#include "stand_in/adder.h"

#include <stdlib.h>

static inline void ask_for_spilling(const char *policy) {
    CHECK(!setenv("TENURE_SPILL", "on", 1) && !setenv("TENURE_SPILL_POLICY", policy, 1));
}

static inline tenure_stats counts(void) {
    return stats_of(TENURE_DEVICE, 0);
}

static inline struct sum new_sum(size_t bytes) {
    return sum_in(new_plain(bytes), bytes);
}

static inline void go_round(struct sum *sums, size_t count, enum appetite appetite, int turns) {
    for (; turns; turns--) {
        for (size_t i = 0; i < count; i++)
            sum_add(&sums[i], appetite, (enum naming)(i % 2), NULL);
        CHECK_CUDA(cuda.context_synchronize());
    }
}

#endif
