/* The hooks on streams and captures, which only watch. */
#include "backing/host_frames.h"
#include "intercept/attach.h"
#include "intercept/contexts.h"
#include "order/capture.h"
#include "order/promise.h"
#include "order/stream.h"
#include "order/watch.h"
#include "spill/graphs.h"

static CUresult note_stream(CUresult result, const CUstream *stream) {
    struct context *context = result ? NULL : working_context();
    if (context && context_is_served(context) && watch_add_stream(*stream, context))
        promise_end_all(*stream);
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

/* NULL for the legacy stream, which cannot capture and must not be asked about beside a capture. */
static struct context *context_for(CUstream handle) {
    struct context *context;
    return stream_is_legacy(handle) || stream_context(handle, &context) ? NULL : context;
}

struct beginning {
    struct context *context;
    struct open_capture *capture;
};

/* A capturing stream cannot be fenced, so what has been freed on it is fenced now. */
static bool before_capture(struct beginning *beginning, CUstream handle) {
    struct context *context = context_for(handle);
    *beginning = (struct beginning){context, watch_prepare_capture(handle, context)};
    if (!beginning->capture || !context)
        return beginning->capture;
    struct stream stream;
    if (stream_recall(handle, &stream) && stream.is == STREAM_PROMISED)
        timeline_cover(stream.timeline, STREAMS_ONLY);
    watch_before_capturing(context);
    return true;
}

static CUresult after_capture(const struct beginning *beginning, CUresult result) {
    watch_add_capture(beginning->capture, !result);
    if (beginning->context)
        watch_after_capturing(beginning->context);
    return result;
}

CUresult hook_capture(capture_call *pass_on, CUstream stream) {
    struct beginning beginning;
    return before_capture(&beginning, stream) ? after_capture(&beginning, pass_on(stream))
                                              : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult hook_capture_in_mode(capture_in_mode_call *pass_on, CUstream stream,
                              CUstreamCaptureMode mode) {
    struct beginning beginning;
    return before_capture(&beginning, stream) ? after_capture(&beginning, pass_on(stream, mode))
                                              : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult hook_capture_to_graph(capture_to_graph_call *pass_on, CUstream stream, CUgraph graph,
                               const CUgraphNode *after, const CUgraphEdgeData *edges, size_t count,
                               CUstreamCaptureMode mode) {
    struct beginning beginning;
    return before_capture(&beginning, stream)
               ? after_capture(&beginning, pass_on(stream, graph, after, edges, count, mode))
               : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult hook_capture_again(capture_again_call *pass_on, CUstream stream, CUstreamCaptureMode mode,
                            CUgraph graph, void *callback, void *data) {
    struct beginning beginning;
    return before_capture(&beginning, stream)
               ? after_capture(&beginning, pass_on(stream, mode, graph, callback, data))
               : CUDA_ERROR_OUT_OF_MEMORY;
}

/* The graphics queue runs the work later, unseen, and the stream has to last until it has. So the
 * capture counts as open until the stream ends, and no page moves meanwhile. */
CUresult hook_capture_to_graphics(capture_to_graphics_call *pass_on, CUstream stream,
                                  void *parameters) {
    if (watch_sees_capture_from(stream))
        return pass_on(stream, parameters);
    struct beginning beginning;
    return before_capture(&beginning, stream)
               ? after_capture(&beginning, pass_on(stream, parameters))
               : CUDA_ERROR_OUT_OF_MEMORY;
}

/* This is how a stream joins a capture. */
CUresult hook_wait_event(wait_event_call *pass_on, CUstream stream, CUevent event, unsigned flags) {
    struct context *context = UNLIKELY(watch_sees_capture(NULL)) ? context_for(stream) : NULL;
    if (LIKELY(!context))
        return pass_on(stream, event, flags);
    watch_before_capturing(context);
    CUresult result = pass_on(stream, event, flags);
    watch_after_capturing(context);
    return result;
}

/* Some failures end the capture and others leave it open, so the stream is asked. */
CUresult hook_end_capture(end_capture_call *pass_on, CUstream stream, CUgraph *graph) {
    CUresult result = pass_on(stream, graph);
    if (!watch_sees_capture_from(stream) || (result && capture_is_certain(stream)))
        return result;
    watch_end_capture(stream, stream == CU_STREAM_PER_THREAD ? working_context() : NULL);
    if (load_relaxed(&host_frames_are_offered))
        graphs_end_capture(result || !graph ? NULL : *graph);
    return result;
}
