#include "order/watch.h"

#include "base/map.h"

#include <stdlib.h>

/* A promised stream keeps its timeline, and a pool that misses looks at each timeline's lane. */
enum { MOST_KEPT = 256 };

/* A thread that holds captures back for longer is inside a wait for the device, which has made its
 * own check by then. The work that it waits for may need the thread that wants to capture. */
enum { HOLD_PATIENCE_MILLISECONDS = 1000 };

struct open_capture {
    uintptr_t origin;
    const struct context *context;
    struct open_capture *next;
};

STATIC_LOCK(watch_lock, LOCK_WATCH)
static struct map streams; /* by handle: twice its context's number, plus one if it is kept */
static unsigned kept;
static _Atomic(struct open_capture *) captures;

_Thread_local bool inside_driver_call;
static _Atomic bool on;

void watch_start(void) {
    atomic_store(&on, true);
}

bool watch_is_on(void) {
    return load_acquire(&on) && driver_is_ready();
}

/* Returns whether it was kept. */
static bool remove_stream(uint64_t handle) {
    const uint64_t *entry = handle ? map_find(&streams, handle) : NULL;
    if (!entry)
        return false;
    bool was_kept = *entry % 2;
    kept -= was_kept;
    map_remove(&streams, handle);
    return was_kept;
}

bool watch_add_stream(CUstream handle, const struct context *context) {
    lock_acquire(&watch_lock);
    bool outlived = remove_stream((uintptr_t)handle);
    uint64_t *entry = map_add(&streams, (uintptr_t)handle);
    if (entry)
        *entry = 2 * (uint64_t)context->number;
    lock_release(&watch_lock);
    return outlived;
}

void watch_remove_stream(CUstream handle) {
    lock_acquire(&watch_lock);
    remove_stream((uintptr_t)handle);
    lock_release(&watch_lock);
}

bool watch_keeps_stream(CUstream handle, const struct context *context) {
    if (!watch_is_on())
        return false;
    lock_acquire(&watch_lock);
    uint64_t *entry = map_find(&streams, (uintptr_t)handle);
    bool keeps = entry && *entry / 2 == context->number && (*entry % 2 || kept < MOST_KEPT);
    if (keeps && *entry % 2 == 0) {
        ++*entry;
        kept++;
    }
    lock_release(&watch_lock);
    return keeps;
}

void watch_hold_captures(struct context *context) {
    for (unsigned round = 0;;) {
        if (LIKELY(!atomic_load(&context->captures.beginners))) {
            atomic_store(&context->captures.last_hold, clock_milliseconds());
            atomic_fetch_add(&context->captures.holders, 1);
            if (LIKELY(!atomic_load(&context->captures.beginners)))
                return;
            atomic_fetch_sub(&context->captures.holders, 1);
        }
        back_off(&round);
    }
}

void watch_release_captures(struct context *context) {
    atomic_fetch_sub(&context->captures.holders, 1);
}

static bool is_held(struct context *context) {
    return atomic_load(&context->captures.holders) &&
           clock_milliseconds() <
               atomic_load(&context->captures.last_hold) + HOLD_PATIENCE_MILLISECONDS;
}

void watch_before_capturing(struct context *context) {
    atomic_fetch_add(&context->captures.beginners, 1);
    for (unsigned round = 0; is_held(context);)
        back_off(&round);
}

void watch_after_capturing(struct context *context) {
    atomic_fetch_sub(&context->captures.beginners, 1);
}

static uintptr_t origin_for(CUstream handle) {
    return handle == CU_STREAM_PER_THREAD ? this_thread() : (uintptr_t)handle;
}

struct open_capture *watch_prepare_capture(CUstream handle, const struct context *context) {
    struct open_capture *capture = malloc(sizeof *capture);
    if (capture)
        *capture = (struct open_capture){.origin = origin_for(handle), .context = context};
    return capture;
}

void watch_add_capture(struct open_capture *capture, bool began) {
    if (!began) {
        free(capture);
        return;
    }
    lock_acquire(&watch_lock);
    capture->next = load_relaxed(&captures);
    atomic_store(&captures, capture);
    lock_release(&watch_lock);
}

/* Zero and NULL match any. The lock is held. */
static struct open_capture *find_capture(uintptr_t origin, const struct context *context,
                                         struct open_capture **before) {
    *before = NULL;
    struct open_capture *capture = load_relaxed(&captures);
    for (; capture; *before = capture, capture = capture->next)
        if ((!origin || capture->origin == origin) &&
            (!context || !capture->context || capture->context == context))
            break;
    return capture;
}

static bool sees(uintptr_t origin, const struct context *context) {
    if (LIKELY(!atomic_load(&captures)))
        return false;
    struct open_capture *before;
    lock_acquire(&watch_lock);
    bool seen = find_capture(origin, context, &before);
    lock_release(&watch_lock);
    return seen;
}

bool watch_sees_capture(const struct context *context) {
    return sees(0, context);
}

bool watch_sees_capture_from(CUstream handle) {
    return handle && sees(origin_for(handle), NULL);
}

static void remove_capture(struct open_capture *capture, struct open_capture *before) {
    if (before)
        before->next = capture->next;
    else
        atomic_store(&captures, capture->next);
    free(capture);
}

/* Another thread may have begun the handle's next capture already, so only one goes. */
void watch_end_capture(CUstream handle, const struct context *context) {
    struct open_capture *before;
    lock_acquire(&watch_lock);
    struct open_capture *capture = find_capture(origin_for(handle), context, &before);
    if (capture)
        remove_capture(capture, before);
    lock_release(&watch_lock);
}

CUresult watch_synchronize(struct context *context, const struct context *among) {
    watch_hold_captures(context);
    CUresult result = watch_sees_capture(among) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                                                : cuda.context_synchronize();
    watch_release_captures(context);
    return result;
}

void watch_end_context(const struct context *context) {
    lock_acquire(&watch_lock);
    struct open_capture *before = NULL;
    for (struct open_capture *each = load_relaxed(&captures), *next; each; each = next) {
        next = each->next;
        if (each->context == context)
            remove_capture(each, before);
        else
            before = each;
    }
    /* A removal can move another entry into the same place, or empty the map. */
    for (size_t i = 0; i < streams.capacity;) {
        struct map_entry entry = streams.entries[i];
        if (entry.key && entry.value / 2 == context->number)
            remove_stream(entry.key);
        else
            i++;
    }
    lock_release(&watch_lock);
}
