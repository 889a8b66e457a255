#include "order/follow.h"

#include "order/capture.h"

static bool follow_stream(fence_id *fences, struct stream *stream) {
    uint64_t ticket = stream_ticket(stream);
    timeline_catch_up(stream->timeline);
    return ticket && fences_add(fences, stream->timeline, ticket);
}

static bool follow_context(fence_id *fences, struct context *context) {
    struct stream all;
    return stream_open(TENURE_STREAM_UNKNOWN, context, &all) == TENURE_OK &&
           follow_stream(fences, &all);
}

/* A stream that cannot be opened may still be capturing, and no fence on its context would cover
 * the launches of that graph. */
static bool is_in_live_capture(CUstream handle) {
    return handle != TENURE_STREAM_UNKNOWN && capture_is_active(handle);
}

static bool was_born_in(const struct origin *origin, const struct stream *capturing) {
    return origin->captured && origin->capture_id == atomic_load(&capturing->timeline->capture.id);
}

static bool follow_in(fence_id *fences, CUstream handle, struct context *context,
                      const struct origin *origin) {
    struct stream stream;
    if (stream_open(handle, context, &stream) != TENURE_OK)
        return !is_in_live_capture(handle) && follow_context(fences, context);
    if (stream.is != STREAM_CAPTURING)
        return follow_stream(fences, &stream) || follow_context(fences, context);

    /* A block from before the capture may have work queued from then, which the stream cannot
     * fence now. The second fence also keeps it from reuse within the capture, where later
     * launches would find their input overwritten. */
    return (was_born_in(origin, &stream) || follow_context(fences, context)) &&
           follow_stream(fences, &stream);
}

/* The lease comes last, as the block ends up idle in the lane of its last fence. A temporary of a
 * capture is used by nothing but its graph. */
static bool follow_lease(fence_id *fences, CUstream handle, const struct origin *origin) {
    if (!stream_is_legacy(handle) && is_in_live_capture(handle)) {
        struct context *context;
        struct stream stream;
        if (stream_context(handle, &context) || !context || stream_open(handle, context, &stream) ||
            !follow_stream(fences, &stream))
            return false;
    }
    return (origin->captured && capture_is_open(origin->capture_id)) ||
           fences_add(fences, origin->lease, timeline_latest(origin->lease));
}

static bool follow_everywhere(fence_id *fences, CUstream handle, const struct origin *origin) {
    for (struct context *each = context_first(); each; each = context_next(each))
        if (!follow_in(fences, handle, each, origin))
            return false;
    return true;
}

bool follow_free(fence_id *fences, CUstream handle, const struct origin *origin) {
    assert(holds_no_lock_from(LOCK_CAPTURES));
    if (!driver_is_in_use())
        return true;
    if (origin->lease)
        return follow_lease(fences, handle, origin);
    if (origin->earlier && !fences_add(fences, origin->earlier, timeline_latest(origin->earlier)))
        return false;

    struct context *context;
    if (stream_context(handle, &context) != TENURE_OK)
        return !is_in_live_capture(handle) &&
               follow_everywhere(fences, TENURE_STREAM_UNKNOWN, origin);

    /* Whoever knows no stream may not know either which contexts have used the block. */
    for (struct context *each = context_first(); each && handle == TENURE_STREAM_UNKNOWN;
         each = context_next(each))
        if (each != context && origin->devices >> each->device & 1 && !follow_context(fences, each))
            return false;

    /* An implicit handle under another context, or none, may well mean the allocating one's. */
    if (stream_is_implicit(handle) && (!context || origin->context != context)) {
        struct context *home = origin->context;
        if (home && context_is_dead(home) && context_successor(origin->context, &home) != TENURE_OK)
            return false;
        if (!home && !context)
            return follow_everywhere(fences, handle, origin);
        if (home && home != context && !follow_in(fences, handle, home, origin))
            return false;
    }
    return !context || follow_in(fences, handle, context, origin);
}

tenure_status follow_use(fence_id *fences, struct stream *stream, enum use use) {
    /* Also for a promised stream: holding a ticket shows that the promise has not just ended. */
    uint64_t ticket = stream_ticket(stream);
    if (!ticket)
        return context_fail(stream->context);
    timeline_catch_up(stream->timeline);
    if (use == UNTIL_THE_FREE && stream->is != STREAM_PLAIN && stream->is != STREAM_CAPTURING)
        ticket = TICKET_AT_FREE;
    return fences_add(fences, stream->timeline, ticket) ? TENURE_OK : fail_bookkeeping();
}
