/* What the CPU driver's pools do where cuda.h leaves the choice open, or a full device is needed.
 */
#include "pools.h"

#include <stdlib.h>

static void use_device_of_one_block(void) {
    setenv("TENURE_CPU_MEMORY", "64MiB", 1);
    use_device(0);
}

TEST(empty_block_is_null) {
    use_device(0);
    CUdeviceptr block = 1;
    CHECK_CUDA(cuda.alloc_async(&block, 0, NULL));
    CHECK_EQUAL(block, 0);
    CHECK_CUDA(cuda.free_async(block, NULL));
}

TEST(stream_reuses_its_own_queued_frees) {
    use_device_of_one_block();
    CUstream stream = new_stream();
    struct gate gate = gate_close(stream, GATE_LONG);
    for (int i = 0; i < 10; i++)
        CHECK_CUDA(cuda.free_async(new_ordered_block(BLOCK, stream), stream));
    CHECK_EQUAL(free_bytes(), 0);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_EQUAL(free_bytes(), BLOCK);
}

TEST(full_pool_makes_a_stream_wait_for_a_free_if_it_may) {
    use_device_of_one_block();
    CUmemPool_attribute rule = CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
    CUstream stream = new_stream(), rival = new_stream();
    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_CUDA(cuda.free_async(new_ordered_block(BLOCK, stream), stream));
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.pool_set_attribute(default_pool(), rule, &(int){0}));
    CHECK_RESULT(cuda.alloc_async(&block, BLOCK, rival), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_CUDA(cuda.pool_set_attribute(default_pool(), rule, &(int){1}));
    CHECK_CUDA(cuda.alloc_async(&block, BLOCK, rival));
    CHECK_RESULT(cuda.stream_query(rival), CUDA_ERROR_NOT_READY);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_EQUAL(reserved_bytes(default_pool()), BLOCK);
}

TEST(idle_pool_gives_way_to_another_allocation) {
    use_device_of_one_block();
    keep_everything(default_pool());
    CHECK_CUDA(cuda.free_async(new_ordered_block(BLOCK, NULL), NULL));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_EQUAL(free_bytes(), 0);
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, BLOCK));
    CHECK_EQUAL(reserved_bytes(default_pool()), 0);
}

TEST(destroyed_pool_gives_its_memory_back_with_its_last_block) {
    use_device_of_one_block();
    CUmemoryPool pool = new_pool();
    keep_everything(pool);
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.pool_alloc_async(&block, BLOCK, pool, NULL));
    CHECK_CUDA(cuda.pool_destroy(pool));
    CHECK_EQUAL(free_bytes(), 0);
    CHECK_CUDA(cuda.memory_free(block));
    CHECK_EQUAL(free_bytes(), BLOCK);
}

TEST(classic_block_can_be_freed_in_stream_order_once) {
    use_device_of_one_block();
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, BLOCK));
    struct gate gate = gate_close(NULL, GATE_LONG);
    CHECK_CUDA(cuda.free_async(block, NULL));
    CHECK_RESULT(cuda.free_async(block, NULL), CUDA_ERROR_INVALID_VALUE);
    CHECK_RESULT(cuda.memory_free(block), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQUAL(free_bytes(), 0);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_EQUAL(free_bytes(), BLOCK);
}

TEST(use_behind_a_queued_free_is_a_violation) {
    use_device(0);
    CUdeviceptr block = new_ordered_block(MIB, NULL);
    struct gate gate = gate_close(NULL, GATE_LONG);
    CHECK_CUDA(cuda.free_async(block, NULL));
    fill((void *)block, MIB, 1, NULL);
    CHECK(gate_open(gate));
    CHECK_RESULT(cuda.context_synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    CHECK_EQUAL(cpu.violations(), 1);
    cpu.clear_violations();
}

TEST(peer_access_does_not_reach_a_pool) {
    CUcontext owner = use_device(0);
    CUdeviceptr block = new_ordered_block(MIB, NULL);
    use_device(1);
    CHECK_CUDA(cuda.context_enable_peer(owner, 0));
    fill((void *)block, MIB, 1, NULL);
    CHECK_RESULT(cuda.context_synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(graph_is_charged_at_its_launch_which_may_run_out) {
    use_device_of_one_block();
    CUstream stream = new_stream();
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_CUDA(cuda.free_async(new_ordered_block(BLOCK, stream), stream));
    CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
    CHECK_CUDA(cuda.graph_instantiate(&executable, graph, 0));
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, BLOCK));
    CHECK_RESULT(cuda.graph_launch(executable, stream), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_CUDA(cuda.memory_free(block));
    CHECK_CUDA(cuda.graph_launch(executable, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_CUDA(cuda.executable_destroy(executable));
    CHECK_CUDA(cuda.graph_destroy(graph));
    CHECK_EQUAL(free_bytes(), 0);
    CHECK_CUDA(cuda.graph_memory_trim(0));
    CHECK_EQUAL(free_bytes(), BLOCK);
}
