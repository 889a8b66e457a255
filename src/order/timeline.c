#include "order/timeline.h"

#include "driver/quiesce.h"
#include "order/capture.h"
#include "order/watch.h"

/* The stream on which a fence can be recorded at any time, or NULL. */
static CUstream lasting_stream(const struct timeline *timeline) {
    return timeline_type(timeline) == TIMELINE_LEGACY ? CU_STREAM_LEGACY
                                                      : atomic_load(&timeline->promised);
}

/* Whether the driver can be asked about it. */
static bool has_marks(const struct timeline *timeline) {
    enum timeline_type type = timeline_type(timeline);
    return type != TIMELINE_GRAPH && type != TIMELINE_LEASE;
}

uint64_t timeline_latest(const struct timeline *timeline) {
    /* The epoch is read first: if the promise still stands afterwards, its end will cover it. */
    uint64_t epoch = atomic_load(&timeline->epoch);
    enum timeline_type type = timeline_type(timeline);
    bool lazy = type == TIMELINE_CONTEXT || type == TIMELINE_LEASE || lasting_stream(timeline);
    return lazy ? epoch : atomic_load(&timeline->issued);
}

/* Ends the epoch. It comes before the recording, so that a free which still read the old epoch
 * had queued its work before the recording too. */
static uint64_t close_epoch(struct timeline *timeline) {
    assert(lock_is_held(&timeline->lock));
    return atomic_fetch_add(&timeline->epoch, 1);
}

static void finish(struct timeline *timeline, uint64_t ticket) {
    assert(lock_is_held(&timeline->lock));
    if (!timeline_finished(timeline, ticket))
        store_release(&timeline->finished, ticket);
}

/* The timeline's context is current. */
static bool have_event(struct mark *mark) {
    if (!mark->event && cuda.event_create(&mark->event, CU_EVENT_DISABLE_TIMING))
        mark->event = NULL;
    return mark->event;
}

SLOW_PATH static bool record_in_context(struct timeline *timeline, CUstream stream) {
    struct context_scope scope;
    if (!context_enter(load_relaxed(&timeline->context), &scope))
        return false;
    bool recorded = have_event(&timeline->open) && !cuda.event_record(timeline->open.event, stream);
    context_leave(&scope);
    return recorded;
}

/* If another thread began a capture meanwhile, the event may have gone into that instead. */
static bool note_record(struct timeline *timeline, bool recorded, CUstream stream,
                        uint64_t ticket) {
    timeline->open.covers = recorded && !(stream && capture_involves(stream)) ? ticket : 0;
    return timeline->open.covers;
}

static uint64_t mark(struct timeline *timeline, uint64_t key, CUstream stream, bool *recorded) {
    uint64_t ticket = 0;
    *recorded = false;
    lock_acquire(&timeline->lock);
    if (load_relaxed(&timeline->key) == key) {
        ticket = close_epoch(timeline);
        *recorded = (timeline->open.event && !cuda.event_record(timeline->open.event, stream)) ||
                    record_in_context(timeline, stream);
        note_record(timeline, *recorded, stream, ticket);
        store_release(&timeline->issued, ticket);
    }
    lock_release(&timeline->lock);
    return ticket;
}

SECOND_PATH uint64_t timeline_mark(struct timeline *timeline, uint64_t key, CUstream stream) {
    return mark(timeline, key, stream, &(bool){false});
}

bool timeline_tie(struct timeline *timeline, uint64_t key) {
    bool recorded;
    mark(timeline, key, CU_STREAM_LEGACY, &recorded);
    return recorded;
}

static bool record_unless_capturing(struct timeline *timeline, CUstream stream,
                                    bool may_fence_context) {
    bool possible = stream ? !capture_involves(stream)
                           : may_fence_context && cuda.context_record_event &&
                                 !watch_sees_capture(load_relaxed(&timeline->context));
    if (!possible || !have_event(&timeline->open))
        return false;
    CUevent event = timeline->open.event;
    uint64_t ticket = close_epoch(timeline);
    CUresult result =
        stream ? cuda.event_record(event, stream)
               : cuda.context_record_event(load_relaxed(&timeline->context)->handle, event);
    return note_record(timeline, !result, stream, ticket);
}

/* Covers every ticket so far with the open mark. The lock is held and the context is current. */
static bool record_late(struct timeline *timeline, CUstream stream, bool may_fence_context) {
    assert(lock_is_held(&timeline->lock));
    watch_hold_captures(load_relaxed(&timeline->context));
    bool recorded = record_unless_capturing(timeline, stream, may_fence_context);
    watch_release_captures(load_relaxed(&timeline->context));
    return recorded;
}

void timeline_end_promise(struct timeline *timeline) {
    assert(lock_is_held(&timeline->lock));
    CUstream stream = load_relaxed(&timeline->promised);
    uint64_t last = load_relaxed(&timeline->epoch);
    atomic_store(&timeline->issued, last);
    atomic_store(&timeline->promised, NULL);
    struct context_scope scope;
    if (context_enter(load_relaxed(&timeline->context), &scope)) {
        record_late(timeline, stream, false);
        context_leave(&scope);
    }
    if (load_relaxed(&timeline->epoch) == last)
        close_epoch(timeline);
}

/* Frees that took the shortcut cannot tell the dead context from its successor, so the successor's
 * legacy stream has to cover their tickets. */
bool timeline_end_context(struct timeline *timeline) {
    struct context *successor = NULL;
    CUcontext shortcut = atomic_exchange(&timeline->shortcut, NULL);
    if (shortcut && context_successor(load_relaxed(&timeline->context), &successor) != TENURE_OK) {
        atomic_store(&timeline->shortcut, shortcut);
        return false;
    }
    uint64_t last = close_epoch(timeline);
    if (!successor) {
        finish(timeline, last);
        return true;
    }
    timeline->open = timeline->sealed = (struct mark){0};
    store_release(&timeline->context, successor);
    return false;
}

/* Takes the lock and enters the context, or else learns what it can and returns false. */
static bool visit(struct timeline *timeline, struct context_scope *scope) {
    if (!has_marks(timeline))
        return false;
    lock_acquire(&timeline->lock);
    struct context *context = load_relaxed(&timeline->context);
    if (context_enter(context, scope) ||
        (context_is_dead(context) && !timeline_end_context(timeline) &&
         context_enter(load_relaxed(&timeline->context), scope)))
        return true;
    lock_release(&timeline->lock);
    return false;
}

/* Asked before the lock is taken, because the answer takes other timelines' locks. */
static bool may_fence_context(struct timeline *timeline, enum reach reach) {
    if (reach != WHOLE_CONTEXTS || !has_marks(timeline) || lasting_stream(timeline))
        return false;
    lock_acquire(&timeline->lock);
    bool needed =
        timeline_type(timeline) == TIMELINE_CONTEXT ||
        larger(timeline->open.covers, timeline->sealed.covers) < load_relaxed(&timeline->issued);
    lock_release(&timeline->lock);
    return needed && !capture_is_known(load_relaxed(&timeline->context));
}

/* The lock is held and the context is current. */
static bool ask_legacy_stream(struct timeline *timeline) {
    watch_hold_captures(load_relaxed(&timeline->context));
    if (capture_involves(CU_STREAM_LEGACY)) {
        watch_release_captures(load_relaxed(&timeline->context));
        return false;
    }
    uint64_t ticket = close_epoch(timeline);
    CUresult result = cuda.stream_query(CU_STREAM_LEGACY);
    watch_release_captures(load_relaxed(&timeline->context));
    if (!result)
        finish(timeline, ticket);
    store_relaxed(&timeline->mark_wanted, result == CUDA_ERROR_NOT_READY);
    return !result || result == CUDA_ERROR_NOT_READY;
}

static bool advance(struct timeline *timeline, uint64_t ticket, bool may_fence) {
    assert(lock_is_held(&timeline->lock));
    for (bool replaced = false;;) {
        if (!timeline_finished(timeline, timeline->sealed.covers)) {
            CUresult result = cuda.event_query(timeline->sealed.event);
            /* An event that went into a capture gives the first of these until that ends, and then
             * the second. It will never finish, so a later mark takes over: once in a poll, since a
             * driver may keep giving that answer. */
            bool lost = result == CUDA_ERROR_CAPTURED_EVENT || result == CUDA_ERROR_INVALID_VALUE;
            if (lost)
                timeline->sealed.covers = 0;
            if (result && (!lost || replaced))
                return result == CUDA_ERROR_NOT_READY;
            replaced |= lost;
            finish(timeline, timeline->sealed.covers);
        }
        if (timeline_finished(timeline, ticket))
            return true;
        if (timeline->open.covers < ticket && timeline_type(timeline) == TIMELINE_LEGACY)
            return ask_legacy_stream(timeline);
        if (timeline->open.covers < ticket &&
            !record_late(timeline, lasting_stream(timeline), may_fence))
            return false;
        struct mark spent = timeline->sealed;
        timeline->sealed = timeline->open;
        timeline->open = spent;
    }
}

bool timeline_poll(struct timeline *timeline, uint64_t ticket, enum reach reach) {
    if (timeline_finished(timeline, ticket))
        return true;
    bool may_fence = may_fence_context(timeline, reach);
    struct context_scope scope;
    if (!visit(timeline, &scope))
        return timeline_finished(timeline, ticket);
    bool moving = advance(timeline, ticket, may_fence);
    context_leave(&scope);
    lock_release(&timeline->lock);
    return moving;
}

void timeline_cover(struct timeline *timeline, enum reach reach) {
    bool may_fence = may_fence_context(timeline, reach);
    struct context_scope scope;
    if (!visit(timeline, &scope))
        return;
    store_relaxed(&timeline->mark_wanted, false);
    if (record_late(timeline, lasting_stream(timeline), may_fence))
        advance(timeline, timeline->open.covers, false);
    context_leave(&scope);
    lock_release(&timeline->lock);
}

uint64_t timeline_before_wait(struct timeline *timeline, uint64_t key) {
    lock_acquire(&timeline->lock);
    uint64_t ticket = load_relaxed(&timeline->key) == key ? close_epoch(timeline) : 0;
    lock_release(&timeline->lock);
    return ticket;
}

void timeline_after_wait(struct timeline *timeline, uint64_t ticket) {
    lock_acquire(&timeline->lock);
    finish(timeline, ticket);
    lock_release(&timeline->lock);
}

tenure_status timeline_synchronize(struct timeline *timeline, uint64_t key, CUstream stream) {
    uint64_t ticket = timeline_before_wait(timeline, key);
    struct context *context = load_acquire(&timeline->context);
    bool whole = stream == TENURE_STREAM_UNKNOWN;
    CUresult result = whole ? watch_synchronize(context, context) : cuda.stream_synchronize(stream);
    if (result)
        return driver_fail(result, whole ? "cuCtxSynchronize" : "cuStreamSynchronize");
    timeline_after_wait(timeline, ticket);
    return TENURE_OK;
}

/* A driver older than 12.5 can fence a whole context only by blocking. */
static void synchronize_context(struct timeline *timeline) {
    uint64_t key = load_acquire(&timeline->key);
    struct context_scope scope;
    if (may_fence_context(timeline, WHOLE_CONTEXTS) &&
        context_enter(load_acquire(&timeline->context), &scope)) {
        timeline_synchronize(timeline, key, TENURE_STREAM_UNKNOWN);
        context_leave(&scope);
    }
}

/* A call to the driver must not fail for a capture that it has no part in. */
static void wait_beside_capture(struct timeline *timeline, uint64_t ticket) {
    uint64_t key = load_acquire(&timeline->key);
    if (!inside_driver_call || !has_marks(timeline) || timeline_finished(timeline, ticket) ||
        !watch_sees_capture(NULL))
        return;
    int device = load_acquire(&timeline->context)->device;
    uint64_t covered = timeline_before_wait(timeline, key);
    if (covered && quiesce(UINT64_C(1) << device))
        timeline_after_wait(timeline, covered);
}

/* It polls, since cuEventSynchronize would have to hold the lock that a free takes. */
bool timeline_wait(struct timeline *timeline, uint64_t ticket) {
    unsigned round = 0;
    while (timeline_poll(timeline, ticket, WHOLE_CONTEXTS)) {
        if (timeline_finished(timeline, ticket))
            return true;
        timeline_catch_up(timeline);
        back_off(&round);
    }
    synchronize_context(timeline);
    wait_beside_capture(timeline, ticket);
    return timeline_finished(timeline, ticket);
}

uint64_t timeline_precede(struct timeline *timeline, uint64_t ticket, CUstream stream,
                          struct context *context) {
    bool may_fence = may_fence_context(timeline, WHOLE_CONTEXTS);
    struct context_scope scope;
    if (timeline_finished(timeline, ticket) || !visit(timeline, &scope))
        return load_acquire(&timeline->finished);

    /* The earliest mark that will do, so that the stream waits for as little as possible. */
    const struct mark *mark =
        timeline->sealed.covers >= ticket ? &timeline->sealed : &timeline->open;
    bool covered =
        mark->covers >= ticket || record_late(timeline, lasting_stream(timeline), may_fence);

    uint64_t followed = load_relaxed(&timeline->finished);
    struct context_scope inner;
    if (covered && context_enter(context, &inner)) {
        watch_hold_captures(context);
        if (!capture_involves(stream) && !cuda.stream_wait_event(stream, mark->event, 0))
            followed = larger(followed, mark->covers);
        watch_release_captures(context);
        context_leave(&inner);
    }
    context_leave(&scope);
    lock_release(&timeline->lock);
    return followed;
}
