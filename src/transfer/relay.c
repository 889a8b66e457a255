#include "transfer/relay.h"

#include "base/lock.h"
#include "base/thread.h"
#include "transfer/copy.h"

#include <stdlib.h>

/* ---- Hand-overs ----------------------------------------------------------------------------- */

static void announce(tenure_pipeline *pipeline) {
    pipeline->changes++;
    thread_wake_all(&pipeline->changes);
}

void relay_pass_on(tenure_pipeline *pipeline, _Atomic size_t *counter, tenure_status status) {
    if (!status)
        ++*counter;
    else if (atomic_compare_exchange_strong(&pipeline->status, &(tenure_status){TENURE_OK}, status))
        pipeline->error = error_save();
    announce(pipeline);
}

bool relay_await(tenure_pipeline *pipeline, const _Atomic size_t *counter, size_t least) {
    for (;;) {
        /* This order sleeps through no change, and misses no chunk from before a stop. */
        uint32_t seen = pipeline->changes;
        bool ending = pipeline->stopping || pipeline->status;
        bool reached = *counter >= least;
        if (reached || ending)
            return reached && (!ending || counter == &pipeline->returns);
        thread_sleep_on(&pipeline->changes, seen, NULL);
    }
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
        if (pipeline->abandoned)
            return relay_fail_stopped();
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
    _Atomic size_t *own = direction == UPLOAD ? &pipeline->uploads : &pipeline->finishes;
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

/* An exit needs the mutex, so no signal handler may run under it. */
static sigset_t lock_running(void) {
    sigset_t signals = thread_block_signals();
    pthread_mutex_lock(&running_mutex);
    return signals;
}

static void unlock_running(const sigset_t *signals) {
    pthread_mutex_unlock(&running_mutex);
    thread_restore_signals(signals);
}

/* The pipeline may be freed before the wake-up, which only names the address. */
static void sign_off(tenure_pipeline *pipeline) {
    _Atomic uint32_t *carrying = &pipeline->carrying;
    --*carrying;
    thread_wake_all(carrying);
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

static void ask_to_stop(tenure_pipeline *pipeline) {
    pipeline->stopping = true;
    announce(pipeline);
}

/* Its owner and an exiting thread may both get here. The first to see a carrier lets go of it. */
static void release_carriers(tenure_pipeline *pipeline) {
    for (struct carrier *each = pipeline->carriers; each < pipeline->carriers + 2; each++) {
        if (each->started && !each->released)
            (void)(pipeline->carrying ? pthread_detach(each->thread)
                                      : pthread_join(each->thread, NULL));
        each->released = each->started;
    }
}

static void stop_all(bool abandon) {
    sigset_t signals = lock_running();
    for (tenure_pipeline *each = running; each; each = each->next) {
        each->awaited_by_exit = true;
        each->abandoned |= abandon;
        ask_to_stop(each);
    }
    unlock_running(&signals);
}

/* Says whether none is left to wait for. */
static bool release_awaited(bool even_if_carrying) {
    bool all = true;
    sigset_t signals = lock_running();
    for (tenure_pipeline *each = running; each; each = each->next) {
        if (!each->awaited_by_exit)
            continue;
        if (each->carrying && !even_if_carrying)
            all = false;
        else
            release_carriers(each);
    }
    unlock_running(&signals);
    return all;
}

/* The program's exit handlers and destructors are about to free the arrays. If a signal handler has
 * left this thread with a lock, a carrier may need that and never end. */
static void halt_all(void) {
    if (driver_was_forked())
        return;
    bool stuck = this_thread_holds_a_lock();
    static _Atomic uint64_t deadline = UINT64_MAX; /* one for both calls */
    if (stuck && deadline == UINT64_MAX)
        deadline = clock_milliseconds() + EXIT_PATIENCE_MILLISECONDS;
    stop_all(stuck);
    for (unsigned round = 0; !release_awaited(clock_milliseconds() > deadline);)
        back_off(&round);
}

/* Twice, since an exit() that interrupts one handler goes on with the next. */
static void watch_exit(void) {
    (void)atexit(halt_all);
    (void)atexit(halt_all);
}

static bool start_carrier(tenure_pipeline *pipeline, enum direction direction,
                          void *(*run)(void *)) {
    struct carrier *carrier = &pipeline->carriers[direction];
    pipeline->carrying++;
    carrier->started = !thread_start(&carrier->thread, run, pipeline);
    pipeline->carrying -= !carrier->started;
    return carrier->started;
}

tenure_status relay_start(tenure_pipeline *pipeline) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    sigset_t signals = lock_running();
    pthread_once(&once, watch_exit);
    if ((pipeline->next = running))
        running->link = &pipeline->next;
    *(pipeline->link = &running) = pipeline;
    bool started = start_carrier(pipeline, UPLOAD, run_uploader) &&
                   start_carrier(pipeline, DOWNLOAD, run_downloader);
    unlock_running(&signals);
    return started ? TENURE_OK
                   : fail(TENURE_SYSTEM_ERROR, "cannot start a pipeline's thread; the process has "
                                               "too many, or too little memory");
}

void relay_stop(tenure_pipeline *pipeline) {
    ask_to_stop(pipeline);
    for (uint32_t left; (left = pipeline->carrying);)
        thread_sleep_on(&pipeline->carrying, left, NULL);

    sigset_t signals = lock_running();
    release_carriers(pipeline);
    if (pipeline->link && (*pipeline->link = pipeline->next))
        pipeline->next->link = pipeline->link;
    pipeline->link = NULL;
    unlock_running(&signals);
    /* The caller has returned a chunk after an exit had ended the downloader. */
    if (!pipeline->status && pipeline->finishes < pipeline->returns)
        relay_pass_on(pipeline, NULL, relay_fail_stopped());
}
