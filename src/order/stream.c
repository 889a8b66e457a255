#include "order/stream.h"

#include "order/capture.h"
#include "order/registry.h"
#include "order/watch.h"

static bool recall_key(uint64_t key, enum stream_case is, struct stream *stream) {
    stream->is = is;
    stream->key = key;
    stream->timeline = registry_recall(key);
    if (UNLIKELY(!stream->timeline))
        return false;
    stream->context = load_relaxed(&stream->timeline->context);
    return true;
}

static enum stream_case case_of(const struct timeline *timeline, CUstream handle) {
    return load_relaxed(&timeline->promised) == handle ? STREAM_PROMISED : STREAM_PLAIN;
}

bool stream_recall(CUstream handle, struct stream *stream) {
    if (UNLIKELY(!driver_is_ready()))
        return false;
    unsigned long long id;
    if (stream_is_legacy(handle)) {
        stream->handle = CU_STREAM_LEGACY;
        return !cuda.context_id(NULL, &id) &&
               recall_key(TIMELINE_KEY(TIMELINE_LEGACY, id), STREAM_LEGACY, stream);
    }
    /* The capture check comes first, as asking a capturing stream for its id breaks the capture. */
    if (UNLIKELY(handle == TENURE_STREAM_UNKNOWN || capture_involves(handle)))
        return false;
    stream->handle = handle;

    if (cuda.stream_id(handle, &id) ||
        !recall_key(TIMELINE_KEY(TIMELINE_STREAM, id), STREAM_PLAIN, stream))
        return false;
    stream->is = case_of(stream->timeline, handle);
    return true;
}

tenure_status stream_context(CUstream handle, struct context **context) {
    if (stream_is_implicit(handle))
        return context_current(context);
    CUcontext its_context;
    CUresult result = cuda.stream_context(handle, &its_context);
    return result ? driver_fail(result, "cuStreamGetCtx") : context_of_handle(its_context, context);
}

tenure_status stream_choose_context(CUstream handle, int device, struct context **context) {
    tenure_status status = driver_start();
    if (status || (status = stream_context(handle, context)) || *context)
        return status;
    return context_choose(device, context);
}

static tenure_status bind(enum timeline_type type, uint64_t id, struct stream *stream) {
    stream->key = TIMELINE_KEY(type, id);
    stream->timeline = registry_bind(stream->key, stream->context);
    return stream->timeline ? TENURE_OK : fail_bookkeeping();
}

static void promise_if_watched(const struct stream *stream) {
    struct timeline *timeline = stream->timeline;
    if (load_relaxed(&timeline->watched) || !watch_keeps_stream(stream->handle, stream->context))
        return;
    lock_acquire(&timeline->lock);
    if (stream_is_bound(stream) && !atomic_exchange(&timeline->watched, true)) {
        timeline->promises++;
        atomic_store(&timeline->promised, stream->handle);
    }
    lock_release(&timeline->lock);
}

/* The stream's context is current. */
static tenure_status identify(struct stream *stream) {
    CUstreamCaptureStatus capture;
    CUresult result = cuda.stream_is_capturing(stream->handle, &capture);
    if (result)
        return driver_fail(result, "cuStreamIsCapturing");
    tenure_status status;
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        stream->is = STREAM_CAPTURING;
        if (!(status = capture_timeline(stream->handle, stream->context, &stream->timeline)))
            stream->key = load_relaxed(&stream->timeline->key);
        return status;
    }
    unsigned long long id;
    if ((result = cuda.stream_id(stream->handle, &id)))
        return driver_fail(result, "cuStreamGetId");
    if ((status = bind(TIMELINE_STREAM, id, stream)))
        return status;
    promise_if_watched(stream);
    stream->is = case_of(stream->timeline, stream->handle);
    return TENURE_OK;
}

tenure_status stream_open(CUstream handle, struct context *context, struct stream *stream) {
    *stream = (struct stream){.handle = handle ? handle : CU_STREAM_LEGACY, .context = context};
    if (stream->handle == CU_STREAM_LEGACY) {
        stream->is = STREAM_LEGACY;
        return bind(TIMELINE_LEGACY, context->id, stream);
    }
    if (handle == TENURE_STREAM_UNKNOWN) {
        stream->is = STREAM_UNKNOWN;
        return bind(TIMELINE_CONTEXT, context->id, stream);
    }
    struct context_scope scope;
    if (!context_enter(context, &scope))
        return context_fail(context);
    tenure_status status = identify(stream);
    context_leave(&scope);
    return status;
}

uint64_t stream_try_ticket(const struct stream *stream) {
    struct timeline *timeline = stream->timeline;
    if (stream->is == STREAM_CAPTURING)
        return timeline_latest(timeline);
    if (stream->is != STREAM_PLAIN) {
        /* The epoch is read first: if the promise still stands then, its end will cover it. */
        uint64_t epoch = atomic_load(&timeline->epoch);
        if (stream->is != STREAM_PROMISED ||
            LIKELY(atomic_load(&timeline->promised) == stream->handle && stream_is_bound(stream)))
            return epoch;
    }
    return timeline_mark(timeline, stream->key, stream->handle);
}

uint64_t stream_ticket(struct stream *stream) {
    struct context_scope scope;
    bool per_thread = stream->handle == CU_STREAM_PER_THREAD;
    if (per_thread && !context_enter(stream->context, &scope))
        return 0;
    uint64_t ticket;
    struct stream again;
    while (!(ticket = stream_try_ticket(stream)) &&
           stream_open(stream->handle, stream->context, &again) == TENURE_OK)
        *stream = again;
    if (per_thread)
        context_leave(&scope);
    return ticket;
}

bool stream_follow(const struct stream *stream, struct stream *earlier) {
    uint64_t ticket = stream_ticket(earlier);
    return ticket &&
           timeline_precede(earlier->timeline, ticket, stream->handle, stream->context) >= ticket;
}
