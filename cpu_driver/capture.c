#include "capture.h"

#include "graph.h"
#include "node.h"
#include "stream.h"

#include <stdlib.h>

struct capture {
    struct capture *next;
    uint64_t id;
    CUstreamCaptureMode mode;
    const void *thread;
    bool invalidated;
    CUgraph graph;
    CUstream *branches; /* the first is the origin; a destroyed stream leaves NULL */
    size_t branch_count;
    struct clock recorded; /* all of its operations */
    struct nodes nodes;
};

static struct capture *captures;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static void clock_extend(struct clock *clock, size_t count) {
    if (count > clock->count)
        clock->ticks = reallocate(clock->ticks, count * sizeof *clock->ticks);
    while (clock->count < count)
        clock->ticks[clock->count++] = 0;
}

void clock_merge(struct clock *clock, const struct clock *other) {
    clock_extend(clock, other->count);
    for (size_t i = 0; i < other->count; i++)
        if (clock->ticks[i] < other->ticks[i])
            clock->ticks[i] = other->ticks[i];
}

void clock_clear(struct clock *clock) {
    free(clock->ticks);
    *clock = (struct clock){0};
}

static bool clock_covers(const struct clock *clock, const struct clock *other) {
    for (size_t i = 0; i < other->count; i++)
        if (other->ticks[i] > (i < clock->count ? clock->ticks[i] : 0))
            return false;
    return true;
}

uint64_t capture_id(const struct capture *capture) {
    return capture->id;
}

CUgraph capture_graph(const struct capture *capture) {
    return capture->graph;
}

struct capture *capture_find(uint64_t id) {
    struct capture *capture = captures;
    while (capture && capture->id != id)
        capture = capture->next;
    return capture;
}

bool capture_builds(CUgraph graph) {
    const struct capture *capture = captures;
    while (capture && capture->graph != graph)
        capture = capture->next;
    return capture != NULL;
}

void capture_invalidate(struct capture *capture) {
    capture->invalidated = true;
    for (size_t i = 0; i < capture->branch_count; i++)
        if (capture->branches[i])
            capture->branches[i]->capture_status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
}

static void join(CUstream stream, struct capture *capture) {
    stream->branch = capture->branch_count++;
    capture->branches =
        (CUstream *)reallocate((void *)capture->branches, capture->branch_count * sizeof(CUstream));
    capture->branches[stream->branch] = stream;
    stream->capture = capture;
    stream->capture_status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (stream->kind == QUEUE_BLOCKING)
        stream->context->blocking_captures++;
}

static void leave(CUstream stream) {
    stream->capture->branches[stream->branch] = NULL;
    stream->capture = NULL;
    stream->capture_status = CU_STREAM_CAPTURE_STATUS_NONE;
    clock_clear(&stream->captured);
    if (stream->kind == QUEUE_BLOCKING)
        stream->context->blocking_captures--;
}

/* Ends the capture, and hands its graph to the caller. */
static CUgraph finish(struct capture *capture) {
    for (size_t i = 0; i < capture->branch_count; i++)
        if (capture->branches[i])
            leave(capture->branches[i]);
    struct capture **link = &captures;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    CUgraph graph = capture->graph;
    clock_clear(&capture->recorded);
    nodes_clear(&capture->nodes);
    free((void *)capture->branches);
    free(capture);
    return graph;
}

void capture_record(CUstream stream, const struct work *work) {
    graph_append(stream->capture->graph, work);
    clock_extend(&stream->captured, stream->branch + 1);
    nodes_add(&stream->capture->nodes, &stream->captured, stream->branch);
    stream->captured.ticks[stream->branch]++;
    clock_merge(&stream->capture->recorded, &stream->captured);
}

CUresult capture_follow(CUstream stream, struct capture *capture, const struct clock *clock) {
    if (capture->invalidated)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (stream->kind == QUEUE_LEGACY) {
        capture_invalidate(capture);
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
    if (stream->capture && stream->capture != capture) {
        capture_invalidate(capture);
        capture_invalidate(stream->capture);
        return CUDA_ERROR_STREAM_CAPTURE_MERGE;
    }
    if (!stream->capture)
        join(stream, capture);
    clock_merge(&stream->captured, clock);
    return CUDA_SUCCESS;
}

void capture_abandon(CUstream stream) {
    if (stream->branch == 0)
        graph_close(finish(stream->capture));
    else
        leave(stream);
}

CUresult capture_refuse_on(CUstream stream) {
    if (!stream->capture)
        return CUDA_SUCCESS;
    capture_invalidate(stream->capture);
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

static bool invalidate_in(CUcontext context, bool blocking_only) {
    bool found = false;
    for (struct capture *capture = captures; capture; capture = capture->next) {
        for (size_t i = 0; i < capture->branch_count; i++) {
            CUstream stream = capture->branches[i];
            if (stream && stream->context == context &&
                (!blocking_only || stream->kind == QUEUE_BLOCKING)) {
                capture_invalidate(capture);
                found = true;
            }
        }
    }
    return found;
}

CUresult capture_refuse_legacy(CUcontext context) {
    return invalidate_in(context, true) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS;
}

CUresult capture_refuse_in_context(CUcontext context) {
    return invalidate_in(context, false) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

static bool restricts_this_thread(const struct capture *capture) {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (capture->thread == this_thread())
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_refuse_unsafe(void) {
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = captures; capture; capture = capture->next) {
        if (restricts_this_thread(capture)) {
            capture_invalidate(capture);
            result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        }
    }
    return result;
}

static bool is_mode(CUstreamCaptureMode mode) {
    return (unsigned)mode <= CU_STREAM_CAPTURE_MODE_RELAXED;
}

CUresult cu_exchange_capture_mode(CUstreamCaptureMode *mode) {
    ADMIT(exchange_capture_mode);
    if (!mode || !is_mode(*mode))
        return CUDA_ERROR_INVALID_VALUE;
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cu_stream_begin_capture(CUstream stream, CUstreamCaptureMode mode) {
    ENTER(stream_begin_capture);
    TRY(stream_resolve(&stream));
    if (!is_mode(mode))
        return CUDA_ERROR_INVALID_VALUE;
    if (stream->kind == QUEUE_LEGACY)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    CUgraph graph = graph_open();
    if (!graph)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct capture *capture = allocate(sizeof *capture);
    *capture = (struct capture){
        .next = captures, .id = next_id(), .mode = mode, .thread = this_thread(), .graph = graph};
    captures = capture;
    join(stream, capture);
    return CUDA_SUCCESS;
}

/* There is no graphics queue, so the stream goes on running its work. */
CUresult cu_capture_to_graphics(CUstream stream, void *parameters) {
    return stream && parameters ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult verdict(const struct capture *capture) {
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != this_thread())
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    if (capture->invalidated)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (!clock_covers(&capture->branches[0]->captured, &capture->recorded))
        return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    return CUDA_SUCCESS;
}

CUresult cu_stream_end_capture(CUstream stream, CUgraph *result) {
    ENTER(stream_end_capture);
    TRY(stream_resolve(&stream));
    if (result)
        *result = NULL;
    if (!stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (stream->branch != 0) {
        capture_invalidate(stream->capture);
        return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
    }
    CUresult outcome = verdict(stream->capture);
    CUgraph graph = finish(stream->capture);
    if (outcome == CUDA_SUCCESS && result)
        *result = graph;
    else
        graph_close(graph);
    return outcome;
}

static CUresult read_status(CUstream stream, CUstreamCaptureStatus *status) {
    if (!status)
        return CUDA_ERROR_INVALID_VALUE;
    if (stream->kind == QUEUE_LEGACY && stream->context->blocking_captures > 0)
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = stream->capture_status;
    return CUDA_SUCCESS;
}

CUresult cu_stream_is_capturing(CUstream stream, CUstreamCaptureStatus *status) {
    ADMIT(stream_is_capturing);
    TRY(stream_resolve_unlocked(&stream));
    return read_status(stream, status);
}

CUresult cu_stream_capture_info_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies,
                                   const CUgraphEdgeData **edges, size_t *dependency_count) {
    ENTER(stream_capture_info);
    TRY(stream_resolve(&stream));
    if (edges && !dependencies)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(read_status(stream, status));
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return CUDA_SUCCESS;
    if (id)
        *id = stream->capture->id;
    if (graph)
        *graph = stream->capture->graph;
    size_t count;
    const CUgraphNode *last =
        nodes_last(&stream->capture->nodes, &stream->captured, stream->branch, &count);
    if (dependencies)
        *dependencies = last;
    if (edges)
        *edges = nodes_edges(&stream->capture->nodes, stream->branch, count);
    if (dependency_count)
        *dependency_count = count;
    return CUDA_SUCCESS;
}

CUresult cu_stream_capture_info(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **dependencies,
                                size_t *dependency_count) {
    return cu_stream_capture_info_v3(stream, status, id, graph, dependencies, NULL,
                                     dependency_count);
}
