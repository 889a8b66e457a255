#include "order/capture.h"

#include "order/graph.h"
#include "order/registry.h"
#include "order/watch.h"

/* The graph timelines whose captures have not been seen to end. */
STATIC_LOCK(captures_lock, LOCK_CAPTURES)
static struct timeline *open_captures;

bool capture_involves(CUstream stream) {
    CUstreamCaptureStatus status;
    return cuda.stream_is_capturing(stream, &status) || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool capture_is_certain(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = cuda.stream_is_capturing(stream, &status);
    return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
           (!result && status != CU_STREAM_CAPTURE_STATUS_NONE);
}

bool capture_is_active(CUstream stream) {
    CUstreamCaptureStatus status;
    return !cuda.stream_is_capturing(stream, &status) && status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

static CUresult follow_graph(struct timeline *timeline, CUgraph graph) {
    CUuserObject object;
    CUresult result =
        cuda.user_object_create(&object, timeline, graph_end, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (result)
        graph_end(timeline);
    else if ((result = cuda.graph_retain_user_object(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE)))
        cuda.user_object_release(object, 1);
    return result;
}

/* The caller's stream may be destroyed without notice, so it cannot be asked later whether its
 * capture has ended. A stream of our own that has joined the capture can. It adds no node. */
static CUstream make_witness(CUstream stream) {
    CUstream witness = NULL;
    CUevent event;
    if (cuda.event_create(&event, CU_EVENT_DISABLE_TIMING))
        return NULL;
    if (cuda.stream_create(&witness, CU_STREAM_NON_BLOCKING)) {
        witness = NULL;
    } else if (cuda.event_record(event, stream) || cuda.stream_wait_event(witness, event, 0)) {
        cuda.stream_destroy(witness);
        witness = NULL;
    } else if (!cuda.event_record(event, witness)) {
        cuda.stream_wait_event(stream, event, 0);
    }
    cuda.event_destroy(event);
    return witness;
}

/* Without a witness, a capture is taken to last as long as its graph. */
static bool has_ended(struct timeline *timeline) {
    struct context *context = load_relaxed(&timeline->context);
    if (!timeline->capture.witness)
        return timeline_finished(timeline, timeline_latest(timeline));
    struct context_scope scope;
    if (!context_enter(context, &scope))
        return context_is_dead(context);
    bool ended = !capture_is_certain(timeline->capture.witness);
    if (ended)
        cuda.stream_destroy(timeline->capture.witness);
    context_leave(&scope);
    return ended;
}

static void forget_ended(void) {
    struct timeline **link = &open_captures;
    for (struct timeline *timeline; (timeline = *link);) {
        if (has_ended(timeline)) {
            *link = timeline->capture.next;
            graph_end_capture(timeline);
        } else {
            link = &timeline->capture.next;
        }
    }
}

static void note_stream(struct timeline *timeline, CUstream stream, const struct context *context) {
    struct timeline *own = registry_first();
    for (; own; own = registry_next(own)) {
        timeline->capture.own_key = load_acquire(&own->key);
        if (load_acquire(&own->promised) == stream && load_acquire(&own->context) == context)
            break;
    }
    timeline->capture.own = own;
    timeline->capture.stream = stream;
    timeline->capture.frontier = frontier_of(stream);
}

/* Whether the handle still means the stream that it did, or one that is ordered after that. */
static bool continues(struct timeline *timeline, CUstream stream) {
    const struct timeline *own = timeline->capture.own;
    if (own)
        return load_acquire(&own->promised) == stream &&
               load_acquire(&own->key) == timeline->capture.own_key;
    struct frontier now = frontier_of(stream);
    if (!frontier_follows(&now, timeline->capture.frontier))
        return false;
    timeline->capture.frontier = now;
    return true;
}

static tenure_status begin(uint64_t id, CUgraph graph, CUstream stream, struct context *context,
                           struct timeline **begun) {
    struct timeline *timeline = graph_begin(context);
    if (!timeline)
        return fail_bookkeeping();
    CUresult result = follow_graph(timeline, graph);
    if (result) {
        graph_end_capture(timeline);
        return driver_fail(result, "attaching a user object to the graph being captured");
    }
    atomic_store(&timeline->capture.id, id);
    note_stream(timeline, stream, context);
    *begun = timeline;
    return TENURE_OK;
}

/* A timeline that the handle has left stays its graph's, and passes its witness on. */
static tenure_status find_or_begin(uint64_t id, CUgraph graph, CUstream stream,
                                   struct context *context, struct timeline **timeline) {
    struct timeline **link = &open_captures;
    while (*link && (load_relaxed(&(*link)->capture.id) != id || (*link)->capture.stream != stream))
        link = &(*link)->capture.next;
    struct timeline *left = *timeline = *link;
    if (left && continues(left, stream))
        return TENURE_OK;
    if (!left)
        forget_ended();
    tenure_status status = begin(id, graph, stream, context, timeline);
    if (status)
        return status;
    if (left) {
        *link = left->capture.next;
        (*timeline)->capture.witness = left->capture.witness;
        graph_end_capture(left);
    } else {
        (*timeline)->capture.witness = make_witness(stream);
    }
    (*timeline)->capture.next = open_captures;
    open_captures = *timeline;
    return TENURE_OK;
}

tenure_status capture_timeline(CUstream stream, struct context *context,
                               struct timeline **timeline) {
    CUstreamCaptureStatus state;
    cuuint64_t id;
    CUgraph graph;
    CUresult result = cuda.stream_capture_info(stream, &state, &id, &graph, NULL, NULL);
    if (result)
        return driver_fail(result, "cuStreamGetCaptureInfo");
    if (state != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return fail(TENURE_CAPTURING, "the stream's capture has been invalidated; end the capture");

    lock_acquire(&captures_lock);
    tenure_status status = find_or_begin(id, graph, stream, context, timeline);
    lock_release(&captures_lock);
    return status;
}

static bool concerns(const struct context *asked, const struct timeline *timeline) {
    return !asked || asked == load_acquire(&timeline->context);
}

static bool any_seen(const struct context *context) {
    lock_acquire(&captures_lock);
    forget_ended();
    struct timeline *timeline = open_captures;
    while (timeline && !concerns(context, timeline))
        timeline = timeline->capture.next;
    lock_release(&captures_lock);
    return timeline;
}

bool capture_is_open(uint64_t id) {
    lock_acquire(&captures_lock);
    forget_ended();
    struct timeline *timeline = open_captures;
    while (timeline && (load_relaxed(&timeline->capture.id) != id || !timeline->capture.witness))
        timeline = timeline->capture.next;
    lock_release(&captures_lock);
    return timeline;
}

static bool shows_capture(struct context *context, CUstream stream) {
    struct context_scope scope;
    if (!stream || !context_enter(context, &scope))
        return false;
    bool capturing = capture_is_certain(stream);
    context_leave(&scope);
    return capturing;
}

static bool any_on_promised_stream(const struct context *context) {
    bool found = false;
    bool may_have_joined = watch_sees_capture(NULL); /* a capture of another context's */
    for (struct timeline *each = registry_first(); each && !found; each = registry_next(each)) {
        if (!load_relaxed(&each->promised) || !concerns(context, each) ||
            (load_relaxed(&each->watched) && !may_have_joined))
            continue;
        lock_acquire(&each->lock); /* keeps the promise, and so the handle, alive */
        found = shows_capture(load_relaxed(&each->context), load_relaxed(&each->promised));
        lock_release(&each->lock);
    }
    return found;
}

bool capture_is_known(const struct context *context) {
    if (!driver_is_ready())
        return false;
    if (watch_sees_capture(context))
        return true;
    for (struct context *each = context_first(); each; each = context_next(each))
        if ((!context || each == context) && shows_capture(each, CU_STREAM_LEGACY))
            return true;
    return any_seen(context) || any_on_promised_stream(context);
}
