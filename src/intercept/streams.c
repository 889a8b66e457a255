/* The hooks on streams and captures, which only watch, and on waits for the device. */
#include "intercept/attach.h"
#include "intercept/contexts.h"
#include "intercept/default_pool.h"
#include "intercept/gauge.h"
#include "order/capture.h"
#include "order/promise.h"
#include "order/stream.h"
#include "order/watch.h"

static CUresult note_stream(CUresult result, const CUstream *stream) {
    struct context *context = result ? NULL : working_context();
    if (context && context_is_served(context))
        watch_add_stream(*stream, context);
    return result;
}

CUresult hook_stream_create(stream_create_call *pass_on, CUstream *stream, unsigned flags) {
    return note_stream(pass_on(stream, flags), stream);
}

CUresult hook_stream_create_ranked(stream_create_ranked_call *pass_on, CUstream *stream,
                                   unsigned flags, int priority) {
    return note_stream(pass_on(stream, flags, priority), stream);
}

/* A capture ends with the stream that began it. */
CUresult hook_stream_destroy(stream_destroy_call *pass_on, CUstream stream) {
    if (stream_is_implicit(stream))
        return pass_on(stream);
    watch_remove_stream(stream);
    promise_end_all(stream);
    bool began_one = watch_sees_capture_from(stream);
    CUresult result = pass_on(stream);
    if (!result && began_one)
        watch_end_capture(stream, NULL);
    return result;
}

/* A capturing stream cannot be fenced, so what has been freed on it is fenced now. */
static struct open_capture *before_capture(CUstream handle) {
    struct stream stream;
    if (!stream_is_implicit(handle) && watch_has_stream(handle) && stream_recall(handle, &stream) &&
        stream.is == STREAM_PROMISED)
        timeline_cover(stream.timeline, STREAMS_ONLY);
    return watch_before_capture(handle);
}

/* The stream is looked at only once the driver has accepted it. A capture whose context cannot be
 * found out counts for all of them. */
static CUresult after_capture(struct open_capture *capture, CUstream handle, CUresult result) {
    CUcontext its_context = NULL;
    if (!result && cuda.stream_context(handle, &its_context))
        its_context = NULL;
    watch_after_capture(capture, !result, its_context);
    return result;
}

CUresult hook_capture(capture_call *pass_on, CUstream stream) {
    struct open_capture *capture = before_capture(stream);
    return capture ? after_capture(capture, stream, pass_on(stream)) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult hook_capture_in_mode(capture_in_mode_call *pass_on, CUstream stream,
                              CUstreamCaptureMode mode) {
    struct open_capture *capture = before_capture(stream);
    return capture ? after_capture(capture, stream, pass_on(stream, mode))
                   : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult hook_capture_to_graph(capture_to_graph_call *pass_on, CUstream stream, CUgraph graph,
                               const CUgraphNode *after, const CUgraphEdgeData *edges, size_t count,
                               CUstreamCaptureMode mode) {
    struct open_capture *capture = before_capture(stream);
    return capture
               ? after_capture(capture, stream, pass_on(stream, graph, after, edges, count, mode))
               : CUDA_ERROR_OUT_OF_MEMORY;
}

/* Some failures end the capture and others leave it open, so the stream is asked. */
CUresult hook_end_capture(end_capture_call *pass_on, CUstream stream, CUgraph *graph) {
    CUresult result = pass_on(stream, graph);
    if (!watch_sees_capture_from(stream) || (result && capture_is_certain(stream)))
        return result;
    CUcontext current = NULL;
    if (stream == CU_STREAM_PER_THREAD)
        cuda.context_current(&current);
    watch_end_capture(stream, current);
    return result;
}

/* The driver's pools give up what is over their thresholds at each of these. */
static CUresult after_wait(CUresult result) {
    if (!result) {
        default_pools_obey_thresholds();
        gauges_read();
    }
    return result;
}

CUresult hook_stream_synchronize(stream_synchronize_call *pass_on, CUstream stream) {
    return after_wait(pass_on(stream));
}

CUresult hook_event_synchronize(event_synchronize_call *pass_on, CUevent event) {
    return after_wait(pass_on(event));
}

CUresult hook_current_synchronize(current_synchronize_call *pass_on) {
    return after_wait(pass_on());
}

CUresult hook_context_synchronize(context_synchronize_call *pass_on, CUcontext context) {
    return after_wait(pass_on(context));
}
