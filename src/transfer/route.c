#include "transfer/route.h"

#include "base/crew.h"
#include "observe/observe.h"
#include "outside/registration.h"

enum place { ON_DEVICE, PINNED, PAGEABLE };

struct run {
    uintptr_t address;
    size_t bytes;
    enum place place;
    bool is_device_memory; /* and not managed, which the driver may take for the host's */
};

/* The driver refuses a copy that leaves a registration, whoever made it, so runs end with them. */
static struct run run_at(const struct end *end, size_t done, size_t bytes) {
    tenure_kind kind = end->is.kind;
    struct run run = {end->address + done, bytes, ON_DEVICE, kind == TENURE_DEVICE};
    if (kind == TENURE_DEVICE || kind == TENURE_MANAGED)
        return run;
    run.place = PINNED;
    if (kind == TENURE_PINNED && end_is_ours(end))
        return run;
    run.bytes = registration_run(run.address, bytes);
    CUdeviceptr start;
    size_t length;
    if ((!done && end->is.state == TENURE_ADDRESS_UNKNOWN) ||
        cuda.pointer_attribute(&start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, run.address) ||
        cuda.pointer_attribute(&length, CU_POINTER_ATTRIBUTE_RANGE_SIZE, run.address) ||
        run.address - start >= length)
        run.place = PAGEABLE;
    else
        run.bytes = smaller(run.bytes, start + length - run.address);
    return run;
}

bool end_has_pageable_bytes(const struct end *end, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        struct run run = run_at(end, done, bytes - done);
        if (run.place == PAGEABLE)
            return true;
        done += run.bytes;
    }
    return false;
}

/* Where the GPU shares the host's page tables, even a copy of pageable memory is only queued. */
static bool may_linger_on_pageable(int device) {
    enum { UNASKED, NO, YES };
    static _Atomic uint8_t answers[MAX_DEVICES];
    if (load_relaxed(&answers[device]) == UNASKED) {
        CUdevice handle;
        int shares;
        if (device_handle(device, &handle) ||
            cuda.device_attribute(
                &shares, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, handle))
            return true;
        store_relaxed(&answers[device], shares ? YES : NO);
    }
    return load_relaxed(&answers[device]) == YES;
}

static CUresult by_the_driver(struct run to, struct run from, const struct stream *stream) {
    /* This call promises to return with a download done, which saves a wait. */
    if (stream->is == STREAM_LEGACY && to.place == PAGEABLE && from.is_device_memory)
        return cuda.copy(to.address, from.address, to.bytes);
    CUresult result = cuda.copy_async(to.address, from.address, to.bytes, stream->handle);
    if (result || stream->is == STREAM_CAPTURING)
        return result;
    /* Drivers return from a download to pageable memory with it done, but none promises that. */
    bool waits = to.place == PAGEABLE ||
                 (from.place == PAGEABLE && may_linger_on_pageable(stream->context->device));
    return waits ? cuda.stream_synchronize(stream->handle) : CUDA_SUCCESS;
}

static CUresult by_the_crew(struct run to, struct run from, const struct stream *stream) {
    CUresult result = cuda.stream_synchronize(stream->handle);
    if (result)
        return result;
    /* In parts, so that other threads' errands get their turn. */
    struct errand errands[2] = {0};
    crew_hire(to.bytes);
    for (size_t done = 0, part = 0; done < to.bytes; done += LEAST_STAGED_BYTES, part++) {
        crew_finish(&errands[part % 2]);
        crew_submit(&errands[part % 2], to.address + done, from.address + done,
                    smaller(to.bytes - done, LEAST_STAGED_BYTES));
    }
    crew_finish(&errands[0]);
    crew_finish(&errands[1]);
    return CUDA_SUCCESS;
}

static CUresult through(struct stage *stage, struct run to, struct run from,
                        const struct stream *stream) {
    return stage->base ? stage_copy(stage, from.place == PAGEABLE ? UPLOAD : DOWNLOAD, to.address,
                                    from.address, to.bytes)
                       : by_the_driver(to, from, stream);
}

/* The wait puts the crew's reads in stream order, and keeps the slots free for others meanwhile. */
static CUresult through_a_new_stage(struct run to, struct run from, const struct stream *stream) {
    CUresult result = cuda.stream_synchronize(stream->handle);
    if (result)
        return result;
    struct stage stage;
    route_open_stage(&stage, stream->handle, to.bytes);
    result = through(&stage, to, from, stream);
    route_close_stage(&stage, true);
    return result;
}

static CUresult copy_run(struct run to, struct run from, const struct stream *stream,
                         struct stage *stage) {
    bool overlaps = to.address < from.address + to.bytes && from.address < to.address + to.bytes;
    if ((to.place != PAGEABLE && from.place != PAGEABLE) || overlaps ||
        stream->is == STREAM_CAPTURING || !stage_is_worthwhile(to.bytes, stage))
        return by_the_driver(to, from, stream);
    if (to.place != ON_DEVICE && from.place != ON_DEVICE)
        return by_the_crew(to, from, stream);
    return stage ? through(stage, to, from, stream) : through_a_new_stage(to, from, stream);
}

CUresult route_copy(const struct end *to, const struct end *from, size_t bytes,
                    const struct stream *stream, struct stage *stage) {
    CUresult result = CUDA_SUCCESS;
    for (size_t done = 0; !result && done < bytes;) {
        struct run target = run_at(to, done, bytes - done);
        struct run source = run_at(from, done, target.bytes);
        done += target.bytes = source.bytes;
        result = copy_run(target, source, stream, stage);
    }
    return result;
}

void route_open_stage(struct stage *stage, CUstream stream, size_t bytes) {
    struct request request = request_for(stage_prepare(stage, stream, bytes));
    if (!request.bytes)
        return;
    request.flavour = TENURE_HUGE_PAGES;
    request.optional = true;
    if (observe_alloc(TENURE_PINNED, stream, &request) == TENURE_OK)
        stage->base = request.address;
    else
        stage_destroy_events(stage);
}

void route_close_stage(struct stage *stage, bool context_is_alive) {
    if (!stage->base)
        return;
    if (context_is_alive)
        stage_destroy_events(stage);
    observe_free(stage->base, ANY_GENERATION,
                 context_is_alive ? stage->stream : TENURE_STREAM_UNKNOWN);
    stage->base = 0;
}
