/* The attributes of an address. */
#include "pool.h"
#include "region.h"

/* Answers for an address that the driver does not know, where a call is not to fail on one. */
static const struct region nowhere = {.kind = REGION_RESERVED, .device = CU_DEVICE_INVALID};

static bool host_can_reach(const struct region *region) {
    return !region_on_device(region) || region->kind == REGION_MANAGED;
}

static unsigned memory_type(const struct region *region) {
    if (region == &nowhere)
        return 0;
    return region_on_device(region) && !region->on_host ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
}

static CUresult describe(void *data, CUpointer_attribute attribute, CUdeviceptr address,
                         const struct region *region) {
    if (!data)
        return CUDA_ERROR_INVALID_VALUE;
    const struct region *range =
        region->kind == REGION_MAPPED ? region_find(&reservations, region->start, 1) : region;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER(data, uintptr_t, (uintptr_t)region->context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER(data, unsigned, memory_type(region));
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER(data, CUdeviceptr,
                      region == &nowhere ? 0 : region_device_address(region, address));
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return ANSWER(data, uintptr_t, host_can_reach(region) ? (uintptr_t)to_host(address) : 0);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return ANSWER(data, unsigned, region->always_synchronous);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return ANSWER(data, unsigned long long, region->id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER(data, unsigned, region->kind == REGION_MANAGED);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER(data, int, region->device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return ANSWER(data, unsigned, region->kind == REGION_CLASSIC);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return ANSWER(data, unsigned,
                      region->kind == REGION_CLASSIC ? settings()->rdma : region->rdma_capable);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER(data, CUdeviceptr, (uintptr_t)range->start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER(data, size_t, range->bytes);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return ANSWER(data, unsigned, region != &nowhere);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return ANSWER(data, unsigned long long,
                      region->pool ? region->pool->handle_types : region->handle_types);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return ANSWER(data, uintptr_t, (uintptr_t)region->pool);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cu_pointer_attribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
    ENTER(pointer_attribute);
    const struct region *region = region_find(&buffers, to_host(address), 1);
    if (!region || (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && !host_can_reach(region)))
        return CUDA_ERROR_INVALID_VALUE;
    return describe(data, attribute, address, region);
}

CUresult cu_pointer_attributes(unsigned count, CUpointer_attribute *attributes, void **data,
                               CUdeviceptr address) {
    ENTER(pointer_attributes);
    if (!attributes || !data)
        return CUDA_ERROR_INVALID_VALUE;
    const struct region *region = region_find(&buffers, to_host(address), 1);
    for (unsigned i = 0; i < count; i++)
        TRY(describe(data[i], attributes[i], address, region ? region : &nowhere));
    return CUDA_SUCCESS;
}

CUresult cu_pointer_set_attribute(const void *value, CUpointer_attribute attribute,
                                  CUdeviceptr address) {
    ENTER(pointer_set_attribute);
    struct region *region = region_find(&buffers, to_host(address), 1);
    if (region && region->kind == REGION_MAPPED)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!value || !region || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return CUDA_ERROR_INVALID_VALUE;
    region->always_synchronous = *(const unsigned *)value != 0;
    return CUDA_SUCCESS;
}
