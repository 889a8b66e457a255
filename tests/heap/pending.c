/* The host's frees that are still behind their work when the heap is cleared or trimmed. */
#include "heap/launch.h"

static struct job take_all(tenure_heap heap) {
    struct job job = new_job(heap, 1, 2 * MIB, 2 * MIB);
    run(job, ALLOCATE);
    CHECK_EQUAL(granted(job), 1);
    return job;
}

TEST(trim_waits_for_a_pending_free_and_gives_its_segment_back) {
    struct job job = take_all(use_heap(2 * MIB));
    CHECK_OK(tenure_heap_resize(NULL, 0, 0));
    CUstream stream = new_stream();
    gate_close(stream, GATE_BRIEF);
    fill(job.blocks[0], KIB, NEW, stream);
    CHECK_OK(tenure_free(job.blocks[0], stream));
    CHECK_OK(tenure_trim());
    CHECK_CUDA(cuda.stream_query(stream));
    CHECK_EQUAL(heap_info_of(0).capacity_bytes, 0);
}

TEST(clearing_drops_a_free_that_a_graph_holds_and_spares_the_next_block) {
    tenure_heap heap = use_heap(2 * MIB);
    struct job job = take_all(heap);
    CUstream stream = new_stream();
    begin_capture(stream);
    CHECK_OK(tenure_free(job.blocks[0], stream));
    CUgraphExec graph = end_capture(stream);
    CHECK_OK(tenure_heap_clear(0));

    struct job next = take_all(heap);
    CHECK(next.blocks[0] == job.blocks[0]);
    CHECK_CUDA(cuda.executable_destroy(graph));
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    CHECK_EQUAL(kernel_stats().live_blocks, 1);
    run(next, VERIFY | FREE);
    CHECK_OK(tenure_synchronize(NULL));
    check_heap_is_empty(heap);
}

TEST(trim_does_not_wait_for_a_free_that_a_graph_holds) {
    struct job job = take_all(use_heap(2 * MIB));
    CHECK_OK(tenure_heap_resize(NULL, 0, 0));
    CUstream stream = new_stream();
    begin_capture(stream);
    CHECK_OK(tenure_free(job.blocks[0], stream));
    CHECK_OK(tenure_trim());
    CUgraphExec graph = end_capture(stream);
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(heap_info_of(0).capacity_bytes, 2 * MIB);

    CHECK_CUDA(cuda.executable_destroy(graph));
    AWAIT(tenure_trim() == TENURE_OK && heap_info_of(0).capacity_bytes == 0);
}
