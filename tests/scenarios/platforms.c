/* Pages for RDMA, and the ways in which WSL2 differs. */
#include "host/host.h"

#include <tenure/heap/layout.h>

#include <stdlib.h>

static void start_with(const char *variable, const char *value) {
    setenv(variable, value, 1);
    setenv("TENURE_CPU_MEMORY", "256MiB", 1);
    require_cpu_driver();
    use_device(0);
}

static void check_kernel_writes(void *block, size_t bytes, uint8_t value) {
    fill(block, bytes, value, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_HOLDS(block, bytes, value);
}

static bool new_pages_are_marked(void) {
    void *block = new_block(POOL, TENURE_DEVICE, NULL);
    check_kernel_writes(block, POOL, NEW);
    unsigned marked;
    CHECK_CUDA(cuda.pointer_attribute(&marked, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE,
                                      device_address(block) + POOL - 1));
    return marked;
}

TEST(pages_are_marked_for_rdma_even_after_failures) {
    start_with("TENURE_CPU_RDMA", "1");
    void *block;
    CHECK_CUDA(cpu.fail("cuMemSetAccess", 1, CUDA_ERROR_UNKNOWN, true));
    CHECK_STATUS(tenure_alloc(&block, POOL, TENURE_DEVICE, NULL), TENURE_DRIVER_ERROR);
    CHECK_CUDA(cpu.fail("cuMemCreate", 1, CUDA_ERROR_OUT_OF_MEMORY, false));
    CHECK(new_pages_are_marked());
    CHECK(new_pages_are_marked());
}

TEST(pages_are_not_marked_where_the_device_has_no_rdma) {
    start_with("TENURE_CPU_RDMA", "0");
    CHECK(!new_pages_are_marked());
    CHECK_EQUAL(cpu.calls("cuMemSetAccess"), 1);
}

TEST(mark_is_dropped_if_a_page_cannot_be_made_with_it) {
    start_with("TENURE_CPU_RDMA", "1");
    CHECK_CUDA(cpu.fail("cuMemCreate", 1, CUDA_ERROR_NOT_PERMITTED, false));
    CHECK(!new_pages_are_marked());
}

TEST(mark_is_tried_once_on_wsl) {
    start_with("TENURE_CPU_WSL", "1");
    CHECK(!new_pages_are_marked());
    CHECK(!new_pages_are_marked());
    CHECK_EQUAL(cpu.calls("cuMemSetAccess"), 3);
}

TEST(refused_mapping_is_out_of_memory_on_wsl) {
    start_with("TENURE_CPU_WSL", "1");
    CHECK_OK(tenure_free(new_block(POOL, TENURE_DEVICE, NULL), NULL));
    const char *calls[] = {"cuMemCreate", "cuMemMap", "cuMemSetAccess"};
    void *block;
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        CHECK_CUDA(cpu.fail(calls[i], 1, CUDA_ERROR_NOT_READY, true));
        CHECK_STATUS(tenure_alloc(&block, 2 * POOL, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
        CHECK(cpu.stop_failing() > 0);
    }
    check_all_returned();
}

TEST(full_device_gives_up_idle_memory_on_wsl) {
    start_with("TENURE_CPU_WSL", "1");
    CHECK_OK(tenure_free(new_block_with(POOL, TENURE_DEVICE, TENURE_CLASSIC, NULL), NULL));
    size_t free_bytes, total_bytes;
    CHECK_CUDA(cuda.memory_info(&free_bytes, &total_bytes));
    new_foreign_block(free_bytes);
    check_kernel_writes(new_block(2 * MIB, TENURE_DEVICE, NULL), 2 * MIB, NEW);
}

TEST(kernels_reach_pinned_blocks_on_wsl_also_after_a_reset) {
    start_with("TENURE_CPU_WSL", "1");
    CUcontext context = current_context();
    void *blocks[] = {new_block(MIB, TENURE_PINNED, NULL),
                      new_block_with(MIB, TENURE_PINNED, TENURE_HUGE_PAGES, NULL),
                      new_block_of(new_tenant("library"), MIB, TENURE_PINNED, NULL)};
    CHECK(current_context() == context);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        check_kernel_writes(blocks[i], MIB, OLD);
        reset_device();
        CHECK_HOLDS(blocks[i], MIB, OLD);
        check_uploads(blocks[i], MIB, OLD);
        check_kernel_writes(blocks[i], MIB, NEW);
        CHECK_OK(tenure_free(blocks[i], NULL));
    }
    check_every_kind_returned();
    CHECK_EQUAL(cpu.calls("cuCtxCreate"), 1);
    CHECK_EQUAL(cpu.calls("cuMemFreeHost"), cpu.calls("cuMemHostAlloc"));
}

TEST(staged_copies_cost_no_context_on_wsl) {
    start_with("TENURE_CPU_WSL", "1");
    check_uploads(new_filled_block(32 * MIB, TENURE_HOST, 0, OLD), 32 * MIB, OLD);
    CHECK_EQUAL(cpu.calls("cuCtxCreate"), 0);
}

TEST(kernels_reach_the_heaps_pinned_memory_on_wsl_also_after_a_reset) {
    start_with("TENURE_CPU_WSL", "1");
    tenure_heap heap;
    CHECK_OK(tenure_heap_resize(&heap, 0, MIB));
    CHECK_OK(tenure_free(new_block_with(KIB, TENURE_DEVICE, TENURE_KERNEL_FREE, NULL), NULL));
    CHECK_OK(tenure_synchronize(NULL));
    for (int life = 0; life < 2; life++, reset_device()) {
        check_kernel_writes((void *)heap->chart.tables[0], sizeof(tnr_u64), 0);
        check_kernel_writes((void *)tnr_books_of(heap->chart.segments[0])->notices, sizeof(tnr_u32),
                            0);
    }
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_OK(tenure_check());
}
