#include "context.h"

#include "array.h"
#include "capture.h"
#include "device.h"
#include "event.h"
#include "peers.h"
#include "pool.h"
#include "queue.h"
#include "region.h"
#include "stream.h"

#include <stdlib.h>

enum { MAX_CONTEXTS = 1024, MAX_STACK_DEPTH = 64 };

static struct handles contexts = {
    .item_bytes = sizeof(struct CUctx_st), .capacity = MAX_CONTEXTS, .eager_reuse = true};

static struct CUctx_st primaries[MAX_DEVICES];
static unsigned primary_references[MAX_DEVICES];

/* The id tells a context that was destroyed under this thread from a new one at its address. */
static _Thread_local struct stacked {
    CUcontext context;
    uint64_t id;
    CUdevice device; /* which the real driver still reports after the context has died */
} stack[MAX_STACK_DEPTH];
static _Thread_local size_t depth;

static bool is_primary(CUcontext context) {
    size_t offset = (uintptr_t)context - (uintptr_t)primaries;
    return offset < sizeof primaries && offset % sizeof *primaries == 0;
}

static CUcontext top(void) {
    return depth ? stack[depth - 1].context : NULL;
}

CUresult context_get_alive(CUcontext *context) {
    *context = top();
    if (!*context)
        return CUDA_ERROR_INVALID_CONTEXT;
    uint64_t id = (*context)->handle.id;
    bool alive = is_primary(*context) ? id != 0 : id == stack[depth - 1].id;
    return alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult context_get(CUcontext *context) {
    TRY(context_get_alive(context));
    return (*context)->fault;
}

CUresult context_refuse_dead(void) {
    CUcontext context;
    return depth ? context_get_alive(&context) : CUDA_SUCCESS;
}

CUresult context_check(CUcontext context) {
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (is_primary(context))
        return context->handle.id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (handle_find(&contexts, context))
        return CUDA_SUCCESS;
    /* The real driver keeps a destroyed context's record for as long as it is current. */
    if (context == top())
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return violation(CUDA_ERROR_INVALID_CONTEXT, "the context is dead or never existed");
}

bool context_reaches(CUcontext context, CUcontext owner) {
    for (size_t i = 0; i < context->peer_count; i++)
        if (context->peers[i] == owner->handle.id)
            return true;
    return context->device == owner->device;
}

/* Waits for the context's work and destroys all that it owns. False if another thread, meanwhile,
 * did so first. */
static bool tear_down(CUcontext context) {
    uint64_t id = context->handle.id;
    queues_drain(context);
    if (context->handle.id != id)
        return false;
    streams_destroy_all(context);
    events_destroy_all(context);
    arrays_destroy_all(context);
    regions_remove_all(context);
    context->flags = 0;
    free(context->peers);
    context->peers = NULL;
    context->peer_count = 0;
    context->fault = CUDA_SUCCESS;
    return true;
}

static void deactivate_primary(CUcontext context) {
    if (context->handle.id && tear_down(context))
        context->handle.id = 0;
}

CUresult cu_primary_retain(CUcontext *result, CUdevice device) {
    ENTER(primary_retain);
    if (!result)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(device));
    CUcontext context = &primaries[device];
    if (!context->handle.id) {
        if (!context->primary) {
            context->device = device;
            context->primary = true;
        }
        TRY(stream_open_legacy(context));
        context->handle.id = next_id();
    }
    primary_references[device]++;
    *result = context;
    return CUDA_SUCCESS;
}

CUresult cu_primary_release(CUdevice device) {
    ENTER(primary_release);
    TRY(device_check(device));
    if (primary_references[device] == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--primary_references[device] == 0)
        deactivate_primary(&primaries[device]);
    return CUDA_SUCCESS;
}

CUresult cu_primary_reset(CUdevice device) {
    ENTER(primary_reset);
    TRY(device_check(device));
    deactivate_primary(&primaries[device]);
    return CUDA_SUCCESS;
}

CUresult cu_primary_release_v1(CUdevice device) {
    return cu_primary_release(device);
}

CUresult cu_primary_reset_v1(CUdevice device) {
    return cu_primary_reset(device);
}

CUresult cu_primary_state(CUdevice device, unsigned *flags, int *active) {
    ADMIT(primary_state);
    if (!flags || !active)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(device));
    *flags = primaries[device].flags;
    *active = primaries[device].handle.id != 0;
    return CUDA_SUCCESS;
}

/* An inactive primary context can be made current; the calls that need it then fail. */
static CUresult place(CUcontext context, size_t position) {
    if (!is_primary(context))
        TRY(context_check(context));
    if (position == MAX_STACK_DEPTH)
        return CUDA_ERROR_OUT_OF_MEMORY;
    stack[position] = (struct stacked){context, context->handle.id, context->device};
    depth = position + 1;
    return CUDA_SUCCESS;
}

/* The three ways to schedule exclude one another. */
static bool are_flags(unsigned flags) {
    unsigned scheduling = flags & CU_CTX_SCHED_MASK;
    return !(flags & ~(unsigned)CU_CTX_FLAGS_MASK) && !(scheduling & (scheduling - 1));
}

static CUresult create(CUcontext *result, unsigned flags, CUdevice device) {
    if (!result || !are_flags(flags))
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(device));
    CUcontext context = depth < MAX_STACK_DEPTH ? handle_open(&contexts) : NULL;
    if (!context)
        return CUDA_ERROR_OUT_OF_MEMORY;
    context->device = device;
    context->flags = flags;
    context->parent = NULL;
    if (stream_open_legacy(context) != CUDA_SUCCESS) {
        handle_close(&contexts, context);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *result = context;
    return place(context, depth);
}

CUresult cu_context_create(CUcontext *result, unsigned flags, CUdevice device) {
    ENTER(context_create);
    return create(result, flags, device);
}

CUresult cu_context_create_v3(CUcontext *result, CUexecAffinityParam *affinities, int count,
                              unsigned flags, CUdevice device) {
    ENTER(context_create);
    if (affinities && count > 0)
        return CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY;
    return create(result, flags, device);
}

CUresult cu_context_create_v4(CUcontext *result, CUctxCreateParams *parameters, unsigned flags,
                              CUdevice device) {
    ENTER(context_create);
    if (parameters && parameters->execAffinityParams && parameters->numExecAffinityParams > 0)
        return CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY;
    if (parameters && parameters->cigParams)
        return CUDA_ERROR_NOT_SUPPORTED;
    return create(result, flags, device);
}

static CUresult destroy(CUcontext context) {
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    if (is_primary(context))
        return CUDA_ERROR_INVALID_CONTEXT;
    TRY(context_check(context));
    if (!tear_down(context))
        return violation(CUDA_ERROR_INVALID_CONTEXT, "two threads destroyed one context");
    handle_close(&contexts, context);
    if (top() == context)
        depth--;
    return CUDA_SUCCESS;
}

CUresult cu_context_destroy(CUcontext context) {
    ENTER(context_destroy);
    return destroy(context);
}

/* There is no cuCtxAttach, so the creator's use is always the last. */
CUresult cu_context_detach(CUcontext context) {
    ENTER(context_detach);
    return context && context == top() ? destroy(context) : CUDA_ERROR_INVALID_CONTEXT;
}

/* Its resources are not modelled, and its primary context must be active already. */
CUresult cu_green_create(CUgreenCtx *result, CUdevResourceDesc resources, CUdevice device,
                         unsigned flags) {
    ENTER(green_create);
    (void)resources;
    if (!result || flags != CU_GREEN_CTX_DEFAULT_STREAM)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(device));
    TRY(context_check(&primaries[device]));
    CUcontext context;
    TRY(create(&context, 0, device));
    depth--;
    context->parent = &primaries[device];
    *result = (CUgreenCtx)context;
    return CUDA_SUCCESS;
}

CUresult cu_green_destroy(CUgreenCtx green) {
    ENTER(green_destroy);
    return destroy((CUcontext)green);
}

CUresult cu_context_of_green(CUcontext *result, CUgreenCtx green) {
    ENTER(context_of_green);
    TRY(context_check((CUcontext)green));
    if (!result)
        return CUDA_ERROR_INVALID_VALUE;
    *result = (CUcontext)green;
    return CUDA_SUCCESS;
}

CUresult cu_context_current(CUcontext *context) {
    ADMIT(context_current);
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    *context = top();
    return CUDA_SUCCESS;
}

CUresult cu_context_set_current(CUcontext context) {
    ADMIT(context_set_current);
    size_t below = depth ? depth - 1 : 0;
    if (context)
        return place(context, below);
    depth = below;
    return CUDA_SUCCESS;
}

CUresult cu_context_push(CUcontext context) {
    ADMIT(context_push);
    return context ? place(context, depth) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cu_context_pop(CUcontext *context) {
    ADMIT(context_pop);
    if (context)
        *context = top();
    if (depth == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    return CUDA_SUCCESS;
}

CUresult cu_context_id(CUcontext context, unsigned long long *id) {
    ADMIT(context_id);
    if (!id)
        return CUDA_ERROR_INVALID_VALUE;
    /* Only the current context reports its fault here; asking by handle still works. */
    TRY(context ? context_check(context) : context_get(&context));
    *id = context->handle.id;
    return CUDA_SUCCESS;
}

CUresult cu_context_device_v2(CUdevice *device, CUcontext context) {
    ADMIT(context_device);
    if (!device)
        return CUDA_ERROR_INVALID_VALUE;
    if (context)
        TRY(context_check(context));
    else if (depth == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    *device = context ? context->device : stack[depth - 1].device;
    return CUDA_SUCCESS;
}

CUresult cu_context_device(CUdevice *device) {
    return cu_context_device_v2(device, NULL);
}

CUresult cu_context_synchronize_v2(CUcontext context) {
    ENTER(context_synchronize);
    TRY(context ? context_check(context) : context_get_alive(&context));
    TRY(context->fault);
    TRY(capture_refuse_in_context(context));
    point_finish(queues_mark_context(context));
    pools_release_excess();
    return context->fault;
}

CUresult cu_context_synchronize(void) {
    return cu_context_synchronize_v2(NULL);
}

CUresult cu_context_flags(unsigned *flags) {
    ADMIT(context_flags);
    CUcontext context;
    TRY(context_get(&context));
    if (!flags)
        return CUDA_ERROR_INVALID_VALUE;
    *flags = context->flags;
    return CUDA_SUCCESS;
}

CUresult cu_context_set_flags(unsigned flags) {
    ENTER(context_set_flags);
    CUcontext context;
    TRY(context_get(&context));
    if (!are_flags(flags))
        return CUDA_ERROR_INVALID_VALUE;
    context->flags = flags;
    return CUDA_SUCCESS;
}

/* A range of one value is how a device says that it has no priorities. */
CUresult cu_context_priority_range(int *least, int *greatest) {
    ADMIT(context_priority_range);
    CUcontext context;
    TRY(context_get(&context));
    if (least)
        *least = 0;
    if (greatest)
        *greatest = 0;
    return CUDA_SUCCESS;
}

CUresult cu_context_enable_peer(CUcontext peer, unsigned flags) {
    ENTER(context_enable_peer);
    CUcontext context;
    TRY(context_get(&context));
    if (flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(context_check(peer));
    if (peer->device == context->device)
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (context_reaches(context, peer))
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    TRY(peers_connect(context->device, peer->device, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED));
    context->peers = reallocate(context->peers, (context->peer_count + 1) * sizeof(uint64_t));
    context->peers[context->peer_count++] = peer->handle.id;
    return CUDA_SUCCESS;
}

CUresult cu_context_disable_peer(CUcontext peer) {
    ENTER(context_disable_peer);
    CUcontext context;
    TRY(context_get(&context));
    TRY(context_check(peer));
    for (size_t i = 0; i < context->peer_count; i++) {
        if (context->peers[i] == peer->handle.id) {
            context->peers[i] = context->peers[--context->peer_count];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
}
