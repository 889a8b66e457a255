#include "stream.h"

#include "pool.h"

#include <pthread.h>

enum { MAX_STREAMS = 1 << 16 };

static struct handles streams = {
    .item_bytes = sizeof(struct CUstream_st), .capacity = MAX_STREAMS, .eager_reuse = true};

/* The per-thread default stream that this thread used last. */
static _Thread_local struct {
    CUstream stream;
    uint64_t context_id;
} recent;

const void *this_thread(void) {
    return &recent;
}

static CUresult open_stream(CUstream *result, CUcontext context, enum queue_kind kind) {
    CUstream stream = handle_open(&streams);
    if (!stream)
        return CUDA_ERROR_OUT_OF_MEMORY;
    stream->context = context;
    stream->kind = kind;
    stream->queue = queue_create(context, kind);
    *result = stream;
    return CUDA_SUCCESS;
}

static void close_stream(CUstream stream) {
    if (stream->capture)
        capture_abandon(stream);
    queue_release(stream->queue);
    stream->queue = NULL;
    handle_close(&streams, stream);
}

CUresult stream_open_legacy(CUcontext context) {
    CUstream legacy;
    TRY(open_stream(&legacy, context, QUEUE_LEGACY));
    context->legacy = legacy;
    return CUDA_SUCCESS;
}

void streams_destroy_all(CUcontext context) {
    for (CUstream stream = NULL; (stream = handle_next(&streams, stream));)
        if (stream->context == context)
            close_stream(stream);
}

static void close_thread_streams(void *thread) {
    if (driver_forked())
        return;
    LOCK_SCOPE();
    for (CUstream stream = NULL; (stream = handle_next(&streams, stream));)
        if (stream->thread == thread)
            close_stream(stream);
    recent.context_id = 0;
}

static CUresult open_per_thread(CUstream *stream, CUcontext context) {
    static pthread_key_t exit_key;
    static bool have_key;
    if (!have_key && pthread_key_create(&exit_key, close_thread_streams) != 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    have_key = true;
    if (pthread_setspecific(exit_key, this_thread()) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(open_stream(stream, context, QUEUE_BLOCKING));
    (*stream)->thread = this_thread();
    return CUDA_SUCCESS;
}

static CUresult find_per_thread(CUcontext context) {
    CUstream stream = handle_next(&streams, NULL);
    while (stream && (stream->thread != this_thread() || stream->context != context))
        stream = handle_next(&streams, stream);
    if (!stream)
        TRY(open_per_thread(&stream, context));
    recent.stream = stream;
    recent.context_id = context->handle.id;
    return CUDA_SUCCESS;
}

static bool is_default(CUstream stream) {
    return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

static CUresult resolve_alive(CUstream *stream, bool locked) {
    if (!is_default(*stream)) {
        if (!handle_find(&streams, *stream))
            return violation(CUDA_ERROR_INVALID_HANDLE, "the stream is dead or never existed");
        return CUDA_SUCCESS;
    }
    CUcontext context;
    TRY(context_get_alive(&context));
    if (*stream != CU_STREAM_PER_THREAD) {
        *stream = context->legacy;
        return CUDA_SUCCESS;
    }
    if (recent.context_id != context->handle.id) {
        if (!locked)
            driver_lock();
        CUresult result = find_per_thread(context);
        if (!locked)
            driver_unlock();
        TRY(result);
    }
    *stream = recent.stream;
    return CUDA_SUCCESS;
}

CUresult stream_resolve(CUstream *stream) {
    TRY(resolve_alive(stream, true));
    return (*stream)->context->fault;
}

CUresult stream_resolve_unlocked(CUstream *stream) {
    TRY(resolve_alive(stream, false));
    return (*stream)->context->fault;
}

CUresult stream_use(CUstream *stream) {
    TRY(stream_resolve(stream));
    if ((*stream)->kind == QUEUE_LEGACY)
        return capture_refuse_legacy((*stream)->context);
    if ((*stream)->capture_status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return CUDA_SUCCESS;
}

void stream_submit(CUstream stream, const struct work *work) {
    if (stream->capture)
        capture_record(stream, work);
    else
        queue_add(stream->queue, work);
}

static CUresult create(CUstream *stream, unsigned flags) {
    CUcontext context;
    TRY(context_get(&context));
    if (!stream || (flags & ~(unsigned)CU_STREAM_NON_BLOCKING))
        return CUDA_ERROR_INVALID_VALUE;
    return open_stream(stream, context, flags ? QUEUE_NON_BLOCKING : QUEUE_BLOCKING);
}

CUresult cu_stream_create(CUstream *stream, unsigned flags) {
    ENTER(stream_create);
    return create(stream, flags);
}

/* A priority is clamped to the device's range, which holds only zero. */
CUresult cu_stream_create_with_priority(CUstream *stream, unsigned flags, int priority) {
    ENTER(stream_create_with_priority);
    (void)priority;
    return create(stream, flags);
}

CUresult cu_stream_destroy(CUstream stream) {
    ENTER(stream_destroy);
    if (is_default(stream))
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(stream_resolve(&stream));
    close_stream(stream);
    return CUDA_SUCCESS;
}

static CUresult observe(CUstream *stream) {
    TRY(stream_use(stream));
    TRY(capture_refuse_on(*stream));
    return capture_refuse_unsafe();
}

CUresult cu_stream_query(CUstream stream) {
    ENTER(stream_query);
    TRY(observe(&stream));
    bool finished =
        queue_is_idle(stream->queue) || (fences_ignored() && stream->kind == QUEUE_LEGACY);
    return finished ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cu_stream_synchronize(CUstream stream) {
    ENTER(stream_synchronize);
    TRY(observe(&stream));
    CUcontext context = stream->context;
    point_finish(queue_mark(stream->queue));
    pools_release_excess();
    return context->fault;
}

/* Even a question about the legacy stream counts as a use of it. */
static CUresult resolve_to_inspect(CUstream *stream) {
    TRY(stream_resolve_unlocked(stream));
    if ((*stream)->kind != QUEUE_LEGACY || (*stream)->context->blocking_captures == 0)
        return CUDA_SUCCESS;
    LOCK_SCOPE();
    return capture_refuse_legacy((*stream)->context);
}

CUresult cu_stream_id(CUstream stream, unsigned long long *id) {
    ADMIT(stream_id);
    if (!id)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(resolve_to_inspect(&stream));
    if (stream->capture_status != CU_STREAM_CAPTURE_STATUS_NONE) {
        LOCK_SCOPE();
        TRY(capture_refuse_on(stream));
    }
    *id = stream->handle.id;
    return CUDA_SUCCESS;
}

CUresult cu_stream_context(CUstream stream, CUcontext *context) {
    ADMIT(stream_context);
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(resolve_to_inspect(&stream));
    *context = stream->context;
    return CUDA_SUCCESS;
}

CUresult cu_stream_context_v2(CUstream stream, CUcontext *context, CUgreenCtx *green) {
    CUcontext unwanted;
    TRY(cu_stream_context(stream, context ? context : &unwanted));
    if (green)
        *green = NULL;
    return CUDA_SUCCESS;
}

CUresult cu_stream_flags(CUstream stream, unsigned *flags) {
    ADMIT(stream_flags);
    if (!flags)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(resolve_to_inspect(&stream));
    *flags = stream->kind == QUEUE_NON_BLOCKING ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT;
    return CUDA_SUCCESS;
}

CUresult cu_stream_priority(CUstream stream, int *priority) {
    ADMIT(stream_priority);
    if (!priority)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(resolve_to_inspect(&stream));
    *priority = 0;
    return CUDA_SUCCESS;
}
