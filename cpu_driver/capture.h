/* Stream capture: which streams belong to a capture, and which calls invalidate it. */
#ifndef TENURE_CPU_DRIVER_CAPTURE_H
#define TENURE_CPU_DRIVER_CAPTURE_H

#include "queue.h"

struct capture;

/* A set of captured operations that includes all their predecessors: the first `ticks[b]` of each
 * branch b. A branch is one stream's part in a capture. */
struct clock {
    size_t *ticks;
    size_t count;
};

void clock_merge(struct clock *clock, const struct clock *other);
void clock_clear(struct clock *clock);

uint64_t capture_id(const struct capture *capture);
CUgraph capture_graph(const struct capture *capture);
/* NULL once the capture has ended. */
struct capture *capture_find(uint64_t id);
bool capture_builds(CUgraph graph);
void capture_invalidate(struct capture *capture);

void capture_record(CUstream stream, const struct work *work);
/* Makes the stream follow captured work, joining the capture if need be. */
CUresult capture_follow(CUstream stream, struct capture *capture, const struct clock *clock);
/* Takes a stream that is being destroyed out of its capture. */
void capture_abandon(CUstream stream);

/* Each fails, and invalidates the captures concerned, if a call is not allowed at present. */

/* A call that no capturing stream accepts. */
CUresult capture_refuse_on(CUstream stream);
/* A use of the legacy stream, which would have to follow the capturing blocking streams. */
CUresult capture_refuse_legacy(CUcontext context);
/* A call that concerns all of a context's streams. */
CUresult capture_refuse_in_context(CUcontext context);
/* A call that CUDA deems potentially unsafe, which the thread's capture mode may forbid. */
CUresult capture_refuse_unsafe(void);

#endif
