/* Hints about managed memory. Nothing migrates here, so they only check their arguments. */
#include "device.h"
#include "region.h"
#include "stream.h"

static const struct region *find_managed(CUdeviceptr address, size_t bytes) {
    const struct region *region = region_find(&buffers, to_host(address), 1);
    if (!region || region->kind != REGION_MANAGED)
        return NULL;
    return bytes <= (size_t)(region_end(region) - to_host(address)) ? region : NULL;
}

CUresult cu_managed_attach(CUstream stream, CUdeviceptr address, size_t bytes, unsigned flags) {
    ENTER(managed_attach);
    TRY(stream_use(&stream));
    TRY(capture_refuse_on(stream));
    const struct region *block = find_managed(address, bytes);
    if (!block || block->start != to_host(address) || (bytes != 0 && bytes != block->bytes))
        return CUDA_ERROR_INVALID_VALUE;
    bool valid = flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST ||
                 (flags == CU_MEM_ATTACH_SINGLE && stream->kind != QUEUE_LEGACY);
    return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult check_processor(CUmemLocation location) {
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE)
        return device_check(location.id);
    return location.type == CU_MEM_LOCATION_TYPE_HOST ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static bool is_host_node(CUmemLocation location) {
    return location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT ||
           (location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA && location.id >= 0);
}

CUresult cu_managed_advise_v2(CUdeviceptr address, size_t bytes, CUmem_advise advice,
                              CUmemLocation location) {
    ENTER(managed_advise);
    if (bytes == 0 || !find_managed(address, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    switch (advice) {
    case CU_MEM_ADVISE_SET_READ_MOSTLY:
    case CU_MEM_ADVISE_UNSET_READ_MOSTLY:
    case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION:
        return CUDA_SUCCESS;
    case CU_MEM_ADVISE_SET_PREFERRED_LOCATION:
        return is_host_node(location) ? CUDA_SUCCESS : check_processor(location);
    case CU_MEM_ADVISE_SET_ACCESSED_BY:
    case CU_MEM_ADVISE_UNSET_ACCESSED_BY:
        return check_processor(location);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cu_managed_advise(CUdeviceptr address, size_t bytes, CUmem_advise advice,
                           CUdevice device) {
    CUmemLocationType type =
        device == CU_DEVICE_CPU ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE;
    return cu_managed_advise_v2(address, bytes, advice,
                                (CUmemLocation){.type = type, .id = device});
}
