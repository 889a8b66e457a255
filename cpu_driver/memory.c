/* Memory that belongs to a context: classic, managed and pinned blocks, and registrations. */
#include "capture.h"
#include "context.h"
#include "device.h"
#include "host.h"
#include "ordered.h"
#include "region.h"
#include "work.h"

#include <sys/mman.h>

static CUresult add_on_host(struct region *block) {
    block->start = mmap(NULL, block->bytes, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (block->start == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    region_add_new_memory(block);
    return CUDA_SUCCESS;
}

static CUresult add_block(char **start, size_t bytes, enum region_kind kind, unsigned flags) {
    CUcontext context;
    TRY(context_get(&context));
    TRY(capture_refuse_unsafe());
    if (bytes == 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (bytes > PTRDIFF_MAX)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct region block = {.bytes = bytes,
                           .kind = kind,
                           .device = context->device,
                           .context = context_owner(context),
                           .flags = flags};
    TRY(kind == REGION_CLASSIC ? region_add_on_device(&block, footprint(bytes))
                               : add_on_host(&block));
    *start = block.start;
    return CUDA_SUCCESS;
}

static struct region *find_block(const void *start, enum region_kind kind) {
    struct region *region = region_find(&buffers, start, 1);
    return region && region->start == start && region->kind == kind && !region->freed ? region
                                                                                      : NULL;
}

static CUresult remove_block(const void *start, enum region_kind kind, CUresult if_unknown) {
    TRY(context_refuse_dead());
    TRY(capture_refuse_unsafe());
    struct region *region = find_block(start, kind);
    if (!region)
        return if_unknown;
    uint64_t id = region->id;
    work_wait_for_device(region->device, kind == REGION_REGISTERED);
    region = find_block(start, kind);
    if (!region || region->id != id)
        return violation(if_unknown, "another thread released the memory during the call");
    TRY(region->context->fault);
    region_remove(&buffers, region);
    return CUDA_SUCCESS;
}

CUresult cu_memory_info(size_t *free_bytes, size_t *total_bytes) {
    ENTER(memory_info);
    CUcontext context;
    TRY(context_get(&context));
    store_collect();
    if (free_bytes)
        *free_bytes = device_free_bytes(context->device);
    if (total_bytes)
        *total_bytes = settings()->device_bytes;
    return CUDA_SUCCESS;
}

CUresult cu_memory_alloc(CUdeviceptr *address, size_t bytes) {
    ENTER(memory_alloc);
    if (!address)
        return CUDA_ERROR_INVALID_VALUE;
    char *start;
    TRY(add_block(&start, bytes, REGION_CLASSIC, 0));
    *address = (uintptr_t)start;
    return CUDA_SUCCESS;
}

CUresult cu_pitched_alloc(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                          unsigned element_bytes) {
    ENTER(pitched_alloc);
    if (!address || !pitch || (element_bytes != 4 && element_bytes != 8 && element_bytes != 16))
        return CUDA_ERROR_INVALID_VALUE;
    size_t row = width > PTRDIFF_MAX ? width : round_up(width, TEXTURE_ALIGNMENT);
    size_t bytes;
    if (__builtin_mul_overflow(row, height, &bytes))
        bytes = SIZE_MAX;
    char *start;
    TRY(add_block(&start, bytes, REGION_CLASSIC, 0));
    *address = (uintptr_t)start;
    *pitch = row;
    return CUDA_SUCCESS;
}

CUresult cu_managed_alloc(CUdeviceptr *address, size_t bytes, unsigned flags) {
    ENTER(managed_alloc);
    if (!address || (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST))
        return CUDA_ERROR_INVALID_VALUE;
    char *start;
    TRY(add_block(&start, bytes, REGION_MANAGED, 0));
    *address = (uintptr_t)start;
    return CUDA_SUCCESS;
}

CUresult cu_memory_free(CUdeviceptr address) {
    ENTER(memory_free);
    if (!address)
        return CUDA_SUCCESS;
    char *start = to_host(address);
    if (find_block(start, REGION_POOLED) || find_block(start, REGION_GRAPH)) {
        TRY(context_refuse_dead());
        TRY(capture_refuse_unsafe());
        return ordered_free_now(start);
    }
    return remove_block(start, find_block(start, REGION_MANAGED) ? REGION_MANAGED : REGION_CLASSIC,
                        CUDA_ERROR_INVALID_VALUE);
}

CUresult cu_memory_range(CUdeviceptr *start, size_t *bytes, CUdeviceptr address) {
    ENTER(memory_range);
    CUcontext context;
    TRY(context_get(&context));
    const struct region *region = region_find(&buffers, to_host(address), 1);
    if (!region)
        return CUDA_ERROR_NOT_FOUND;
    if (start)
        *start = (uintptr_t)region->start;
    if (bytes)
        *bytes = region->bytes;
    return CUDA_SUCCESS;
}

static CUresult add_pinned(void **block, size_t bytes, unsigned flags) {
    unsigned known =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    if (!block || (flags & ~known))
        return CUDA_ERROR_INVALID_VALUE;
    char *start = NULL;
    if (bytes > 0)
        TRY(add_block(&start, bytes, REGION_PINNED, flags));
    *block = start;
    return CUDA_SUCCESS;
}

CUresult cu_host_alloc(void **block, size_t bytes, unsigned flags) {
    ENTER(host_alloc);
    return add_pinned(block, bytes, flags);
}

CUresult cu_host_alloc_plain(void **block, size_t bytes) {
    ENTER(host_alloc_plain);
    return add_pinned(block, bytes, 0);
}

CUresult cu_host_free(void *block) {
    ENTER(host_free);
    return block ? remove_block(block, REGION_PINNED, CUDA_ERROR_INVALID_VALUE) : CUDA_SUCCESS;
}

CUresult cu_host_flags(unsigned *flags, void *address) {
    ENTER(host_flags);
    CUcontext context;
    TRY(context_get(&context));
    const struct region *region = region_find(&buffers, address, 1);
    if (!flags || !region || region_on_device(region))
        return CUDA_ERROR_INVALID_VALUE;
    *flags = (region->flags & ~(unsigned)CU_MEMHOSTREGISTER_READ_ONLY) | CU_MEMHOSTALLOC_DEVICEMAP;
    return CUDA_SUCCESS;
}

CUresult cu_host_device_pointer(CUdeviceptr *address, void *host, unsigned flags) {
    ENTER(host_device_pointer);
    CUcontext context;
    TRY(context_get(&context));
    const struct region *region = region_find(&buffers, host, 1);
    if (!address || flags != 0 || !region ||
        (region_on_device(region) && region->kind != REGION_MANAGED))
        return CUDA_ERROR_INVALID_VALUE;
    *address = region_device_address(region, (uintptr_t)host);
    return CUDA_SUCCESS;
}

CUresult cu_host_register(void *start, size_t bytes, unsigned flags) {
    ENTER(host_register);
    CUcontext context;
    TRY(context_get(&context));
    TRY(capture_refuse_unsafe());
    unsigned known =
        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY;
    if (bytes == 0 || (flags & ~known) || region_find(&reservations, start, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    const struct region *other = region_find(&buffers, start, bytes);
    if (other)
        return other->kind == REGION_REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                                                : CUDA_ERROR_INVALID_VALUE;
    TRY(host_range_check_pinning(start, bytes, flags & CU_MEMHOSTREGISTER_READ_ONLY));
    region_add(&buffers, &(struct region){.start = start,
                                          .bytes = bytes,
                                          .kind = REGION_REGISTERED,
                                          .device = context->device,
                                          .context = context_owner(context),
                                          .flags = flags});
    return CUDA_SUCCESS;
}

CUresult cu_host_unregister(void *start) {
    ENTER(host_unregister);
    return remove_block(start, REGION_REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}
