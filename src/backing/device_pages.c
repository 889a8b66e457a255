/* Device memory through the driver's virtual memory calls. */
#include "backing/backing.h"

/* The driver's time is per page, whatever its size, so pages this large make it negligible. */
#define LARGEST_PAGE (64 * MIB)

/* cuda.h has these from 12.8 on. */
enum { DECOMPRESS_ALGORITHM_MASK = 136, USAGE_HW_DECOMPRESS = 2 };

/* Whether a device's pages are marked for RDMA and decompression, as cuMemAlloc's memory is. WSL2
 * offers the first and then refuses to open such pages, so the first growth finds out. It changes
 * under the device's growth lock. */
static enum marking { MARK_ON_TRIAL, MARKED, NO_MARK_ON_TRIAL, UNMARKED } markings[MAX_DEVICES];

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
    return mapping_check(cuda.page_map(address, bytes, 0, handle, 0), "cuMemMap");
}

static bool unalias(uintptr_t address, size_t bytes) {
    return cuda.page_unmap(address, bytes) == CUDA_SUCCESS;
}

static tenure_status create(const struct backing *backing, uintptr_t address, size_t bytes,
                            uint64_t *handle) {
    CUmemAllocationProp properties = device_page_properties(backing->device);
    if (backing->exportable)
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    enum marking marking = markings[backing->device];
    bool marked = marking == MARK_ON_TRIAL || marking == MARKED;
    properties.allocFlags.gpuDirectRDMACapable = backing->rdma_offered && marked;
    if (backing->decompresses && marked)
        properties.allocFlags.usage = USAGE_HW_DECOMPRESS;
    CUmemGenericAllocationHandle page;
    CUresult result = cuda.page_create(&page, bytes, &properties, 0);
    if (result)
        return mapping_check(result, "cuMemCreate");
    *handle = page;
    tenure_status status = alias(address, bytes, page);
    if (status)
        cuda.page_release(page);
    return status;
}

static tenure_status open_pages(const struct backing *backing, uintptr_t address, size_t bytes) {
    return mapping_check(access_grant(backing->device, address, bytes), "cuMemSetAccess");
}

/* The mark is given up only if pages fail with it, and then work without it. */
static bool should_retry(const struct backing *backing, tenure_status status, bool ran_out) {
    enum marking *marking = &markings[backing->device];
    if (*marking == NO_MARK_ON_TRIAL)
        *marking = status ? MARK_ON_TRIAL : UNMARKED;
    else if (*marking == MARK_ON_TRIAL && (backing->rdma_offered || backing->decompresses) &&
             !ran_out)
        *marking = status ? NO_MARK_ON_TRIAL : MARKED;
    return *marking == NO_MARK_ON_TRIAL;
}

static bool destroy(uintptr_t address, size_t bytes, uint64_t handle) {
    if (!unalias(address, bytes))
        return false;
    cuda.page_release(handle);
    return true;
}

/* A full device cannot be asked, and then a refusal is found with its first page. */
tenure_status device_pages_probe(const struct backing *backing) {
    struct backing unmarked = *backing;
    unmarked.rdma_offered = unmarked.decompresses = false;
    size_t bytes = backing->granule;
    uintptr_t address;
    uint64_t handle;
    tenure_status status = reserve(backing, bytes, &address);
    if (!status) {
        bool mapped = !(status = create(&unmarked, address, bytes, &handle));
        if (mapped)
            status = open_pages(backing, address, bytes);
        if (!mapped || destroy(address, bytes, handle))
            unreserve(address, bytes);
    }
    return status == TENURE_OUT_OF_MEMORY ? TENURE_OK : status;
}

/* A driver that does not know the attribute lacks the feature. */
static tenure_status ask_for(CUdevice_attribute feature, CUdevice handle, bool *has) {
    int value;
    CUresult result = cuda.device_attribute(&value, feature, handle);
    *has = !result && value;
    return result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED
               ? TENURE_OK
               : driver_check(result, "cuDeviceGetAttribute");
}

tenure_status device_pages_init(struct backing *backing, int device,
                                const tenure_device_info *info) {
    static const struct page_calls calls = {.reserve = reserve,
                                            .unreserve = unreserve,
                                            .create = create,
                                            .open = open_pages,
                                            .destroy = destroy,
                                            .should_retry = should_retry,
                                            .alias = alias,
                                            .unalias = unalias};
    CUdevice handle;
    tenure_status status = device_handle(device, &handle);
    bool exportable, rdma, decompresses;
    if (status ||
        (status = ask_for(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, handle,
                          &exportable)) ||
        (status =
             ask_for(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, handle, &rdma)) ||
        (status = ask_for((CUdevice_attribute)DECOMPRESS_ALGORITHM_MASK, handle, &decompresses)))
        return status;
    size_t granule = larger(info->page_bytes, SMALLEST_PAGE);
    *backing = (struct backing){.pages = &calls,
                                .device = device,
                                .exportable = exportable,
                                .rdma_offered = rdma,
                                .decompresses = decompresses,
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
