#include "transfer/synchronize.h"

#include "base/options.h"
#include "order/capture.h"
#include "order/registry.h"
#include "order/stream.h"
#include "serve/trim.h"

/* A stream that goes on to capture can no longer be fenced, so its memory would be out of reach for
 * as long as that lasts. Now that the streams are idle, their fences finish at once. */
static void poll_streams_of(const struct context *context) {
    for (struct timeline *each = registry_first(); each; each = registry_next(each))
        if (load_acquire(&each->context) == context && timeline_type(each) != TIMELINE_CONTEXT)
            timeline_poll(each, timeline_latest(each), STREAMS_ONLY);
}

static tenure_status synchronize_in(CUstream handle, struct context *context) {
    struct stream stream;
    struct context_scope scope;
    tenure_status status = stream_open(handle, context, &stream);
    if (status)
        return status;
    if (!context_enter(context, &scope))
        return context_fail(context);
    if (stream.is == STREAM_UNKNOWN ? capture_is_known(context) : capture_is_certain(stream.handle))
        status =
            fail(TENURE_CAPTURING, "synchronizing would break a graph capture; end that first");
    else
        status = timeline_synchronize(stream.timeline, stream.key, stream.handle);
    context_leave(&scope);
    if (!status && stream.is == STREAM_UNKNOWN)
        poll_streams_of(context);
    return status;
}

tenure_status synchronize(CUstream handle) {
    tenure_status status = stream_is_implicit(handle) ? options_check() : driver_start();
    struct context *context = NULL;
    if (status || (driver_is_in_use() && (status = stream_context(handle, &context))))
        return status;
    if (context) {
        status = synchronize_in(handle, context);
    } else {
        /* With none current, a copy may have gone to any context that Tenure uses. */
        for (context = context_first(); context && !status; context = context_next(context))
            if (!context_is_dead(context))
                status = synchronize_in(handle, context);
    }
    if (!status)
        trim_settle(handle == TENURE_STREAM_UNKNOWN ? WHOLE_CONTEXTS : STREAMS_ONLY);
    return status;
}

static tenure_status open_outside_capture(CUstream handle, struct stream *stream) {
    struct context *context;
    struct context_scope scope;
    tenure_status status = stream_choose_context(handle, NO_DEVICE, &context);
    if (status)
        return status;
    if (!context_enter(context, &scope))
        return context_fail(context);
    bool capturing = capture_is_certain(handle ? handle : CU_STREAM_LEGACY);
    context_leave(&scope);
    return capturing ? fail(TENURE_CAPTURING,
                            "ordering two streams would join or break a graph capture; use an "
                            "event of your own, or end the capture first")
                     : stream_open(handle, context, stream);
}

tenure_status synchronize_streams(CUstream handle, CUstream earlier) {
    if (handle == earlier || (stream_is_legacy(handle) && stream_is_legacy(earlier)))
        return TENURE_OK;
    struct stream first, second;
    tenure_status status = open_outside_capture(earlier, &first);
    if (status || (status = open_outside_capture(handle, &second)) ||
        stream_follow(&second, &first))
        return status;
    return fail(TENURE_DRIVER_ERROR,
                "stream %p cannot be made to wait for stream %p: the driver refuses, as it does "
                "after a kernel fault",
                (void *)handle, (void *)earlier);
}
