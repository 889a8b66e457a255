/* The machines that the CPU driver can be set to resemble. */
#include "pages.h"

#include <stdlib.h>

TEST(ninth_peer_is_refused_by_every_call_and_both_ways) {
    setenv("TENURE_CPU_DEVICES", "10", 1);
    CUcontext ninth = use_device(9);
    CUcontext first = use_device(0);
    CUdeviceptr pages = new_mapping(PAGE);
    for (int peer = 1; peer <= 8; peer++)
        CHECK_CUDA(allow(pages, PAGE, peer));
    CHECK_RESULT(allow(pages, PAGE, 9), CUDA_ERROR_TOO_MANY_PEERS);
    CHECK_RESULT(cuda.context_enable_peer(ninth, 0), CUDA_ERROR_TOO_MANY_PEERS);
    use_device(9);
    CHECK_RESULT(cuda.context_enable_peer(first, 0), CUDA_ERROR_TOO_MANY_PEERS);
    use_device(8);
    CHECK_CUDA(cuda.context_enable_peer(first, 0));
    CHECK_CUDA(cuda.context_enable_peer(ninth, 0));
}

TEST(wsl_gives_registered_memory_another_address_for_kernels) {
    setenv("TENURE_CPU_WSL", "1", 1);
    use_device(0);
    CHECK(!attribute_of_device(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM));
    static char bytes[64];
    CUdeviceptr alias;
    CHECK_CUDA(cuda.host_register(bytes, sizeof bytes, CU_MEMHOSTREGISTER_DEVICEMAP));
    CHECK_CUDA(cuda.host_device_pointer(&alias, bytes, 0));
    fill_now(alias, sizeof bytes, 7);
    CHECK_FILLED(bytes, sizeof bytes, 7);
    fill(bytes, sizeof bytes, 8, NULL);
    CHECK_RESULT(cuda.context_synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(wsl_refuses_pages_only_when_they_are_opened) {
    setenv("TENURE_CPU_WSL", "1", 1);
    setenv("TENURE_CPU_MEMORY", "4MiB", 1);
    use_device(0);
    CHECK(attribute_of_device(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED));
    CUdeviceptr marked = reserve(PAGE), excess = reserve(2 * PAGE);
    CUmemAllocationProp properties = on_first_device;
    properties.allocFlags.gpuDirectRDMACapable = 1;
    CUmemGenericAllocationHandle page;
    CHECK_CUDA(cuda.page_create(&page, PAGE, &properties, 0));
    CHECK_CUDA(cuda.page_map(marked, PAGE, 0, page, 0));
    CHECK_RESULT(allow(marked, PAGE, 0), CUDA_ERROR_UNKNOWN);
    map_new_page(excess, 2 * PAGE);
    CHECK_RESULT(allow(excess, 2 * PAGE, 0), CUDA_ERROR_NOT_READY);
}
