/* Mapped device memory: address reservations, pages, and the mappings between them.
 *
 * None of this belongs to a context or waits for work. */
#include "device.h"
#include "handles.h"
#include "host.h"
#include "peers.h"
#include "region.h"

#include <sys/mman.h>

enum { MAX_PAGES = 1 << 18, PLACEHOLDER = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

struct page {
    struct handle handle;
    struct extent extent;
    CUmemAllocationHandleType handle_types;
    bool rdma_capable;
    bool on_host;
    bool unbacked; /* the device had no room for it, which WSL2 says only when it is opened */
    size_t mappings;
    size_t references; /* of the handle: one from its making, and one for each retain */
};

static struct handles pages = {.item_bytes = sizeof(struct page), .capacity = MAX_PAGES};

static CUresult check_location(CUmemLocation location) {
    if (location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(location.id));
    return settings()->mapped_pages ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

static bool is_on_host(const CUmemAllocationProp *properties) {
    return properties->location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
}

static CUresult check_properties(const CUmemAllocationProp *properties) {
    if (!properties || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED)
        return CUDA_ERROR_INVALID_VALUE;
    if (properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (properties->allocFlags.gpuDirectRDMACapable && !settings()->rdma)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!is_on_host(properties))
        return check_location(properties->location);
    return settings()->host_pages && !properties->location.id &&
                   !properties->allocFlags.gpuDirectRDMACapable
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_VALUE;
}

static bool is_whole_pages(size_t bytes) {
    return bytes > 0 && bytes % PAGE_BYTES == 0;
}

CUresult cu_page_granularity(size_t *bytes, const CUmemAllocationProp *properties,
                             CUmemAllocationGranularity_flags option) {
    ADMIT(page_granularity);
    if (!bytes || (unsigned)option > CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(check_properties(properties));
    *bytes = PAGE_BYTES;
    return CUDA_SUCCESS;
}

CUresult cu_address_reserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
                            unsigned long long flags) {
    ENTER(address_reserve);
    if (!settings()->mapped_pages)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!address || !is_whole_pages(bytes) || (alignment & (alignment - 1)) || hint % PAGE_BYTES ||
        flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (alignment < PAGE_BYTES)
        alignment = PAGE_BYTES;
    if (bytes > SIZE_MAX - alignment)
        return CUDA_ERROR_OUT_OF_MEMORY;
    char *padded = host_range_reserve(bytes + alignment);
    if (!padded)
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t lead = -(uintptr_t)padded & (alignment - 1);
    if (lead > 0)
        munmap(padded, lead);
    munmap(padded + lead + bytes, alignment - lead);
    region_add(&reservations,
               &(struct region){.start = padded + lead, .bytes = bytes, .kind = REGION_RESERVED});
    *address = (uintptr_t)(padded + lead);
    return CUDA_SUCCESS;
}

CUresult cu_address_free(CUdeviceptr address, size_t bytes) {
    ENTER(address_free);
    char *start = to_host(address);
    struct region *range = region_find(&reservations, start, 1);
    if (!range || range->start != start || range->bytes != bytes ||
        region_find(&buffers, start, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    region_remove(&reservations, range);
    munmap(start, bytes);
    return CUDA_SUCCESS;
}

static CUresult add_page(CUmemGenericAllocationHandle *handle, struct page made) {
    struct page *page = handle_open(&pages);
    if (!page) {
        store_give_back(&made.extent);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    page->extent = made.extent;
    page->handle_types = made.handle_types;
    page->rdma_capable = made.rdma_capable;
    page->on_host = made.on_host;
    page->unbacked = made.unbacked;
    page->references = 1;
    *handle = (uintptr_t)page;
    return CUDA_SUCCESS;
}

CUresult cu_page_create(CUmemGenericAllocationHandle *handle, size_t bytes,
                        const CUmemAllocationProp *properties, unsigned long long flags) {
    ENTER(page_create);
    if (!handle || !is_whole_pages(bytes) || flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(check_properties(properties));
    struct page page = {.handle_types = properties->requestedHandleTypes,
                        .rdma_capable = properties->allocFlags.gpuDirectRDMACapable,
                        .on_host = is_on_host(properties)};
    CUresult result =
        store_take(&page.extent, properties->location.id, bytes, page.on_host ? 0 : bytes);
    page.unbacked = result && settings()->wsl;
    TRY(page.unbacked ? store_take(&page.extent, properties->location.id, bytes, 0) : result);
    return add_page(handle, page);
}

static CUresult find_page(struct page **page, CUmemGenericAllocationHandle handle) {
    *page = handle_find(&pages, to_host(handle));
    if (!*page || (*page)->references == 0)
        return violation(CUDA_ERROR_INVALID_VALUE, "the page was released or never existed");
    return CUDA_SUCCESS;
}

static void destroy_if_unused(struct page *page) {
    if (page->references > 0 || page->mappings > 0)
        return;
    store_give_back(&page->extent);
    handle_close(&pages, page);
}

CUresult cu_page_retain(CUmemGenericAllocationHandle *handle, void *address) {
    ENTER(page_retain);
    const struct region *region = region_find(&buffers, address, 1);
    if (!handle || !region || region->kind != REGION_MAPPED)
        return CUDA_ERROR_INVALID_VALUE;
    region->page->references++;
    *handle = (uintptr_t)region->page;
    return CUDA_SUCCESS;
}

CUresult cu_page_release(CUmemGenericAllocationHandle handle) {
    ENTER(page_release);
    struct page *page;
    TRY(find_page(&page, handle));
    page->references--;
    destroy_if_unused(page);
    return CUDA_SUCCESS;
}

CUresult cu_page_export(void *descriptor, CUmemGenericAllocationHandle handle,
                        CUmemAllocationHandleType type, unsigned long long flags) {
    ENTER(page_export);
    struct page *page;
    TRY(find_page(&page, handle));
    if (!descriptor || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags != 0 ||
        !(page->handle_types & type))
        return CUDA_ERROR_INVALID_VALUE;
    return store_lend(&page->extent, descriptor);
}

CUresult cu_page_import(CUmemGenericAllocationHandle *handle, void *descriptor,
                        CUmemAllocationHandleType type) {
    ENTER(page_import);
    if (!settings()->mapped_pages)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!handle || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_ERROR_INVALID_VALUE;
    struct extent extent;
    TRY(store_borrow(&extent, (int)(intptr_t)descriptor));
    return add_page(handle, (struct page){.extent = extent});
}

CUresult cu_page_map(CUdeviceptr address, size_t bytes, size_t offset,
                     CUmemGenericAllocationHandle handle, unsigned long long flags) {
    ENTER(page_map);
    struct page *page;
    TRY(find_page(&page, handle));
    char *start = to_host(address);
    const struct region *range = region_find(&reservations, start, 1);
    if (flags != 0 || address % PAGE_BYTES || !is_whole_pages(bytes) || !range ||
        bytes > (size_t)(region_end(range) - start) || region_find(&buffers, start, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    if (offset != 0 || bytes != page->extent.bytes)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!store_map(&page->extent, start))
        return CUDA_ERROR_OUT_OF_MEMORY;
    page->mappings++;
    region_add(&buffers, &(struct region){.start = start,
                                          .bytes = bytes,
                                          .kind = REGION_MAPPED,
                                          .device = page->extent.device,
                                          .handle_types = page->handle_types,
                                          .rdma_capable = page->rdma_capable,
                                          .on_host = page->on_host,
                                          .page = page});
    return CUDA_SUCCESS;
}

/* The range must be whole mappings, side by side. */
static CUresult check_mappings(const char *start, size_t bytes) {
    if (bytes == 0)
        return CUDA_ERROR_INVALID_VALUE;
    while (bytes > 0) {
        const struct region *region = region_find(&buffers, start, 1);
        if (!region || region->kind != REGION_MAPPED || region->start != start ||
            region->bytes > bytes)
            return CUDA_ERROR_INVALID_VALUE;
        start += region->bytes;
        bytes -= region->bytes;
    }
    return CUDA_SUCCESS;
}

CUresult cu_page_unmap(CUdeviceptr address, size_t bytes) {
    ENTER(page_unmap);
    char *start = to_host(address);
    TRY(check_mappings(start, bytes));
    for (struct region *region; (region = region_find(&buffers, start, bytes));) {
        struct page *page = region->page;
        region_remove(&buffers, region);
        page->mappings--;
        destroy_if_unused(page);
    }
    void *hole = mmap(start, bytes, PROT_NONE, PLACEHOLDER | MAP_FIXED, -1, 0);
    return hole == MAP_FAILED ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

static CUresult admit(const struct page *page, const CUmemAccessDesc *access, size_t count) {
    if (page->on_host)
        return CUDA_SUCCESS;
    if (page->rdma_capable && settings()->wsl)
        return CUDA_ERROR_UNKNOWN;
    return page->unbacked ? CUDA_ERROR_NOT_READY
                          : peers_connect_all(page->extent.device, access, count);
}

CUresult cu_page_set_access(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access,
                            size_t count) {
    ENTER(page_set_access);
    char *start = to_host(address);
    if (!access || count == 0)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < count; i++)
        TRY(check_location(access[i].location));
    TRY(check_mappings(start, bytes));
    for (const char *next = start; next < start + bytes;) {
        const struct region *region = region_find(&buffers, next, 1);
        TRY(admit(region->page, access, count));
        next = region_end(region);
    }
    /* Work checks each device's rights itself, so the host's protection only ever opens. */
    if (mprotect(start, bytes, PROT_READ | PROT_WRITE) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (char *next = start; next < start + bytes;) {
        struct region *region = region_find(&buffers, next, 1);
        for (size_t i = 0; i < count; i++)
            device_grant(&region->readers, &region->writers, &access[i]);
        next = region_end(region);
    }
    return CUDA_SUCCESS;
}
