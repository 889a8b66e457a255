/* The host and a kernel both free a kernel's block. */
#include "heap/crossing.h"

enum { SLAB_BLOCK = 64 * KIB };

/* A block in a heap that has room for one more of its size, or for none. */
static void *block_in_tight_heap(tenure_heap heap, size_t room) {
    run(new_job(heap, 31 - room, SLAB_BLOCK, SLAB_BLOCK), ALLOCATE);
    return block_from_kernel(heap, SLAB_BLOCK);
}

/* The host has freed the block of a full heap. A kernel does so too, and another wants its room. */
static void check_kernel_is_second(tenure_heap heap, void *block, CUstream stream) {
    struct job again = job_of(heap, &block, 1);
    struct job later = new_job(heap, 1, SLAB_BLOCK, SLAB_BLOCK);
    launch(again, FREE, stream);
    launch(later, ALLOCATE, stream);
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_EQUAL(granted(later), 0);
    check_named(TENURE_ALREADY_FREED, "a kernel", block);
}

static bool is_watched(tenure_heap heap) {
    tnr_u64 segment;
    tnr_u32 watched;
    read_back(&segment, &heap->chart.segments[0], sizeof segment);
    read_back(&watched, &tnr_books_of(segment)->watched, sizeof watched);
    return watched;
}

TEST(kernels_free_after_the_hosts_is_refused_before_any_settling) {
    tenure_heap heap = use_heap(2 * MIB);
    void *block = block_in_tight_heap(heap, 0);
    const CUstream streams[] = {NULL, new_stream(), CU_STREAM_PER_THREAD, NULL};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        CHECK(!is_watched(heap));
        CHECK_OK(tenure_free(block, streams[i]));
        check_kernel_is_second(heap, block, streams[i]);
        CHECK(block_from_kernel(heap, SLAB_BLOCK) == block);
    }
    CHECK_OK(tenure_free(block, NULL));
    CHECK_OK(tenure_heap_clear(0));
    CHECK(!is_watched(heap));
    block = block_in_tight_heap(heap, 0);
    CHECK_OK(tenure_free(block, NULL));
    check_kernel_is_second(heap, block, NULL);
}

TEST(kernel_sees_a_free_on_its_stream_while_an_earlier_free_is_held_up) {
    tenure_heap heap = use_heap(2 * MIB);
    struct job job = new_job(heap, 32, SLAB_BLOCK, SLAB_BLOCK);
    run(job, ALLOCATE);
    struct job again = job_of(heap, &job.blocks[1], 1);
    CUstream held = new_stream();
    CUstream stream = new_stream();
    struct gate gate = gate_close(held, GATE_LONG);
    CHECK_OK(tenure_free(job.blocks[0], held));
    CHECK_OK(tenure_free(job.blocks[1], stream));
    launch(again, FREE, stream);
    CHECK_CUDA(cuda.stream_synchronize(stream));
    check_named(TENURE_ALREADY_FREED, "a kernel", job.blocks[1]);
    CHECK(is_watched(heap));
    CHECK(gate_open(gate));
    CHECK_OK(tenure_synchronize(held));
    CHECK(!is_watched(heap));
}

TEST(kernels_learn_of_a_free_on_the_unknown_stream_unasked) {
    tenure_heap heap = use_heap(2 * MIB);
    void *block = block_in_tight_heap(heap, 0);
    CHECK_OK(tenure_free(block, TENURE_STREAM_UNKNOWN));
    AWAIT(is_watched(heap));
    check_kernel_is_second(heap, block, NULL);
}

TEST(kernels_free_is_refused_while_a_graph_holds_the_hosts) {
    tenure_heap heap = use_heap(2 * MIB);
    void *block = block_in_tight_heap(heap, 0);
    CUstream stream = new_stream();
    begin_capture(stream);
    CHECK_OK(tenure_free(block, stream));
    end_capture(stream);
    CHECK_OK(tenure_synchronize(stream));
    check_kernel_is_second(heap, block, stream);
}

TEST(hosts_free_after_a_kernels_spares_the_next_block) {
    tenure_heap heap = use_heap(2 * MIB);
    void *block = block_in_tight_heap(heap, 1);
    free_in_kernel(heap, block);
    CHECK_OK(tenure_free(block, NULL));
    struct job later = new_job(heap, 2, SLAB_BLOCK, SLAB_BLOCK);
    run(later, ALLOCATE);
    CHECK_EQUAL(granted(later), 1);
    CHECK(later.blocks[0] != block && later.blocks[1] != block);
    check_named(TENURE_ALREADY_FREED, "the host", block);
    CHECK(block_from_kernel(heap, SLAB_BLOCK) == block);
    run(later, VERIFY | FREE);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_EQUAL(kernel_stats().live_blocks, 31);
}

TEST(pending_frees_refuse_no_correct_one_and_queue_no_work_for_each) {
    tenure_heap heap = use_heap(2 * MIB);
    struct job job = new_job(heap, scaled(600, 30000), 1, 48);
    CUstream held = new_stream();
    void *first = block_from_kernel(heap, 16);
    struct gate gate = gate_close(held, GATE_LONG);
    CHECK_OK(tenure_free(first, held));
    for (int round = 0; round < 3; round++) {
        run(job, ALLOCATE);
        uint64_t before = transfers();
        for (unsigned thread = 0; thread < job.count; thread += 2)
            CHECK_OK(tenure_free(job.blocks[thread], NULL));
        CHECK(transfers() - before <= 1);
        run(all_but_every(job, 2), VERIFY | FREE);
        CHECK_OK(tenure_synchronize(NULL));
    }
    gate_open(gate);
    check_heap_is_empty(heap);
}

/* A kernel faults if it reads pinned memory whose context has ended. */
TEST(kernels_need_no_settling_after_a_reset_unless_a_free_was_pending) {
    tenure_heap heap = use_heap(2 * MIB);
    CHECK_OK(tenure_free(block_from_kernel(heap, 64), NULL));
    CHECK_OK(tenure_synchronize(NULL));
    void *blocks[] = {block_from_kernel(heap, 64), block_from_kernel(heap, 64)};
    CHECK_CUDA(cuda.primary_reset(0));
    use_device(0);
    CHECK_OK(tenure_free(blocks[0], NULL));
    free_in_kernel(heap, blocks[1]);
    CHECK(!is_watched(heap));
    check_heap_is_empty(heap);

    void *block = block_in_tight_heap(heap, 0);
    CHECK_OK(tenure_free(block, NULL));
    check_kernel_is_second(heap, block, NULL);
}
