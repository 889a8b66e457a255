/* Blocks that are allocated and freed in a capture, and what they take of the device. */
#include "pools.h"

static CUstream begin(void) {
    CUstream stream = new_stream();
    CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    return stream;
}

static CUgraphExec finish(CUstream stream, unsigned long long flags) {
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
    CHECK_CUDA(cuda.graph_instantiate(&executable, graph, flags));
    CHECK_CUDA(cuda.graph_destroy(graph));
    return executable;
}

static void run(CUgraphExec executable, CUstream stream) {
    CHECK_CUDA(cuda.graph_launch(executable, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
}

static cuuint64_t graph_figure(CUgraphMem_attribute attribute) {
    cuuint64_t value = 0;
    CHECK_CUDA(cuda.graph_memory_attribute(0, attribute, &value));
    return value;
}

TEST(temporary_serves_every_launch_and_belongs_to_no_pool) {
    use_device(0);
    CUdeviceptr result = 0;
    CHECK_CUDA(cuda.memory_alloc(&result, MIB));
    CUstream stream = begin();
    CUdeviceptr block = new_ordered_block(MIB, stream);
    fill((void *)block, MIB, 7, stream);
    CHECK_CUDA(cuda.copy_async(result, block, MIB, stream));
    CHECK_CUDA(cuda.free_async(block, stream));
    CUgraphExec executable = finish(stream, 0);
    for (int i = 0; i < 2; i++) {
        fill_now(result, MIB, 0);
        run(executable, stream);
        CHECK_FILLED((void *)result, MIB, 7);
    }
    CHECK_EQUAL(pool_figure(default_pool(), CU_MEMPOOL_ATTR_USED_MEM_HIGH), 0);
    CHECK(cuda.memory_free(block) != CUDA_SUCCESS);
}

TEST(memory_is_taken_at_the_upload_and_kept_until_a_trim) {
    use_device(0);
    CUstream stream = begin();
    CHECK_CUDA(cuda.free_async(new_ordered_block(BLOCK, stream), stream));
    CUgraphExec executable = finish(stream, 0);
    CHECK_CUDA(cuda.graph_upload(executable, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK(graph_figure(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT) >= BLOCK);
    run(executable, stream);
    CHECK(graph_figure(CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) >= BLOCK);
    CHECK_CUDA(cuda.executable_destroy(executable));
    CHECK_CUDA(cuda.graph_memory_trim(0));
    CHECK_EQUAL(graph_figure(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT), 0);
    CHECK_EQUAL(graph_figure(CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT), 0);

    CHECK(graph_figure(CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH) >= BLOCK);
    CHECK_CUDA(
        cuda.graph_memory_set_attribute(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH, &(cuuint64_t){0}));
    CHECK_EQUAL(graph_figure(CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH), 0);
}

TEST(unfreed_block_must_be_freed_before_the_next_launch) {
    use_device(0);
    CUstream stream = begin();
    CUdeviceptr block = new_ordered_block(MIB, stream);
    fill((void *)block, MIB, 9, stream);
    CUgraphExec executable = finish(stream, 0);
    run(executable, stream);
    CHECK_RESULT(cuda.graph_launch(executable, stream), CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(cuda.free_async(block, stream));
    run(executable, stream);
    CHECK_CUDA(cuda.memory_free(block));
    run(executable, stream);

    CHECK_CUDA(cuda.executable_destroy(executable));
    CHECK_CUDA(cuda.graph_memory_trim(0));
    CHECK_FILLED((void *)block, MIB, 9);
    CHECK_CUDA(cuda.memory_free(block));
}

TEST(launch_can_free_the_blocks_of_the_one_before) {
    use_device(0);
    CUstream stream = begin();
    CUdeviceptr block = new_ordered_block(MIB, stream);
    CUgraphExec executable = finish(stream, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    run(executable, stream);
    run(executable, stream);
    CHECK_CUDA(cuda.memory_free(block));
}

TEST(one_graph_can_free_what_another_allocates) {
    use_device(0);
    CUstream stream = begin();
    CUdeviceptr block = new_ordered_block(MIB, stream);
    CUgraphExec allocating = finish(stream, 0);
    stream = begin();
    CHECK_CUDA(cuda.free_async(block, stream));
    CUgraphExec freeing = finish(stream, 0);
    for (int i = 0; i < 2; i++) {
        run(allocating, stream);
        run(freeing, stream);
    }
}

TEST(capture_frees_only_the_blocks_of_graphs) {
    use_device(0);
    CUdeviceptr pooled = new_ordered_block(MIB, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_RESULT(cuda.free_async(pooled, begin()), CUDA_ERROR_INVALID_VALUE);
}

TEST(capture_frees_a_block_only_once) {
    use_device(0);
    CUstream stream = begin();
    CUdeviceptr block = new_ordered_block(MIB, stream);
    CHECK_CUDA(cuda.free_async(block, stream));
    CHECK_RESULT(cuda.free_async(block, stream), CUDA_ERROR_INVALID_VALUE);
}

TEST(graph_that_allocates_has_one_executable_at_a_time) {
    use_device(0);
    CUstream stream = begin();
    new_ordered_block(MIB, stream);
    CUgraph graph = NULL;
    CUgraphExec first = NULL, second = NULL;
    CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
    CHECK_CUDA(cuda.graph_instantiate(&first, graph, 0));
    CHECK(cuda.graph_instantiate(&second, graph, 0) != CUDA_SUCCESS);
    CHECK_CUDA(cuda.executable_destroy(first));
    CHECK_CUDA(cuda.graph_instantiate(&second, graph, 0));
}
