#include "transfer/pipeline.h"

#include "ledger/ledger.h"
#include "observe/observe.h"
#include "order/capture.h"
#include "order/promise.h"
#include "pool/usage.h"
#include "transfer/relay.h"
#include "transfer/route.h"

#include <stdlib.h>

#define ROOM_FOR_FULL_SPEED (64 * MIB)

/* ---- Setting up. The context is current. ---------------------------------------------------- */

/* What an allocation could get, less an eighth for the edges of pages. */
static tenure_status read_room(const tenure_pipeline *pipeline, size_t *room, size_t *limit) {
    struct account *account;
    size_t free_bytes, total;
    tenure_status status = account_open(TENURE_DEVICE, pipeline->context->device, &account);
    if (status || (status = driver_check(cuda.memory_info(&free_bytes, &total), "cuMemGetInfo")))
        return status;
    tenure_stats stats = pool_read_stats(account);
    *limit = smaller(pool_limit(account), total);
    *room = smaller(free_bytes + stats.cached_bytes + stats.waiting_bytes,
                    excess(*limit, stats.live_bytes));
    *room -= *room / 8;
    return TENURE_OK;
}

/* What looks live may be garbage, which only an allocation that lacks room has collected. */
static tenure_status find_room(const tenure_pipeline *pipeline, size_t budget, size_t *room) {
    size_t limit;
    tenure_status status = read_room(pipeline, room, &limit);
    if (status)
        return status;
    struct request request = request_for(smaller(smaller(budget, limit / 2), ROOM_FOR_FULL_SPEED));
    if (*room >= request.bytes)
        return TENURE_OK;
    if (observe_alloc(TENURE_DEVICE, TENURE_STREAM_UNKNOWN, &request) == TENURE_OK)
        observe_free(request.address, request.generation, TENURE_STREAM_UNKNOWN);
    return read_room(pipeline, room, &limit);
}

/* Unless it is told, it leaves half of the room to the caller's kernels. */
static tenure_status make_plan(tenure_pipeline *pipeline, const tenure_pipeline_options *options) {
    size_t budget = options->budget_bytes ? options->budget_bytes : SIZE_MAX, room;
    tenure_status status = find_room(pipeline, budget, &room);
    if (status || !plan_make(pipeline->arrays, pipeline->count,
                             options->budget_bytes ? smaller(budget, room) : room / 2,
                             options->chunk_rows, &pipeline->plan))
        return status;
    /* Not even one chunk seems to fit. The allocation will say best what is missing. */
    status = plan_make(pipeline->arrays, pipeline->count, budget, larger(options->chunk_rows, 1),
                       &pipeline->plan);
    pipeline->plan.slots = 1;
    return status;
}

static tenure_status equip(tenure_pipeline *pipeline, enum direction direction) {
    struct carrier *carrier = &pipeline->carriers[direction];
    size_t most_staged = 0;
    for (const tenure_pipeline_array *array = pipeline->arrays;
         array < pipeline->arrays + pipeline->count; array++) {
        struct end end = {(uintptr_t)array->data, ledger_query((uintptr_t)array->data)};
        if (array->role & role_of(direction) &&
            end_has_pageable_bytes(&end, array->rows * array->row_bytes))
            most_staged = larger(most_staged, plan_array_bytes(array, pipeline->plan.chunk_rows));
    }
    carrier->pageable = most_staged;
    tenure_status status = promise_create_stream(&carrier->stream);
    if (!status && stage_is_worthwhile(most_staged, true))
        route_open_stage(&carrier->stage, carrier->stream, most_staged);
    CUevent *events = direction == UPLOAD ? pipeline->uploaded : pipeline->computed;
    for (size_t slot = 0; !status && slot < pipeline->plan.slots; slot++) {
        CUevent event;
        if (!(status = driver_check(cuda.event_create(&event, CU_EVENT_DISABLE_TIMING),
                                    "cuEventCreate")))
            events[slot] = event;
    }
    return status;
}

static tenure_status refuse_capture(const tenure_pipeline *pipeline) {
    return capture_is_certain(pipeline->stream)
               ? fail(TENURE_CAPTURING, "a pipeline waits on the host, so it cannot be part of a "
                                        "graph capture; end that first")
               : TENURE_OK;
}

static tenure_status set_up(tenure_pipeline *pipeline, const tenure_pipeline_options *options) {
    tenure_status status = refuse_capture(pipeline);
    if (status || (status = make_plan(pipeline, options)) || !pipeline->plan.chunks)
        return status;
    /* Only an allocation on the unknown stream takes back what earlier pipelines freed on it. */
    struct request request = request_for(pipeline->plan.slots * pipeline->plan.slot_bytes);
    if (request.bytes && (status = observe_alloc(TENURE_DEVICE, TENURE_STREAM_UNKNOWN, &request)))
        return status;
    pipeline->slots = request.address;
    return (status = equip(pipeline, UPLOAD)) ? status : equip(pipeline, DOWNLOAD);
}

tenure_status pipeline_create(tenure_pipeline_array *arrays, size_t count,
                              const tenure_pipeline_options *options, tenure_pipeline **created) {
    tenure_pipeline *pipeline = malloc(sizeof *pipeline);
    if (!pipeline) {
        free(arrays);
        return fail_bookkeeping();
    }
    *pipeline = (tenure_pipeline){.arrays = arrays,
                                  .count = count,
                                  .maker = pthread_self(),
                                  .stream = options->stream ? options->stream : CU_STREAM_LEGACY,
                                  .pointers = (void **)calloc(count, sizeof(void *))};
    struct context_scope scope;
    tenure_status status = pipeline->pointers ? plan_check(arrays, count) : fail_bookkeeping();
    if (!status &&
        !(status = stream_choose_context(pipeline->stream, NO_DEVICE, &pipeline->context))) {
        if (context_enter(pipeline->context, &scope)) {
            status = set_up(pipeline, options);
            context_leave(&scope);
        } else {
            status = context_fail(pipeline->context);
        }
    }
    if (!status) {
        *created = pipeline;
        return TENURE_OK;
    }
    struct saved_error error = error_save();
    pipeline_destroy(pipeline);
    return fail(status, "%s", error.text);
}

static bool is_another_threads(const tenure_pipeline *pipeline) {
    return pipeline->stream == CU_STREAM_PER_THREAD &&
           !pthread_equal(pipeline->maker, pthread_self());
}

/* ---- The caller's hand ---------------------------------------------------------------------- */

/* The wait puts whatever the stream still writes to the arrays before all chunks. */
static tenure_status start(tenure_pipeline *pipeline) {
    CUresult result = cuda.stream_synchronize(pipeline->stream);
    return result ? driver_fail(result, "cuStreamSynchronize") : relay_start(pipeline);
}

/* Takes back the last chunk, and has the stream wait for the next if there is one. */
static tenure_status turn(tenure_pipeline *pipeline) {
    size_t next = pipeline->given, slots = pipeline->plan.slots;
    tenure_status status = refuse_capture(pipeline);
    if (status || (!next && (status = start(pipeline))))
        return status;
    if (next) {
        CUresult result =
            cuda.event_record(pipeline->computed[(next - 1) % slots], pipeline->stream);
        if (result)
            return driver_fail(result, "cuEventRecord");
        relay_pass_on(pipeline, &pipeline->returns, TENURE_OK);
    }
    if (next == pipeline->plan.chunks)
        return TENURE_OK;
    if (!relay_await(pipeline, &pipeline->uploads, next + 1))
        return relay_fail_stopped(); /* unless a carrier has failed, which is noted already */
    return driver_check(
        cuda.stream_wait_event(pipeline->stream, pipeline->uploaded[next % slots], 0),
        "cuStreamWaitEvent");
}

static void describe(tenure_pipeline *pipeline, size_t index, tenure_chunk *chunk) {
    uintptr_t place = relay_slot(pipeline, index);
    for (size_t i = 0; i < pipeline->count; i++) {
        pipeline->pointers[i] = pipeline->arrays[i].row_bytes ? (void *)place : NULL;
        place += plan_array_bytes(&pipeline->arrays[i], pipeline->plan.chunk_rows);
    }
    *chunk = (tenure_chunk){.index = index,
                            .first_row = relay_first_row(pipeline, index),
                            .rows = relay_first_row(pipeline, index + 1) -
                                    relay_first_row(pipeline, index),
                            .arrays = pipeline->pointers,
                            .stream = pipeline->stream};
}

tenure_status pipeline_next(tenure_pipeline *pipeline, tenure_chunk *chunk) {
    *chunk = (tenure_chunk){0};
    if (pipeline->over || !pipeline->plan.chunks || driver_was_forked())
        return pipeline_finish(pipeline, NULL);
    if (is_another_threads(pipeline))
        return fail(TENURE_INVALID_ARGUMENT, "this pipeline is on another thread's per-thread "
                                             "stream; go on there, or give it a stream of its own");
    struct context_scope scope;
    bool entered = context_enter(pipeline->context, &scope);
    tenure_status status = entered ? turn(pipeline) : context_fail(pipeline->context);
    if (entered)
        context_leave(&scope);
    if (status)
        relay_pass_on(pipeline, NULL, status);
    if (status || pipeline->given == pipeline->plan.chunks)
        return pipeline_finish(pipeline, NULL);
    describe(pipeline, pipeline->given++, chunk);
    return TENURE_OK;
}

/* ---- Ending --------------------------------------------------------------------------------- */

static void dismiss(tenure_pipeline *pipeline, enum direction direction, bool alive) {
    struct carrier *carrier = &pipeline->carriers[direction];
    if (alive && carrier->started)
        cuda.stream_synchronize(carrier->stream);
    route_close_stage(&carrier->stage, alive);
    const CUevent *events = direction == UPLOAD ? pipeline->uploaded : pipeline->computed;
    for (int slot = 0; alive && slot < MOST_SLOTS && events[slot]; slot++)
        cuda.event_destroy(events[slot]);
    if (carrier->stream && !driver_was_forked())
        promise_destroy_stream(carrier->stream);
}

static void drain(tenure_pipeline *pipeline) {
    /* A forked child does not have the threads. */
    if (!driver_was_forked())
        relay_stop(pipeline);
    struct context_scope scope;
    bool alive = pipeline->context && context_enter(pipeline->context, &scope);
    /* The caller may have queued kernels on a chunk that it has not returned. */
    if (alive && pipeline->given > pipeline->finishes && !capture_is_certain(pipeline->stream)) {
        CUresult result = is_another_threads(pipeline) ? cuda.context_synchronize()
                                                       : cuda.stream_synchronize(pipeline->stream);
        if (result)
            relay_pass_on(pipeline, NULL, driver_fail(result, "waiting for a chunk's kernels"));
    }
    dismiss(pipeline, UPLOAD, alive);
    dismiss(pipeline, DOWNLOAD, alive);
    if (alive)
        context_leave(&scope);
}

tenure_status pipeline_finish(tenure_pipeline *pipeline, size_t *finished_rows) {
    if (!pipeline->over)
        drain(pipeline);
    pipeline->over = true;
    size_t rows = relay_first_row(pipeline, pipeline->finishes);
    if (finished_rows)
        *finished_rows = rows;
    if (driver_was_forked())
        return fail(TENURE_FORKED, "a pipeline does not go on in a forked child");
    return pipeline->status
               ? fail(pipeline->status,
                      "%s. The first %zu of %zu chunks were finished, up to row %zu",
                      pipeline->error.text, pipeline->finishes, pipeline->plan.chunks, rows)
               : TENURE_OK;
}

void pipeline_destroy(tenure_pipeline *pipeline) {
    if (!pipeline->over)
        drain(pipeline);
    /* The caller's stream may be gone by now, and others may have used the chunks. */
    if (pipeline->slots)
        observe_free(pipeline->slots, ANY_GENERATION, TENURE_STREAM_UNKNOWN);
    free((void *)pipeline->pointers);
    free(pipeline->arrays);
    free(pipeline);
}
