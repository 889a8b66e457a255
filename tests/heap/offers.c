/* Frees that cross: the host's behind its stream's work, and a kernel's of the host's blocks. */
#include "heap/crossing.h"

static void check_held_by(tenure_heap heap, struct gate gate, CUstream gated) {
    CUstream other = new_stream();
    struct job job = new_job(heap, 1, 2 * MIB, 2 * MIB);
    CHECK_OK(tenure_synchronize(other));
    launch(job, ALLOCATE, other);
    CHECK_OK(tenure_synchronize(other));
    CHECK_EQUAL(granted(job), 0);
    CHECK(gate_open(gate));
    CHECK_OK(tenure_synchronize(gated));
    run(job, ALLOCATE | FREE);
    CHECK_EQUAL(granted(job), 1);
}

TEST(hosts_free_does_not_wait_but_kernels_get_the_block_only_after_its_work) {
    tenure_heap heap = use_heap(2 * MIB);
    CUstream stream = new_stream();
    void *block = block_from_kernel(heap, 2 * MIB);
    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_OK(tenure_free(block, stream));
    check_held_by(heap, gate, stream);

    block = block_from_kernel(heap, 2 * MIB);
    gate = gate_close(stream, GATE_LONG);
    CHECK_OK(tenure_record_use(block, stream));
    CHECK_OK(tenure_free(block, NULL));
    check_held_by(heap, gate, stream);

    CHECK_OK(tenure_free(block_from_kernel(heap, 2 * MIB), TENURE_STREAM_UNKNOWN));
    check_heap_is_empty(heap);
}

TEST(kernel_frees_the_hosts_blocks_with_no_transfer_for_each) {
    tenure_heap heap = use_heap(0);
    struct job job = new_job(heap, scaled(6000, 1 << 18), 1, 1);
    uint64_t before = transfers();
    for (unsigned thread = 0; thread < job.count; thread++)
        job.blocks[thread] = offered_block(thread ? 100 : 5 * MIB, NULL);
    CHECK(transfers() - before < 5);
    CHECK(info_of(job.blocks[1]).kernel_free && !info_of(job.blocks[1]).kernel_made);
    CHECK_EQUAL(stats_of(TENURE_PINNED, 0).live_bytes, 0);

    run(all_but_every(job, 5), FREE);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).live_blocks, granted(every(job, 5)));
    CHECK_EQUAL(info_of(job.blocks[1]).state, TENURE_ADDRESS_IDLE);
    for (unsigned thread = 0; thread < job.count; thread += 5)
        CHECK_OK(tenure_free(job.blocks[thread], NULL));
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).live_bytes, 0);
    CHECK_OK(tenure_check());
}

TEST(kernels_free_never_hits_a_later_block_at_that_address) {
    tenure_heap heap = use_heap(0);
    void *block = offered_block(100, NULL);
    free_in_kernel(heap, block);
    free_in_kernel(heap, block);
    CHECK_STATUS(tenure_free(block, NULL), TENURE_ALREADY_FREED);
    CHECK_CONTAINS(tenure_last_error(), "a kernel has freed it already");
    check_named(TENURE_ALREADY_FREED, "a kernel", block);
    CHECK(offered_block(100, NULL) == block);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_EQUAL(info_of(block).state, TENURE_ADDRESS_LIVE);

    CHECK_OK(tenure_free(block, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    CHECK(new_block(100, TENURE_DEVICE, NULL) == block);
    CHECK(!info_of(block).kernel_free);
    free_in_kernel(heap, block);
    check_named(TENURE_UNKNOWN_POINTER, "a kernel", block);
    CHECK_EQUAL(info_of(block).state, TENURE_ADDRESS_LIVE);
}

/* The host frees a block behind a kernel that frees it too, and allocates again at once. */
static void check_queued_free(uint32_t flags, bool by_owner, tenure_status named) {
    tenure_heap heap = use_heap(0);
    CUstream stream = new_stream();
    CHECK_OK(tenure_free(offered_block(1, stream), stream)); /* the first makes the table */
    tenure_alloc_options options = {.size = sizeof options, .flags = flags};
    CHECK_OK(tenure_owner_create(&options.owner, "step"));
    void *block;
    CHECK_OK(tenure_alloc_with(&block, 1000, TENURE_DEVICE, stream, &options));
    struct job job = job_of(heap, &block, 1);
    struct gate gate = gate_close(stream, GATE_LONG);
    launch(job, FREE, stream);
    CHECK_OK(by_owner ? tenure_owner_release(options.owner, stream) : tenure_free(block, stream));
    void *later = offered_block(1000, stream);
    CHECK(later != block);
    CHECK(gate_open(gate));
    CHECK_STATUS(tenure_synchronize(stream), named);
    CHECK_EQUAL(heap_info_of(0).wrong_frees, named != TENURE_OK);
    CHECK_EQUAL(info_of(later).state, TENURE_ADDRESS_LIVE);
    CHECK_OK(tenure_free(later, stream));
    CHECK_OK(tenure_synchronize(stream));
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).waiting_bytes, 0);
    CHECK_OK(tenure_check());
}

TEST(queued_free_of_a_released_block_is_no_mistake_and_spares_the_next) {
    check_queued_free(TENURE_KERNEL_FREE, true, TENURE_OK);
}

TEST(queued_free_of_a_freed_block_is_named_and_spares_the_next) {
    check_queued_free(TENURE_KERNEL_FREE, false, TENURE_ALREADY_FREED);
}

TEST(queued_free_of_an_ordinary_block_is_named_and_spares_the_next) {
    check_queued_free(0, false, TENURE_UNKNOWN_POINTER);
}

TEST(blocks_that_kernels_may_free_are_waited_for_under_a_limit) {
    CHECK_OK(tenure_set_option("device_limit", "16MiB"));
    use_heap(0);
    CUstream stream = new_stream();
    for (int round = 0; round < 4; round++) {
        void *block = round < 2 ? offered_block(10 * MIB, stream)
                                : new_block(10 * MIB, TENURE_DEVICE, stream);
        if (!round)
            gate_close(stream, GATE_BRIEF);
        CHECK_OK(tenure_free(block, stream));
        CHECK_OK(tenure_check());
    }
    CHECK(offered_block(10 * MIB, stream));
}
