/* What a device can do with another's memory. */
#include "pages.h"

static bool are_peers(void) {
    int possible = 0;
    CHECK_CUDA(cuda.device_can_access_peer(&possible, 1, 0));
    return possible;
}

TEST(pages_without_access_take_only_the_peer_call) {
    require_devices(2);
    CUcontext first = use_device(0);
    CUdeviceptr pages = new_mapping(PAGE), classic;
    fill_now(pages, PAGE, 7);
    CUcontext second = use_device(1);
    CHECK_CUDA(cuda.memory_alloc(&classic, PAGE));
    CHECK_RESULT(cuda.copy_async(classic, pages, PAGE, NULL), CUDA_ERROR_INVALID_VALUE);
    CHECK_RESULT(cuda.copy(pages, classic, PAGE), CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(cuda.copy_peer_async(classic, second, pages, first, PAGE, NULL));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED((void *)classic, PAGE, 7);
}

TEST(only_a_peer_can_be_given_access_and_then_copies_plainly) {
    require_devices(2);
    CUcontext first = use_device(0);
    CUdeviceptr pages = new_mapping(PAGE);
    fill_now(pages, PAGE, 7);
    use_device(1);
    CHECK_EQUAL(allow(pages, PAGE, 1) == CUDA_SUCCESS, are_peers());
    CHECK_RESULT(cuda.context_enable_peer(first, 0),
                 are_peers() ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    if (are_peers())
        CHECK_FILLED((void *)pages, PAGE, 7);
}

TEST(classic_blocks_are_copied_plainly_without_access) {
    require_devices(2);
    CUdeviceptr source, target;
    use_device(0);
    CHECK_CUDA(cuda.memory_alloc(&source, PAGE));
    fill_now(source, PAGE, 7);
    use_device(1);
    CHECK_CUDA(cuda.memory_alloc(&target, PAGE));
    CHECK_CUDA(cuda.copy_async(target, source, PAGE, NULL));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED((void *)target, PAGE, 7);
}
