#include "intercept/waits.h"

#include "intercept/attach.h"
#include "intercept/contexts.h"
#include "intercept/default_pool.h"
#include "intercept/gauge.h"
#include "order/registry.h"
#include "order/stream.h"

static void add(struct wait *wait, struct timeline *timeline, uint64_t key) {
    wait->finished[wait->count].timeline = timeline;
    wait->finished[wait->count++].ticket = timeline_before_wait(timeline, key);
}

/* The key is read first, so that it is one that was bound in this context. */
void wait_begin(struct wait *wait, const struct context *context) {
    wait->count = 0;
    for (struct timeline *each = registry_first(); context && each && wait->count < MOST_FINISHED;
         each = registry_next(each)) {
        uint64_t key = load_acquire(&each->key);
        if (load_acquire(&each->context) == context && load_relaxed(&each->all_lanes) &&
            !timeline_finished(each, timeline_latest(each)))
            add(wait, each, key);
    }
}

void wait_end(const struct wait *wait) {
    for (size_t i = 0; i < wait->count; i++)
        timeline_after_wait(wait->finished[i].timeline, wait->finished[i].ticket);
}

/* The driver's pools give up what is over their thresholds at each of the program's waits. */
static CUresult after_wait(const struct wait *wait, CUresult result) {
    if (result)
        return result;
    wait_end(wait);
    default_pools_obey_thresholds();
    gauges_read();
    return CUDA_SUCCESS;
}

CUresult hook_stream_synchronize(stream_synchronize_call *pass_on, CUstream stream) {
    struct wait wait;
    struct stream known;
    wait_begin(&wait, NULL);
    if (stream_recall(stream, &known))
        add(&wait, known.timeline, known.key);
    return after_wait(&wait, pass_on(stream));
}

CUresult hook_event_synchronize(event_synchronize_call *pass_on, CUevent event) {
    struct wait wait;
    wait_begin(&wait, NULL);
    return after_wait(&wait, pass_on(event));
}

CUresult hook_current_synchronize(current_synchronize_call *pass_on) {
    struct wait wait;
    wait_begin(&wait, working_context());
    return after_wait(&wait, pass_on());
}

CUresult hook_context_synchronize(context_synchronize_call *pass_on, CUcontext context) {
    struct wait wait;
    const struct context *current = working_context();
    wait_begin(&wait, current && (!context || context == current->handle) ? current : NULL);
    return after_wait(&wait, pass_on(context));
}
