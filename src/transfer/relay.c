#include "transfer/relay.h"

#include "base/thread.h"
#include "transfer/copy.h"

#include <stdlib.h>

/* ---- Hand-overs ----------------------------------------------------------------------------- */

void relay_pass_on(tenure_pipeline *pipeline, size_t *counter, tenure_status status) {
    pthread_mutex_lock(&pipeline->mutex);
    if (!status) {
        ++*counter;
    } else if (!pipeline->status) {
        pipeline->status = status;
        pipeline->error = error_save();
    }
    pthread_cond_broadcast(&pipeline->changed);
    pthread_mutex_unlock(&pipeline->mutex);
}

bool relay_await(tenure_pipeline *pipeline, const size_t *counter, size_t least) {
    pthread_mutex_lock(&pipeline->mutex);
    while (*counter < least && !pipeline->stopping && !pipeline->status)
        pthread_cond_wait(&pipeline->changed, &pipeline->mutex);
    bool goes_on = counter == &pipeline->returns || (!pipeline->stopping && !pipeline->status);
    bool reached = goes_on && *counter >= least;
    pthread_mutex_unlock(&pipeline->mutex);
    return reached;
}

/* ---- The two carriers ----------------------------------------------------------------------- */

static tenure_status zero(uintptr_t address, size_t bytes, CUstream stream) {
    return bytes ? driver_check(cuda.set_bytes_async(address, 0, bytes, stream), "cuMemsetD8Async")
                 : TENURE_OK;
}

/* The rows of a halo that lie beyond the array's ends are zeros. */
static tenure_status carry_rows(struct carrier *carrier, enum direction direction,
                                const tenure_pipeline_array *array, uintptr_t place, size_t first,
                                size_t end) {
    size_t row = array->row_bytes, halo = array->halo_rows;
    size_t before = smaller(halo, first), after = smaller(halo, array->rows - end);
    uintptr_t host = (uintptr_t)array->data + (first - before) * row;
    uintptr_t device = place + (halo - before) * row;
    size_t bytes = (before + end - first + after) * row;
    tenure_status status = zero(place, device - place, carrier->stream);
    if (status || (status = zero(device + bytes, (halo - after) * row, carrier->stream)) || !bytes)
        return status;
    return direction == UPLOAD ? copy_with(device, host, bytes, carrier->stream, &carrier->stage)
                               : copy_with(host, device, bytes, carrier->stream, &carrier->stage);
}

static tenure_status carry_chunk(tenure_pipeline *pipeline, enum direction direction,
                                 size_t chunk) {
    uintptr_t place = relay_slot(pipeline, chunk);
    tenure_status status = TENURE_OK;
    for (const tenure_pipeline_array *array = pipeline->arrays;
         !status && array < pipeline->arrays + pipeline->count; array++) {
        if (array->role & role_of(direction))
            status =
                carry_rows(&pipeline->carriers[direction], direction, array, place,
                           relay_first_row(pipeline, chunk), relay_first_row(pipeline, chunk + 1));
        place += plan_array_bytes(array, pipeline->plan.chunk_rows);
    }
    return status;
}

static tenure_status upload(tenure_pipeline *pipeline, size_t chunk) {
    tenure_status status = carry_chunk(pipeline, UPLOAD, chunk);
    CUevent event = pipeline->uploaded[chunk % pipeline->plan.slots];
    return status ? status
                  : driver_check(cuda.event_record(event, pipeline->carriers[UPLOAD].stream),
                                 "cuEventRecord");
}

static tenure_status download(tenure_pipeline *pipeline, size_t chunk) {
    const struct carrier *carrier = &pipeline->carriers[DOWNLOAD];
    CUevent event = pipeline->computed[chunk % pipeline->plan.slots];
    CUresult result = cuda.stream_wait_event(carrier->stream, event, 0);
    /* A pageable copy would wait for the kernel inside the driver, and hold up the uploader's. */
    if (!result && carrier->pageable)
        result = cuda.stream_synchronize(carrier->stream);
    tenure_status status = driver_check(result, "waiting for a chunk's kernels");
    if (status || (status = carry_chunk(pipeline, DOWNLOAD, chunk)))
        return status;
    return driver_check(cuda.stream_synchronize(carrier->stream), "waiting for a chunk's results");
}

static void carry_all(tenure_pipeline *pipeline, enum direction direction) {
    size_t *own = direction == UPLOAD ? &pipeline->uploads : &pipeline->finishes;
    struct context_scope scope;
    if (!context_enter(pipeline->context, &scope)) {
        relay_pass_on(pipeline, own, context_fail(pipeline->context));
        return;
    }
    tenure_status status = TENURE_OK;
    for (size_t chunk = 0; !status && chunk < pipeline->plan.chunks; chunk++) {
        if (direction == UPLOAD ? !relay_await(pipeline, &pipeline->finishes,
                                               excess(chunk + 1, pipeline->plan.slots))
                                : !relay_await(pipeline, &pipeline->returns, chunk + 1))
            break;
        status = direction == UPLOAD ? upload(pipeline, chunk) : download(pipeline, chunk);
        relay_pass_on(pipeline, own, status);
    }
    context_leave(&scope);
}

/* ---- Their threads -------------------------------------------------------------------------- */

/* A forked child never gets here, so this needs no care at a fork. */
static pthread_mutex_t running_mutex = PTHREAD_MUTEX_INITIALIZER;
static tenure_pipeline *running;

static void sign_off(tenure_pipeline *pipeline) {
    pthread_mutex_lock(&pipeline->mutex);
    pipeline->carrying--;
    pthread_cond_broadcast(&pipeline->changed);
    pthread_mutex_unlock(&pipeline->mutex);
}

static void *run_uploader(void *pipeline) {
    carry_all(pipeline, UPLOAD);
    sign_off(pipeline);
    return NULL;
}

static void *run_downloader(void *pipeline) {
    carry_all(pipeline, DOWNLOAD);
    sign_off(pipeline);
    return NULL;
}

/* Its owner and an exiting thread may both get here. The first to see a carrier joins it. */
static void halt(tenure_pipeline *pipeline) {
    pthread_mutex_lock(&pipeline->mutex);
    pipeline->stopping = true;
    pthread_cond_broadcast(&pipeline->changed);
    while (pipeline->carrying)
        pthread_cond_wait(&pipeline->changed, &pipeline->mutex);
    for (struct carrier *each = pipeline->carriers; each < pipeline->carriers + 2; each++) {
        if (each->started && !each->joined)
            pthread_join(each->thread, NULL);
        each->joined = each->started;
    }
    pthread_mutex_unlock(&pipeline->mutex);
}

/* The program's exit handlers and destructors are about to free the arrays. */
static void halt_all(void) {
    if (driver_was_forked())
        return;
    pthread_mutex_lock(&running_mutex);
    for (tenure_pipeline *each = running; each; each = each->next)
        halt(each);
    pthread_mutex_unlock(&running_mutex);
}

static void watch_exit(void) {
    (void)atexit(halt_all);
}

tenure_status relay_start(tenure_pipeline *pipeline) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_exit);
    pthread_mutex_lock(&running_mutex);
    if ((pipeline->next = running))
        running->link = &pipeline->next;
    *(pipeline->link = &running) = pipeline;
    pthread_mutex_unlock(&running_mutex);

    for (int direction = UPLOAD; direction <= DOWNLOAD; direction++) {
        struct carrier *carrier = &pipeline->carriers[direction];
        void *(*run)(void *) = direction == UPLOAD ? run_uploader : run_downloader;
        pthread_mutex_lock(&pipeline->mutex);
        bool started = carrier->started = !thread_start(&carrier->thread, run, pipeline);
        pipeline->carrying += started;
        pthread_mutex_unlock(&pipeline->mutex);
        if (!started)
            return fail(TENURE_SYSTEM_ERROR, "cannot start a pipeline's thread; the process has "
                                             "too many, or too little memory");
    }
    return TENURE_OK;
}

void relay_stop(tenure_pipeline *pipeline) {
    halt(pipeline);
    pthread_mutex_lock(&running_mutex);
    if (pipeline->link && (*pipeline->link = pipeline->next))
        pipeline->next->link = pipeline->link;
    pthread_mutex_unlock(&running_mutex);
}
