/* Whose name a block is counted under. */
#include "stand_in/unchanged.h"

typedef void any_function(void);
typedef int library_call(any_function *const *chain, uintptr_t first, uintptr_t second,
                         uintptr_t third);
library_call through_cublas, through_cudart, through_cufft;

/* The second library may be NULL. */
static CUdeviceptr allocate(library_call *library, library_call *next, bool ordered, size_t bytes) {
    CUdeviceptr block = 0;
    any_function *const chain[] = {(any_function *)next, ordered
                                                             ? (any_function *)cuda.alloc_async
                                                             : (any_function *)cuda.memory_alloc};
    CHECK_CUDA(library(chain, (uintptr_t)&block, bytes, 0));
    return block;
}

TEST(block_belongs_to_the_library_that_asked) {
    use_device(0);
    new_plain(1000);
    allocate(through_cublas, NULL, false, 2000);
    allocate(through_cublas, NULL, true, 300);
    CHECK_EQUAL(live_bytes_of("program"), 1000);
    CHECK_EQUAL(live_bytes_of("cuBLAS"), 2300);
    CHECK_EQUAL(live_bytes_of("cuFFT"), 0);
}

TEST(shared_runtime_allocates_for_its_caller) {
    use_device(0);
    for (int round = 1; round <= 3; round++) {
        allocate(through_cudart, NULL, false, 1000);
        allocate(through_cufft, through_cudart, false, 2000);
        allocate(through_cublas, through_cudart, false, 4000);
        allocate(through_cudart, NULL, true, 10);
        allocate(through_cufft, through_cudart, true, 20);
        CHECK_EQUAL(live_bytes_of("program"), 1010 * round);
        CHECK_EQUAL(live_bytes_of("cuFFT"), 2020 * round);
        CHECK_EQUAL(live_bytes_of("cuBLAS"), 4000 * round);
    }
}

TEST(shortage_names_the_libraries) {
    use_small_pool();
    allocate(through_cublas, NULL, false, POOL / 2);
    void *block;
    CHECK_REFUSED(tenure_alloc(&block, POOL, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY,
                  "(cuBLAS 4.0 MiB)");
}
