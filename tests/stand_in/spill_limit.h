/* A job that spills under a limit of three blocks. */
#ifndef TENURE_TESTS_SPILL_LIMIT_H
#define TENURE_TESTS_SPILL_LIMIT_H

#include "stand_in/spill_job.h"

#define LIMIT (48 * MIB)
#define BLOCK (16 * MIB)

static inline void spill_beyond_the_limit(const char *policy) {
    ask_for_spilling(policy);
    CHECK(!setenv("TENURE_DEVICE_LIMIT", "48MiB", 1));
    use_device(0);
    adder_load();
}

static inline void new_sums(struct sum *sums, size_t count) {
    for (size_t i = 0; i < count; i++)
        sums[i] = new_sum(BLOCK);
}

/* Also that the counts say where the pages are. The sums are all that is reserved. */
static inline void check_sums(const struct sum *sums, size_t count) {
    size_t on_host = 0;
    for (size_t i = 0; i < count; i++)
        check_sum(sums[i]);
    for (size_t i = 0; i < count; i++)
        on_host += bytes_on_host(sums[i].block, sums[i].bytes);
    CHECK_EQUAL(counts().spilled_bytes, on_host);
    CHECK(counts().reserved_bytes - on_host <= option_named("device_limit").number);
    CHECK_OK(tenure_check());
}

static inline void do_nothing(const uint64_t *arguments) {
    (void)arguments;
}

#endif
