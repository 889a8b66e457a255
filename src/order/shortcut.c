#include "order/shortcut.h"

enum { HINT_BITS = 12 };

/* By the context's handle for a legacy stream, else by the stream's. A stream that loses its place
 * to another is found by its id instead, which costs little more. */
static _Atomic(struct timeline *) hints[1 << HINT_BITS];

/* Most programs have one context. Guessing it lets the processor start on the lane without waiting
 * for the driver's answer and the two loads that depend on it. */
static _Atomic(struct timeline *) likeliest;

static _Atomic(struct timeline *) *hint_of(const void *handle) {
    return &hints[scatter((uintptr_t)handle) >> (32 - HINT_BITS)];
}

static void open_legacy(const struct stream *stream) {
    struct timeline *timeline = stream->timeline;
    CUcontext context = stream->context->handle;
    if (load_relaxed(hint_of(context)) == timeline && load_relaxed(&timeline->shortcut))
        return;
    lock_acquire(&timeline->lock);
    if (stream_is_bound(stream) && load_relaxed(&timeline->context) == stream->context) {
        atomic_store(&timeline->shortcut, context);
        store_release(hint_of(context), timeline);
        store_release(&likeliest, timeline);
    }
    lock_release(&timeline->lock);
}

void shortcut_open(const struct stream *stream) {
    if (!stream->context->primary)
        return;
    if (stream->is == STREAM_LEGACY)
        open_legacy(stream);
    else if (stream->is == STREAM_PROMISED &&
             load_relaxed(hint_of(stream->handle)) != stream->timeline)
        store_release(hint_of(stream->handle), stream->timeline);
}

/* The key is read first, so that it is the one that the later checks hold for. */
static bool read_binding(struct timeline *timeline, struct stream *stream) {
    if (UNLIKELY(!timeline))
        return false;
    stream->timeline = timeline;
    stream->key = load_acquire(&timeline->key);
    stream->context = load_acquire(&timeline->context);
    return true;
}

static bool is_legacy_of(struct timeline *timeline, CUcontext current, struct stream *stream) {
    return read_binding(timeline, stream) && load_acquire(&timeline->shortcut) == current;
}

bool shortcut_to_legacy(struct stream *stream) {
    CUcontext current;
    stream->handle = CU_STREAM_LEGACY;
    stream->is = STREAM_LEGACY;
    return LIKELY(driver_is_ready() && !cuda.context_current(&current) && current) &&
           (LIKELY(is_legacy_of(load_acquire(&likeliest), current, stream)) ||
            is_legacy_of(load_acquire(hint_of(current)), current, stream));
}

/* A reset destroys promised streams too, and gives their handles to streams that have promised
 * nothing. The stand-in sees that happen. Without it, the context is asked for its id, which is
 * cheaper than asking the stream. */
static bool outlived_no_reset(const struct stream *stream) {
    unsigned long long id;
    struct context *context = stream->context;
    if (load_relaxed(&stream->timeline->watched))
        return !context_was_found_dead(context);
    return driver_is_ready() && !cuda.context_id(context->handle, &id) && id == context->id;
}

bool shortcut_to_promised(CUstream handle, struct stream *stream) {
    stream->handle = handle;
    stream->is = STREAM_PROMISED;
    return read_binding(load_acquire(hint_of(handle)), stream) &&
           load_acquire(&stream->timeline->promised) == handle &&
           LIKELY(stream->context->primary && outlived_no_reset(stream));
}
