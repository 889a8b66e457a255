/* Timing a few launches with events, which nothing waits for. No lock is held. */
#ifndef TENURE_SPILL_STOPWATCH_H
#define TENURE_SPILL_STOPWATCH_H

#include "ledger/account.h"
#include "spill/history.h"

struct sample {
    struct account *account;
    struct kernel kernel;
    uint64_t host_bytes;
    double nanoseconds;
};

/* These go around a launch, inside the gate. The first gives NULL if it cannot be timed now, and
 * the second accepts that. */
struct lap *stopwatch_start(struct sample sample, CUstream stream);
void stopwatch_stop(struct lap *lap, CUstream stream, bool launched);

/* Takes the oldest sample, if its launch has ended. */
bool stopwatch_read(struct sample *sample);

#endif
