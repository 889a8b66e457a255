/* Steps for the tests of blocks that pass between the host and kernels. */
#ifndef TENURE_TESTS_CROSSING_H
#define TENURE_TESTS_CROSSING_H

#include "heap/launch.h"

#include <stdio.h>

static inline void *offered_block(size_t bytes, tenure_stream stream) {
    void *block;
    tenure_alloc_options options = {.size = sizeof options, .flags = TENURE_KERNEL_FREE};
    CHECK_OK(tenure_alloc_with(&block, bytes, TENURE_DEVICE, stream, &options));
    return block;
}

static inline void free_in_kernel(tenure_heap heap, void *block) {
    run(job_of(heap, &block, 1), FREE);
}

static inline void *block_from_kernel(tenure_heap heap, size_t bytes) {
    struct job job = new_job(heap, 1, bytes, bytes);
    run(job, ALLOCATE);
    return job.blocks[0];
}

static inline uint64_t transfers(void) {
    return on_cpu_driver() ? cpu.calls("cuMemcpyAsync") + cpu.calls("cuMemsetD8Async") : 0;
}

/* The next synchronize names one wrong free, and the one after that does not. */
static inline void check_named(tenure_status status, const char *side, const void *address) {
    char text[64];
    snprintf(text, sizeof text, "%s freed %p", side, address);
    CHECK_STATUS(tenure_synchronize(NULL), status);
    CHECK_CONTAINS(tenure_last_error(), text);
    CHECK_OK(tenure_synchronize(NULL));
}

#endif
