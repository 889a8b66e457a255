#include "order/promise.h"

#include "order/capture.h"
#include "order/registry.h"
#include "order/stream.h"

/* Returns the timeline with its lock held. One of a dead context is chosen last, since the same
 * handle may have been promised again since. */
static struct timeline *lock_promised(CUstream handle) {
    for (int dead_too = 0; handle && dead_too < 2; dead_too++) {
        for (struct timeline *each = registry_first(); each; each = registry_next(each)) {
            if (load_relaxed(&each->promised) != handle)
                continue;
            lock_acquire(&each->lock);
            if (load_relaxed(&each->promised) == handle &&
                (dead_too || !context_is_dead(load_relaxed(&each->context))))
                return each;
            lock_release(&each->lock);
        }
    }
    return NULL;
}

static tenure_status promise(CUstream handle, struct context *context, bool created) {
    for (bool bound = false; !bound;) {
        struct stream stream;
        tenure_status status = stream_open(handle, context, &stream);
        if (status)
            return status;
        if (stream.is == STREAM_CAPTURING)
            return fail(TENURE_CAPTURING, "a capturing stream does not tell its id; promise it "
                                          "before the capture begins or after it ends");
        struct timeline *timeline = stream.timeline;
        lock_acquire(&timeline->lock);
        if ((bound = stream_is_bound(&stream))) {
            timeline->promises++;
            timeline->created |= created;
            atomic_store(&timeline->promised, handle);
        }
        lock_release(&timeline->lock);
    }
    return TENURE_OK;
}

tenure_status promise_make(CUstream handle) {
    if (stream_is_implicit(handle))
        return fail(TENURE_INVALID_ARGUMENT, "only a stream that the program created can be "
                                             "promised, not a default stream or the unknown one");
    struct context *context;
    tenure_status status = stream_choose_context(handle, NO_DEVICE, &context);
    return status ? status : promise(handle, context, false);
}

tenure_status promise_withdraw(CUstream handle) {
    struct timeline *timeline = lock_promised(handle);
    if (!timeline)
        return fail(TENURE_INVALID_ARGUMENT, "stream %p is not promised", (void *)handle);
    tenure_status status = TENURE_OK;
    if (timeline->promises == 1 && load_relaxed(&timeline->watched))
        status = fail(TENURE_INVALID_ARGUMENT, "stream %p is not promised", (void *)handle);
    else if (timeline->promises == 1 && timeline->created)
        status = fail(TENURE_INVALID_ARGUMENT,
                      "stream %p is promised until tenure_stream_destroy()", (void *)handle);
    else if (--timeline->promises == 0)
        timeline_end_promise(timeline);
    lock_release(&timeline->lock);
    return status;
}

static void end_all(struct timeline *timeline) {
    timeline->promises = 0;
    timeline->created = false;
    store_relaxed(&timeline->watched, false);
    timeline_end_promise(timeline);
}

void promise_end_all(CUstream handle) {
    struct timeline *timeline = lock_promised(handle);
    if (!timeline)
        return;
    end_all(timeline);
    lock_release(&timeline->lock);
}

tenure_status promise_create_stream(CUstream *handle) {
    struct context *context;
    struct context_scope scope;
    tenure_status status = stream_choose_context(NULL, NO_DEVICE, &context);
    if (status)
        return status;
    if (!context_enter(context, &scope))
        return context_fail(context);
    CUstream created;
    CUresult result = cuda.stream_create(&created, CU_STREAM_NON_BLOCKING);
    if (result)
        status = driver_fail(result, "cuStreamCreate");
    else if ((status = promise(created, context, true)))
        cuda.stream_destroy(created);
    else
        *handle = created;
    context_leave(&scope);
    return status;
}

/* The lock is held. A stream whose context has died is gone already. */
static tenure_status destroy(struct timeline *timeline, CUstream handle) {
    struct context_scope scope;
    bool alive = context_enter(load_relaxed(&timeline->context), &scope);
    bool capturing = alive && capture_is_certain(handle);
    if (!capturing) {
        end_all(timeline);
        if (alive)
            cuda.stream_destroy(handle);
    }
    if (alive)
        context_leave(&scope);
    return capturing
               ? fail(TENURE_CAPTURING, "stream %p is capturing; end that first", (void *)handle)
               : TENURE_OK;
}

tenure_status promise_destroy_stream(CUstream handle) {
    struct timeline *timeline = lock_promised(handle);
    tenure_status status =
        timeline && timeline->created
            ? destroy(timeline, handle)
            : fail(TENURE_INVALID_ARGUMENT,
                   "stream %p did not come from tenure_stream_create(), or has been destroyed",
                   (void *)handle);
    if (timeline)
        lock_release(&timeline->lock);
    return status;
}
