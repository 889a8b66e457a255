/* The identity and liveness of contexts.
 *
 * A context is known by its id, since its handle is reused after a reset. Its record lives for
 * ever, and its handle is touched only after a check that it is still alive. */
#ifndef TENURE_DRIVER_CONTEXT_H
#define TENURE_DRIVER_CONTEXT_H

#include "driver/device.h"

struct context {
    uint64_t id;
    CUcontext handle;
    int device;
    uint32_t number; /* names the record in 32 bits; never zero */
    bool primary;
    _Atomic bool dead;
    _Atomic bool created;      /* the stand-in has seen cuCtxCreate make it */
    _Atomic unsigned visitors; /* threads that have entered it from another context */
    _Atomic unsigned closings; /* see context_close() */
    /* A page registered in the context. The registration dies with it, which can be asked about
     * without touching the handle. */
    _Atomic(void *) marker;
    unsigned long long marker_id;
    _Atomic uint64_t enabled_peers; /* the devices that the program itself has enabled */
    struct {
        _Atomic unsigned holders, beginners;
        _Atomic uint64_t last_hold; /* in milliseconds */
    } captures;                     /* belongs to order/watch.c */
    _Atomic unsigned waits;         /* see driver/quiesce.c */
    _Atomic bool short_of_memory;   /* at the last try for a marker */
    _Atomic(struct context *) next;
};

/* The calling thread's context; NULL if it has none, or only a destroyed one. */
tenure_status context_current(struct context **context);

/* The context with this handle, which the caller knows to be alive. */
tenure_status context_of_handle(CUcontext handle, struct context **context);

/* A live context on the device (on any, given NO_DEVICE) that Tenure already uses, or NULL. */
struct context *context_in_use(int device);

/* The same, but falls back on the device's primary context (device 0's, given NO_DEVICE). */
tenure_status context_choose(int device, struct context **context);

/* Whether the device has one that is not certainly dead. */
bool context_may_live_on(int device);

/* The context that has taken a dead primary context's place after a reset. NULL if there is none,
 * or the dead one was no primary context. Creates none. */
tenure_status context_successor(const struct context *dead, struct context **successor);

/* NULL for zero. */
struct context *context_at(uint32_t number);

/* A walk over the contexts that are not known to be dead. It needs no lock. */
struct context *context_first(void);
struct context *context_next(const struct context *context);

/* Certainly dead, as every context is in a forked child. A failing driver leaves it open. */
bool context_is_dead(struct context *context);

/* The same as far as has been found out, without asking the driver. */
static inline bool context_was_found_dead(const struct context *context) {
    return !driver_is_ready() || atomic_load(&context->dead);
}

/* Comes before a call of the program's that may end the context, and keeps threads that have it not
 * current from entering it until context_reopen(). It waits a while for those that are inside. */
void context_close(struct context *context);
/* Says whether it has died meanwhile, which the caller may know already. */
bool context_reopen(struct context *context, bool surely_dead);

/* Waits until it is known whether a context that is being closed has died. It is for a caller that
 * has been given an address of that context's by the driver. */
void context_await_reopening(const struct context *context);

/* For a green context that has been destroyed, which its marker does not show. */
void context_declare_dead(struct context *context);

struct context_scope {
    struct context *pushed; /* NULL if it was current */
    CUstreamCaptureMode mode;
};

/* Makes the context current, in relaxed capture mode, until context_leave(). Fails and changes
 * nothing unless the context is certainly alive. */
bool context_enter(struct context *context, struct context_scope *scope);
void context_leave(const struct context_scope *scope);

/* What its device has free, and in all. CUDA_ERROR_INVALID_CONTEXT if it cannot be entered. */
CUresult context_read_memory(struct context *context, size_t *free_bytes, size_t *total_bytes);

/* The error for a context that could not be entered. */
tenure_status context_fail(const struct context *context);

#endif
