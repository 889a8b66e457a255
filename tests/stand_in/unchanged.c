#include "stand_in/unchanged.h"

#include <stdlib.h>

void use_card_of(const char *size) {
    CHECK_EQUAL(setenv("TENURE_CPU_MEMORY", size, 1), 0);
    require_cpu_driver();
    use_device(0);
}

void keep_pool(void) {
    cuuint64_t all = UINT64_MAX;
    CHECK_CUDA(cuda.pool_set_attribute(default_pool(), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &all));
}

void enable_peers(CUcontext first, CUcontext second) {
    CHECK_CUDA(cuda.context_set_current(second));
    CHECK_CUDA(cuda.context_enable_peer(first, 0));
    CHECK_CUDA(cuda.context_set_current(first));
    CHECK_CUDA(cuda.context_enable_peer(second, 0));
}

CUstream new_blocking_stream(void) {
    CUstream stream = NULL;
    CHECK_CUDA(cuda.stream_create(&stream, CU_STREAM_DEFAULT));
    return stream;
}

CUdeviceptr new_plain(size_t bytes) {
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, bytes));
    return block;
}

CUdeviceptr new_ordered(size_t bytes, CUstream stream) {
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.alloc_async(&block, bytes, stream));
    return block;
}

void *new_pinned(size_t bytes, unsigned flags) {
    void *block = NULL;
    CHECK_CUDA(cuda.host_alloc(&block, bytes, flags));
    return block;
}

CUdeviceptr new_managed(size_t bytes) {
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.managed_alloc(&block, bytes, CU_MEM_ATTACH_GLOBAL));
    return block;
}

CUmemAllocationProp page_on(int device) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
}

CUmemGenericAllocationHandle new_page(size_t bytes) {
    CUmemGenericAllocationHandle page = 0;
    CUmemAllocationProp properties = page_on(0);
    CHECK_CUDA(cuda.page_create(&page, bytes, &properties, 0));
    return page;
}

CUmemoryPool default_pool(void) {
    CUmemoryPool pool = NULL;
    CHECK_CUDA(cuda.device_default_pool(&pool, 0));
    return pool;
}

CUmemoryPool new_pool(void) {
    CUmemoryPool pool = NULL;
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
    CHECK_CUDA(cuda.pool_create(&pool, &properties));
    return pool;
}

CUmemoryPool new_pool_with_idle(size_t bytes) {
    CUmemoryPool pool = new_pool();
    CUdeviceptr block;
    CHECK_CUDA(cuda.pool_set_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                       &(cuuint64_t){UINT64_MAX}));
    CHECK_CUDA(cuda.pool_alloc_async(&block, bytes, pool, NULL));
    CHECK_CUDA(cuda.free_async(block, NULL));
    CHECK_CUDA(cuda.context_synchronize());
    return pool;
}

uint64_t pool_count(CUmemoryPool pool, CUmemPool_attribute attribute) {
    cuuint64_t count = 0;
    CHECK_CUDA(cuda.pool_attribute(pool, attribute, &count));
    return count;
}

size_t free_bytes_now(void) {
    size_t free_bytes = 0, total_bytes = 0;
    CHECK_CUDA(cuda.memory_info(&free_bytes, &total_bytes));
    return free_bytes;
}

uint64_t live_bytes_of(const char *library) {
    tenure_stats stats = {.size = sizeof stats};
    CHECK_OK(tenure_get_named_stats(library, TENURE_DEVICE, TENURE_ALL_DEVICES, &stats));
    return stats.live_bytes;
}

bool is_served(CUdeviceptr address) {
    tenure_address_info info = info_of((void *)address);
    return info.state == TENURE_ADDRESS_LIVE && !info.adopted;
}

size_t share_kept(void) {
    size_t total_bytes = 0;
    CHECK_CUDA(cuda.device_total_memory(&total_bytes, 0));
    return total_bytes / 64;
}

size_t free_on_card(void) {
    size_t free_bytes = 0, total = 0;
    CHECK_CUDA(
        ((PFN_cuMemGetInfo_v3020)find_behind_stand_in("cuMemGetInfo_v2"))(&free_bytes, &total));
    return free_bytes;
}

void *filled(void *block, size_t bytes, uint8_t value) {
    fill(block, bytes, value, NULL);
    return block;
}

CUmemGenericAllocationHandle take_as_neighbour(size_t bytes) {
    CUmemGenericAllocationHandle page = 0;
    CUmemAllocationProp properties = page_on(0);
    PFN_cuMemCreate_v10020 create = find_behind_stand_in("cuMemCreate");
    CHECK_CUDA(create(&page, bytes, &properties, 0));
    return page;
}

void give_back_as_neighbour(CUmemGenericAllocationHandle page) {
    CHECK_CUDA(((PFN_cuMemRelease_v10020)find_behind_stand_in("cuMemRelease"))(page));
}
