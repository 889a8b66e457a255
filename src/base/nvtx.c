#include "base/nvtx.h"

#if __has_include(<nvtx3/nvToolsExtMem.h>)

#include "base/lock.h"
#include "base/map.h"

#include <nvtx3/nvToolsExtMem.h>

#define HEADING(type) .extCompatID = NVTX_EXT_COMPATID_MEM, .structSize = sizeof(type)

const bool nvtx_is_built_in = true;

static _Thread_local unsigned open_ranges;

STATIC_LOCK(slabs_lock, LOCK_NVTX)
static struct map slabs; /* the tool's handle for each */

static nvtxDomainHandle_t domain(void) {
    static _Atomic(nvtxDomainHandle_t) ours;
    static _Atomic bool created;
    if (!load_acquire(&created)) {
        store_relaxed(&ours, nvtxDomainCreateA("Tenure"));
        store_release(&created, true);
    }
    return load_relaxed(&ours);
}

/* NVTX's first call loads the tool, and makes other threads' calls wait for that. One of those
 * could be in a constructor, which the loader waits for. So they leave their ranges out meanwhile.
 */
static bool is_started(void) {
    static _Atomic bool begun, started;
    if (!load_acquire(&started) && !atomic_exchange(&begun, true)) {
        domain();
        store_release(&started, true);
    }
    return load_acquire(&started);
}

void nvtx_begin(const char *name) {
    if (!is_started())
        return;
    open_ranges++;
    nvtxDomainHandle_t ours = domain();
    nvtxDomainRangePushEx(ours, &(nvtxEventAttributes_t){.version = NVTX_VERSION,
                                                         .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                                         .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                                         .message.ascii = name});
}

void nvtx_end(void) {
    if (!open_ranges)
        return;
    open_ranges--;
    nvtxDomainRangePop(domain());
}

void nvtx_add_slab(uintptr_t slab, size_t bytes) {
    nvtxMemVirtualRangeDesc_t range = {bytes, (void *)slab};
    nvtxMemHeapHandle_t handle = nvtxMemHeapRegister(
        domain(), &(nvtxMemHeapDesc_t){
                      HEADING(nvtxMemHeapDesc_t), .usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                      .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS, .typeSpecificDescSize = sizeof range,
                      .typeSpecificDesc = &range});
    lock_acquire(&slabs_lock);
    uint64_t *entry = map_add(&slabs, slab);
    if (entry)
        *entry = (uintptr_t)handle;
    lock_release(&slabs_lock);
}

static nvtxMemHeapHandle_t handle_of(uintptr_t slab, bool forget) {
    lock_acquire(&slabs_lock);
    const uint64_t *entry = map_find(&slabs, slab);
    nvtxMemHeapHandle_t handle = entry ? (nvtxMemHeapHandle_t)(uintptr_t)*entry : NULL;
    if (entry && forget)
        map_remove(&slabs, slab);
    lock_release(&slabs_lock);
    return handle;
}

void nvtx_remove_slab(uintptr_t slab) {
    nvtxMemHeapHandle_t handle = handle_of(slab, true);
    if (handle)
        nvtxMemHeapUnregister(domain(), handle);
}

void nvtx_add_block(uintptr_t slab, uintptr_t block, size_t bytes) {
    nvtxMemVirtualRangeDesc_t range = {bytes, (void *)block};
    nvtxMemRegionsRegister(
        domain(), &(nvtxMemRegionsRegisterBatch_t){HEADING(nvtxMemRegionsRegisterBatch_t),
                                                   .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                                   .heap = handle_of(slab, false), .regionCount = 1,
                                                   .regionDescElementSize = sizeof range,
                                                   .regionDescElements = &range});
}

void nvtx_remove_block(uintptr_t block) {
    nvtxMemRegionRef_t region = {.pointer = (void *)block};
    nvtxMemRegionsUnregister(
        domain(), &(nvtxMemRegionsUnregisterBatch_t){HEADING(nvtxMemRegionsUnregisterBatch_t),
                                                     .refType = NVTX_MEM_REGION_REF_TYPE_POINTER,
                                                     .refCount = 1, .refElementSize = sizeof region,
                                                     .refElements = &region});
}

#else

const bool nvtx_is_built_in = false;

void nvtx_begin(const char *name) {
    (void)name;
}

void nvtx_end(void) {}

void nvtx_add_slab(uintptr_t slab, size_t bytes) {
    (void)slab, (void)bytes;
}

void nvtx_remove_slab(uintptr_t slab) {
    (void)slab;
}

void nvtx_add_block(uintptr_t slab, uintptr_t block, size_t bytes) {
    (void)slab, (void)block, (void)bytes;
}

void nvtx_remove_block(uintptr_t block) {
    (void)block;
}

#endif
