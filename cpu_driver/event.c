#include "event.h"

#include "pool.h"
#include "stream.h"

enum { MAX_EVENTS = 1 << 19 };

struct CUevent_st {
    struct handle handle;
    CUcontext context;
    bool recorded, timed;
    uint64_t nanoseconds;
    struct point point;
    uint64_t capture_id; /* nonzero if it was last recorded in a capture */
    struct clock captured;
};

static struct handles events = {.item_bytes = sizeof(struct CUevent_st), .capacity = MAX_EVENTS};

static void clear(CUevent event) {
    point_drop(event->point);
    event->point = (struct point){0};
    event->capture_id = 0;
    clock_clear(&event->captured);
}

static void close_event(CUevent event) {
    clear(event);
    handle_close(&events, event);
}

void events_destroy_all(CUcontext context) {
    for (CUevent event = NULL; (event = handle_next(&events, event));)
        if (event->context == context)
            close_event(event);
}

static CUresult check(CUevent event) {
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!handle_find(&events, event))
        return violation(CUDA_ERROR_INVALID_HANDLE, "the event is dead or never existed");
    return event->context->fault;
}

CUresult cu_event_create(CUevent *result, unsigned flags) {
    ENTER(event_create);
    CUcontext context;
    TRY(context_get(&context));
    if (!result || (flags & ~(unsigned)(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)))
        return CUDA_ERROR_INVALID_VALUE;
    CUevent event = handle_open(&events);
    if (!event)
        return CUDA_ERROR_OUT_OF_MEMORY;
    event->context = context;
    event->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    *result = event;
    return CUDA_SUCCESS;
}

CUresult cu_event_destroy(CUevent event) {
    ENTER(event_destroy);
    TRY(check(event));
    close_event(event);
    return CUDA_SUCCESS;
}

CUresult cu_event_record(CUevent event, CUstream stream) {
    ENTER(event_record);
    TRY(check(event));
    TRY(stream_use(&stream));
    if (event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    clear(event);
    event->recorded = true;
    event->nanoseconds = stream->nanoseconds;
    if (stream->capture) {
        event->capture_id = capture_id(stream->capture);
        clock_merge(&event->captured, &stream->captured);
    } else {
        event->point = queue_mark(stream->queue);
    }
    return CUDA_SUCCESS;
}

CUresult cu_context_record_event(CUcontext context, CUevent event) {
    ENTER(context_record_event);
    TRY(context ? context_check(context) : context_get_alive(&context));
    TRY(check(event));
    if (event->context != context)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(capture_refuse_in_context(context));
    clear(event);
    event->recorded = true;
    event->point = queues_mark_context(context);
    return CUDA_SUCCESS;
}

static CUresult observe(CUevent event) {
    TRY(check(event));
    if (!event->capture_id)
        return capture_refuse_unsafe();
    struct capture *capture = capture_find(event->capture_id);
    if (!capture)
        return CUDA_ERROR_INVALID_VALUE;
    capture_invalidate(capture);
    return CUDA_ERROR_CAPTURED_EVENT;
}

CUresult cu_event_query(CUevent event) {
    ENTER(event_query);
    TRY(observe(event));
    return fences_ignored() || point_reached(event->point) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cu_event_elapsed(float *milliseconds, CUevent start, CUevent end) {
    ENTER(event_elapsed);
    TRY(observe(start));
    TRY(observe(end));
    if (!milliseconds)
        return CUDA_ERROR_INVALID_VALUE;
    if (!start->timed || !end->timed || !start->recorded || !end->recorded)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!point_reached(start->point) || !point_reached(end->point))
        return CUDA_ERROR_NOT_READY;
    *milliseconds = (float)(((double)end->nanoseconds - (double)start->nanoseconds) / 1e6);
    return CUDA_SUCCESS;
}

CUresult cu_event_synchronize(CUevent event) {
    ENTER(event_synchronize);
    TRY(observe(event));
    CUcontext context = event->context;
    if (!fences_ignored())
        point_finish(point_copy(event->point));
    pools_release_excess();
    return context->fault;
}

CUresult cu_stream_wait_event(CUstream stream, CUevent event, unsigned flags) {
    ENTER(stream_wait_event);
    TRY(check(event));
    TRY(stream_use(&stream));
    if (flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (!event->recorded)
        return CUDA_SUCCESS;
    if (event->capture_id) {
        struct capture *capture = capture_find(event->capture_id);
        return capture ? capture_follow(stream, capture, &event->captured)
                       : CUDA_ERROR_INVALID_VALUE;
    }
    if (stream->capture) {
        capture_invalidate(stream->capture);
        return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    }
    if (!fences_ignored())
        queue_add_wait(stream->queue, event->point);
    return CUDA_SUCCESS;
}
