/* One run of an operation in a process of its own, with or without a fault.
 *
 * After a fault the call has either succeeded, or named the cause and changed no live count. The
 * books are sound, the call works when it is repeated, and after the clean-up the process holds no
 * more than it does when nothing fails. */
#ifndef TENURE_TESTS_TRIAL_H
#define TENURE_TESTS_TRIAL_H

#include "faults/holdings.h"
#include "faults/operation.h"

struct fault {
    CUresult error; /* CUDA_SUCCESS for a fault of the host's */
    enum call call; /* of the driver's */
    uint64_t nth;
    bool lasting;
};

#define ANY_CALL CALL_COUNT

/* It lies in memory that the processes share. */
struct trial {
    const struct operation *operation;

    /* Learnt where nothing fails. */
    uint64_t live_before, heap_before;
    uint64_t driver_calls[CALL_COUNT], host_calls;
    struct holdings holdings_after;

    struct fault fault;
    bool struck;        /* a call was made to fail */
    const char *victim; /* the first of the host's that was */
};

/* NULL for any call. */
const char *call_name(enum call call);

/* Steps for run_in_child() that take a trial. The first two are apart, since reading the counts
 * does some of a later call's work. */
void trial_rehearse_set_up(void *argument);
void trial_rehearse_all(void *argument);
void trial_run(void *argument);

#endif
