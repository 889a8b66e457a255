/* Each chunk passes three hands in turn, in the slot of its number: the uploader's thread, the
 * caller, and the downloader's thread. So the transfers go on whatever the caller's loop waits for.
 * A hand-over on the host follows the recording of an event, which the next stream waits for.
 * It takes no lock, since a signal handler may interrupt the caller there and call exit(). */
#ifndef TENURE_TRANSFER_RELAY_H
#define TENURE_TRANSFER_RELAY_H

#include "backing/stage.h"
#include "driver/context.h"
#include "transfer/plan.h"

#include <pthread.h>

struct carrier {
    CUstream stream;
    struct stage stage;
    bool pageable; /* some of its arrays are */
    pthread_t thread;
    bool started, released; /* written under the mutex of the running pipelines */
};

struct tenure_pipeline {
    tenure_pipeline_array *arrays;
    size_t count;
    struct plan plan;
    struct context *context;
    CUstream stream; /* the caller's */
    uintptr_t slots;
    void **pointers;
    struct carrier carriers[2]; /* by direction */
    CUevent uploaded[MOST_SLOTS], computed[MOST_SLOTS];
    size_t given; /* chunks that the caller has been given */
    bool over;
    pthread_t maker;
    tenure_pipeline *next, **link; /* among those whose threads run; no link if it is not */
    bool awaited_by_exit;          /* under the mutex of those */

    _Atomic uint32_t carrying; /* threads that have not left the arrays for good */
    _Atomic bool abandoned;    /* by an exit: no copy may begin */

    _Atomic uint32_t changes;                  /* to the rest: the word that waiters sleep on */
    _Atomic size_t uploads, returns, finishes; /* chunks that each hand has passed on */
    _Atomic bool stopping;
    _Atomic tenure_status status; /* the first failure */
    struct saved_error error;     /* its message, to be read once the threads have ended */
};

static inline size_t relay_first_row(const tenure_pipeline *pipeline, size_t chunk) {
    const struct plan *plan = &pipeline->plan;
    return chunk < plan->chunks ? chunk * plan->chunk_rows : plan->rows;
}

static inline uintptr_t relay_slot(const tenure_pipeline *pipeline, size_t chunk) {
    return pipeline->slots + chunk % pipeline->plan.slots * pipeline->plan.slot_bytes;
}

static inline uint32_t role_of(enum direction direction) {
    return direction == UPLOAD ? TENURE_PIPELINE_INPUT : TENURE_PIPELINE_OUTPUT;
}

/* Counts one more chunk as passed on, or notes why it has not been. */
void relay_pass_on(tenure_pipeline *pipeline, _Atomic size_t *counter, tenure_status status);

/* Waits until the counter reaches `least`, and says whether it has. After a stop or a failure, only
 * the downloader goes on, with the chunks that have been returned to it. */
bool relay_await(tenure_pipeline *pipeline, const _Atomic size_t *counter, size_t least);

/* Only an exit stops a pipeline that its caller has not ended. */
#define relay_fail_stopped()                                                                       \
    fail(TENURE_SYSTEM_ERROR, "the pipeline was stopped, as the process is exiting")

/* Starts the two threads; and has them end, which waits for them but not for their streams. */
tenure_status relay_start(tenure_pipeline *pipeline);
void relay_stop(tenure_pipeline *pipeline);

#endif
