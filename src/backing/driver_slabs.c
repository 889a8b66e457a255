/* Slabs from the driver's own allocators. Each belongs to one context and dies with it. */
#include "backing/backing.h"
#include "backing/host_memory.h"
#include "backing/transport.h"
#include "base/nvtx.h"
#include "base/options.h"

static struct backing slabs_of(const struct slab_calls *calls, size_t capacity) {
    return (struct backing){.slabs = calls,
                            .device = NO_DEVICE,
                            .granule = SMALLEST_PAGE,
                            .largest_page = LARGEST_SHARED_SLAB,

                            .capacity = capacity};
}

tenure_status classic_slabs_share(struct context *context) {
    uint64_t peers = device_peers(context->device);
    for (struct context *peer = context_first(); peer; peer = context_next(peer)) {
        struct context_scope scope;
        if (!(peers >> peer->device & 1) || access_was_refused(context->device, peer->device))
            continue;
        if (!context_enter(peer, &scope)) {
            /* One without a marker may be long dead, and must not stop all growth. */
            if (load_acquire(&peer->marker) && !context_is_dead(peer))
                return context_fail(peer);
            continue;
        }
        CUresult result = cuda.context_enable_peer(context->handle, 0);
        context_leave(&scope);
        result = access_absorb_refusal(context->device, peer->device, result);
        if (result && result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
            return driver_fail(result, "cuCtxEnablePeerAccess");
    }
    return TENURE_OK;
}

static tenure_status create_classic(const struct backing *backing, struct context *context,
                                    size_t bytes, uintptr_t *address) {
    tenure_status status = backing->only_for_tenants ? TENURE_OK : classic_slabs_share(context);
    if (status)
        return status;
    CUdeviceptr base = 0;
    CUresult result = slab_call_alloc(&base, bytes);
    *address = base;
    if (!result && option_value(OPTION_CHECK) == CHECK_SANITIZER)
        nvtx_add_slab(base, bytes);
    return driver_check(result, "cuMemAlloc");
}

static tenure_status create_managed(const struct backing *backing, struct context *context,
                                    size_t bytes, uintptr_t *address) {
    (void)backing, (void)context;
    CUdeviceptr base = 0;
    CUresult result = slab_call_alloc_managed(&base, bytes);
    *address = base;
    if (result == CUDA_ERROR_NOT_SUPPORTED)
        return fail(TENURE_UNSUPPORTED, "device %d has no managed memory", context->device);
    return driver_check(result, "cuMemAllocManaged");
}

static void destroy_on_device(uintptr_t address, size_t bytes, bool alive) {
    (void)bytes;
    if (alive) {
        nvtx_remove_slab(address);
        slab_call_free(address);
    }
}

static tenure_status allocate_pinned(size_t bytes, unsigned flags, uintptr_t *address) {
    void *base = NULL;
    tenure_status status = host_check_available(bytes, NO_SWAP);
    if (status)
        return status;
    CUresult result =
        cuda.host_alloc(&base, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | flags);
    *address = (uintptr_t)base;
    return result ? host_fail_to_pin(result, "cuMemHostAlloc", bytes) : TENURE_OK;
}

static tenure_status create_write_combined(const struct backing *backing, struct context *context,
                                           size_t bytes, uintptr_t *address) {
    (void)backing, (void)context;
    return allocate_pinned(bytes, CU_MEMHOSTALLOC_WRITECOMBINED, address);
}

static void destroy_write_combined(uintptr_t address, size_t bytes, bool alive) {
    (void)bytes;
    if (alive)
        cuda.host_free((void *)address);
}

/* The context of the lasting slabs. It has no record, so that no work is ever given to it. It is
 * made under the pinned account's growth lock. */
static _Atomic(CUcontext) keeper;

/* Makes it current. */
static CUresult enter_keeper(int device) {
    CUcontext context = load_acquire(&keeper);
    if (context)
        return cuda.context_push(context);
    CUdevice handle;
    CUresult result =
        cuda.context_create ? cuda.device_get(&handle, device) : CUDA_ERROR_NOT_SUPPORTED;
    if (!result && !(result = cuda.context_create(&context, 0, handle)))
        store_release(&keeper, context);
    return result;
}

static tenure_status create_lasting(const struct backing *backing, struct context *context,
                                    size_t bytes, uintptr_t *address) {
    (void)backing;
    CUresult result = enter_keeper(context->device);
    if (result)
        return driver_fail(result, "making a context for pinned memory");
    tenure_status status = allocate_pinned(bytes, 0, address);
    cuda.context_pop(&(CUcontext){NULL});
    return status;
}

static void destroy_lasting(uintptr_t address, size_t bytes, bool alive) {
    (void)bytes, (void)alive;
    if (!driver_is_ready() || cuda.context_push(load_acquire(&keeper)))
        return;
    CUstreamCaptureMode mode = driver_relax();
    cuda.host_free((void *)address);
    driver_unrelax(mode);
    cuda.context_pop(&(CUcontext){NULL});
}

void classic_slabs_init(struct backing *backing, int device, const tenure_device_info *info) {
    static const struct slab_calls calls = {DIES_WITH_CONTEXT, create_classic, destroy_on_device};
    *backing = slabs_of(&calls, info->total_bytes);
    backing->device = device;
    backing->slab_alignment = DRIVERS_ALIGNMENT;
    backing->free_bytes = device_free_bytes;
}

void managed_slabs_init(struct backing *backing, const tenure_device_info *info) {
    static const struct slab_calls calls = {DIES_WITH_CONTEXT, create_managed, destroy_on_device};
    *backing = slabs_of(&calls, info->total_bytes + host_total_bytes(NO_SWAP));
}

static struct backing pinned_slabs_of(const struct slab_calls *calls) {
    struct backing backing = slabs_of(calls, host_total_bytes(NO_SWAP));
    backing.granule = PINNED_GRANULE;
    backing.free_bytes = host_pinnable_bytes;
    return backing;
}

void write_combined_slabs_init(struct backing *backing) {
    static const struct slab_calls calls = {DIES_WITH_CONTEXT, create_write_combined,
                                            destroy_write_combined};
    *backing = pinned_slabs_of(&calls);
}

void allocated_pinned_slabs_init(struct backing *backing) {
    static const struct slab_calls calls = {OUTLIVES_CONTEXT, create_lasting, destroy_lasting};
    *backing = pinned_slabs_of(&calls);
    backing->stays_pinned = true;
}
