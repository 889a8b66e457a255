/* Device memory through the driver's virtual memory calls. */
#include "backing/backing.h"

/* The driver's time is per page, whatever its size, so pages this large make it negligible. */
#define LARGEST_PAGE (64 * MIB)

static _Atomic uint64_t peers_of[MAX_DEVICES];

uint64_t device_peers(int device) {
    return atomic_load(&peers_of[device]);
}

void device_set_peers(int device, uint64_t peers) {
    atomic_store(&peers_of[device], peers);
}

static tenure_status reserve(const struct backing *backing, size_t bytes, uintptr_t *address) {
    CUdeviceptr base = 0;
    CUresult result = cuda.address_reserve(&base, bytes, backing->granule, 0, 0);
    *address = result ? 0 : base;
    return driver_check(result, "cuMemAddressReserve");
}

static void unreserve(uintptr_t address, size_t bytes) {
    cuda.address_free(address, bytes);
}

static tenure_status alias(uintptr_t address, size_t bytes, uint64_t handle) {
    return driver_check(cuda.page_map(address, bytes, 0, handle, 0), "cuMemMap");
}

static bool unalias(uintptr_t address, size_t bytes) {
    return cuda.page_unmap(address, bytes) == CUDA_SUCCESS;
}

static tenure_status create(const struct backing *backing, uintptr_t address, size_t bytes,
                            uint64_t *handle) {
    CUmemAllocationProp properties = device_page_properties(backing->device);
    if (backing->exportable)
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemGenericAllocationHandle page;
    CUresult result = cuda.page_create(&page, bytes, &properties, 0);
    if (result)
        return driver_fail(result, "cuMemCreate");
    *handle = page;
    tenure_status status = alias(address, bytes, page);
    if (status)
        cuda.page_release(page);
    return status;
}

static tenure_status open_pages(const struct backing *backing, uintptr_t address, size_t bytes) {
    CUmemAccessDesc access[MAX_DEVICES];
    size_t count = 0;
    for (uint64_t rest = device_reach(backing->device); rest; rest &= rest - 1)
        access[count++] = (CUmemAccessDesc){
            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = __builtin_ctzll(rest)},
            .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return driver_check(cuda.page_set_access(address, bytes, access, count), "cuMemSetAccess");
}

static bool destroy(uintptr_t address, size_t bytes, uint64_t handle) {
    if (!unalias(address, bytes))
        return false;
    cuda.page_release(handle);
    return true;
}

tenure_status device_pages_init(struct backing *backing, int device,
                                const tenure_device_info *info) {
    static const struct page_calls calls = {.reserve = reserve,
                                            .unreserve = unreserve,
                                            .create = create,
                                            .open = open_pages,
                                            .destroy = destroy,
                                            .alias = alias,
                                            .unalias = unalias};
    CUdevice handle;
    tenure_status status = device_handle(device, &handle);
    if (status)
        return status;
    int exportable;
    CUresult result = cuda.device_attribute(
        &exportable, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, handle);
    /* A driver that does not know the attribute has no such handles. */
    if (result && result != CUDA_ERROR_INVALID_VALUE && result != CUDA_ERROR_NOT_SUPPORTED)
        return driver_fail(result, "cuDeviceGetAttribute");
    size_t granule = larger(info->page_bytes, SMALLEST_PAGE);
    *backing = (struct backing){.pages = &calls,
                                .device = device,
                                .exportable = !result && exportable,
                                .free_bytes = device_free_bytes,
                                .granule = granule,
                                .largest_page = larger(granule, LARGEST_PAGE),
                                .capacity = info->total_bytes};
    return TENURE_OK;
}

size_t device_free_bytes(struct context *context) {
    size_t free_bytes, total_bytes;
    return context_read_memory(context, &free_bytes, &total_bytes) ? SIZE_MAX : free_bytes;
}
