/* What a run has been asked for, and its clock. */
#ifndef TENURE_TESTS_SOAK_PLAN_H
#define TENURE_TESTS_SOAK_PLAN_H

#include <stdbool.h>
#include <stdint.h>

/* Written before the first worker starts. */
extern struct plan {
    uint64_t operations; /* allocations and frees, of all workers together */
    uint64_t eras;
    uint64_t seed;
    uint64_t seconds; /* after which the run ends early, and fails */
    uint64_t sample;  /* one in so many operations is on a block whose contents are verified */

    bool classic; /* all device memory dies with its context */
    bool managed; /* the CPU may touch managed memory while the device is busy */
    bool limited; /* device memory may run out */
} plan;

/* Reads the test's argument, the options and device 0, and starts the clock. The driver is open. */
void plan_begin(void);

/* Says what the main thread is about to do, for the message if it never comes back. */
void plan_enter(const char *stage);

double seconds_so_far(void);
bool is_late(void);
/* Whether the rest would not be done in time, at the pace of the operations so far. */
bool is_behind(uint64_t operations);

#endif
