/* Contexts, and each thread's stack of them.
 *
 * A context owns its streams, events, arrays, and all memory but mapped pages and stream-ordered
 * blocks. They die with it. A primary context keeps its handle for good, and gets a new id each
 * time that it becomes active. */
#ifndef TENURE_CPU_DRIVER_CONTEXT_H
#define TENURE_CPU_DRIVER_CONTEXT_H

#include "handles.h"

struct CUctx_st {
    struct handle handle;
    CUdevice device;
    bool primary;
    CUcontext parent; /* of a green context: the primary one, which owns its memory */
    atomic_uint flags;
    _Atomic CUresult fault;       /* the error of its first failed kernel, which sticks */
    atomic_int blocking_captures; /* blocking streams that are capturing */
    _Atomic(CUstream) legacy;
    uint64_t *peers; /* ids of the contexts whose classic allocations its kernels may touch */
    size_t peer_count;
};

/* These need no lock. The first accepts a context that has faulted, and the second does not. */
CUresult context_get_alive(CUcontext *context);
CUresult context_get(CUcontext *context);
/* The same as the first, for a handle from the caller. */
CUresult context_check(CUcontext context);
/* For the calls that work with no current context, but not under a dead one. */
CUresult context_refuse_dead(void);

static inline CUcontext context_owner(CUcontext context) {
    return context->parent ? context->parent : context;
}

bool context_reaches(CUcontext context, CUcontext owner);

#endif
