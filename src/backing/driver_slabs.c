/* Slabs from the driver's own allocators. They belong to one context and die with it. */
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
        if (!(peers >> peer->device & 1))
            continue;
        if (!context_enter(peer, &scope)) {
            /* One without a marker may be long dead, and must not stop all growth. */
            if (load_acquire(&peer->marker) && !context_is_dead(peer))
                return context_fail(peer);
            continue;
        }
        CUresult result = cuda.context_enable_peer(context->handle, 0);
        context_leave(&scope);
        if (result && result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
            return driver_fail(result, "cuCtxEnablePeerAccess");
    }
    return TENURE_OK;
}

static tenure_status create_classic(const struct backing *backing, struct context *context,
                                    size_t bytes, uintptr_t *address) {
    (void)backing;
    tenure_status status = classic_slabs_share(context);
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

static tenure_status create_write_combined(const struct backing *backing, struct context *context,
                                           size_t bytes, uintptr_t *address) {
    (void)backing, (void)context;
    void *base = NULL;
    tenure_status status = host_check_available(bytes, NO_SWAP);
    if (status)
        return status;
    CUresult result = cuda.host_alloc(&base, bytes,
                                      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP |
                                          CU_MEMHOSTALLOC_WRITECOMBINED);
    *address = (uintptr_t)base;
    return result ? host_fail_to_pin(result, "cuMemHostAlloc", bytes) : TENURE_OK;
}

static void destroy_write_combined(uintptr_t address, size_t bytes, bool alive) {
    (void)bytes;
    if (alive)
        cuda.host_free((void *)address);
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

void write_combined_slabs_init(struct backing *backing) {
    static const struct slab_calls calls = {DIES_WITH_CONTEXT, create_write_combined,
                                            destroy_write_combined};
    *backing = slabs_of(&calls, host_total_bytes(NO_SWAP));
    backing->granule = PINNED_GRANULE;
    backing->free_bytes = host_pinnable_bytes;
}
