/* What the scenarios share: the stream cases, and the steps of a race. */
#ifndef TENURE_TESTS_SCENARIO_H
#define TENURE_TESTS_SCENARIO_H

#include "support/harness.h"

/* A limit this small leaves no choice but to reuse memory, so that a race cannot pass by luck. */
#define POOL (8 * MIB)

/* The values that the work before a free, and the block's next user, write. */
enum { OLD = 0x11, NEW = 0x22 };

/* A stream, as the driver knows it and as Tenure is told of it. */
struct lane {
    CUstream stream;
    tenure_stream named;
};

/* The stream case in the test's argument: legacy, promised, plain, per_thread or unknown. */
struct lane open_lane(void);

/* Makes device 0 current, and limits each device to POOL. */
CUcontext use_small_pool(void);

void *new_block(size_t bytes, tenure_kind kind, tenure_stream stream);
/* As an adapter allocates for its library. */
tenure_owner new_tenant(const char *name);
tenure_status alloc_as(tenure_owner tenant, void **block, size_t bytes, tenure_kind kind,
                       tenure_stream stream);
void *new_block_of(tenure_owner tenant, size_t bytes, tenure_kind kind, tenure_stream stream);
tenure_tenant_info tenant_info(tenure_owner tenant, tenure_kind kind, int device);
/* Device memory that is not Tenure's. */
void *new_foreign_block(size_t bytes);
tenure_stats stats_of(tenure_kind kind, int device);
tenure_option_info option_named(const char *name);
tenure_address_info info_of(const void *address);

/* Creates streams until the handle of a destroyed one comes back. Skips the case if it does not. */
CUstream new_stream_with_handle(CUstream handle);

/* A gate in front of work that a later allocation depends on. */
struct race {
    struct gate gate;
    bool host_may_wait;
};

struct race race_begin(CUstream stream, bool host_may_wait);
/* Gives `rival` time to overtake the gate, if nothing holds it back. */
void let_overtake(CUstream rival);
/* Does that, then opens the gate and lets all work finish. */
void race_end(struct race race, CUstream rival);
/* Whether ordering another stream behind a free on the lane can only be done on the host. */
bool lane_needs_host_wait(struct lane lane);

void begin_capture(CUstream stream);
/* Fails if anything has invalidated the capture. */
CUgraphExec end_capture(CUstream stream);

/* Checks that nothing is live, that a trim gives everything back, and that the books are sound. */
void check_all_returned(void);

#endif
