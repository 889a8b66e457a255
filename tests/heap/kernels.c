/* The heap as kernels see it. The cases named crowd_* also run with lanes that keep in step. */
#include "heap/launch.h"

#include <pthread.h>

TEST(every_size_has_the_smallest_class_that_fits) {
    for (tnr_u32 bytes = 1; bytes <= TNR_SLAB_BYTES; bytes++) {
        tnr_u32 kind = tnr_kind_for(bytes);
        CHECK(kind >= 1 && kind < TNR_CLASSES);
        CHECK(tnr_slot_bytes(kind) >= bytes && tnr_slot_bytes(kind) % TNR_GRAIN == 0);
        CHECK(kind == 1 || tnr_slot_bytes(kind - 1) < bytes);
        CHECK(bytes < 128 || bytes > 4 * KIB || tnr_slot_bytes(kind) <= bytes + bytes / 8);
    }
    CHECK_EQUAL(tnr_kind_for(TNR_SLAB_BYTES + 1), TNR_HEAD);
}

TEST(crowd_gets_disjoint_blocks_that_either_side_frees) {
    tenure_heap heap = use_heap(scaled(4 * MIB, GIB));
    struct job job = new_job(heap, scaled(2000, 1 << 20), 1, 1024);
    run(job, ALLOCATE);
    CHECK_EQUAL(granted(job), job.count);
    check_disjoint(job);
    CHECK_EQUAL(kernel_stats().live_blocks, job.count);

    for (unsigned thread = 0; thread < job.count; thread += job.count / 20)
        check_on_host(job, thread);
    for (unsigned thread = 0; thread < job.count; thread += 3)
        CHECK_OK(tenure_free(job.blocks[thread], NULL));
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_EQUAL(kernel_stats().live_blocks, granted(all_but_every(job, 3)));
    run(all_but_every(job, 3), VERIFY | FREE);
    CHECK_EQUAL(heap_info_of(0).failed_allocations, 0);
    check_heap_is_empty(heap);
}

TEST(crowd_too_large_gets_null_until_the_heap_grows) {
    tenure_heap heap = use_heap(2 * MIB);
    struct job first = new_job(heap, scaled(1500, 1 << 20), scaled(2048, 16), scaled(2560, 1024));
    run(first, ALLOCATE);
    CHECK(granted(first) > 0 && granted(first) < first.count);
    CHECK_EQUAL(heap_info_of(0).failed_allocations, first.count - granted(first));

    tenure_heap same;
    CHECK_OK(tenure_heap_resize(&same, 0, scaled(8 * MIB, GIB)));
    CHECK(same == heap);
    struct job second = new_job(heap, first.count, first.least_bytes, first.most_bytes);
    run(second, ALLOCATE);
    CHECK_EQUAL(granted(second), second.count);
    run(first, VERIFY | FREE);
    run(second, VERIFY | FREE);
    check_heap_is_empty(heap);
}

/* The same memory serves each size in turn, so it also changes class. */
TEST(crowd_can_have_every_last_slot) {
    size_t capacity = scaled(2 * MIB, 256 * MIB);
    tenure_heap heap = use_heap(capacity);
    const size_t sizes[] = {scaled(1024, 256), 3072, 21760, 64 * KIB, 256 * KIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t fit = sizes[i] > 64 * KIB ? capacity / sizes[i]
                                         : capacity / (64 * KIB) * (64 * KIB / sizes[i]);
        /* Runs that compete for the last room can leave gaps that are too short. */
        struct job job = new_job(heap, fit + (sizes[i] > 64 * KIB ? 0 : 5), sizes[i], sizes[i]);
        run(job, ALLOCATE);
        CHECK_EQUAL(granted(job), fit);
        check_disjoint(job);
        run(job, VERIFY | FREE);
    }
    CHECK_EQUAL(heap_info_of(0).failed_allocations, 5 * (COUNT_OF(sizes) - 1));
    check_heap_is_empty(heap);
}

TEST(crowd_reuses_the_slots_between_scattered_survivors) {
    size_t capacity = scaled(2 * MIB, 256 * MIB);
    size_t bytes = scaled(2048, 256);
    tenure_heap heap = use_heap(capacity);
    struct job old = new_job(heap, capacity / bytes, bytes, bytes);
    run(old, ALLOCATE);
    run(all_but_every(old, 7), FREE);

    struct job young = new_job(heap, granted(all_but_every(old, 7)), bytes, bytes);
    run(young, ALLOCATE);
    CHECK_EQUAL(granted(young), young.count);
    run(every(old, 7), VERIFY | FREE);
    run(young, VERIFY | FREE);
    check_heap_is_empty(heap);
}

TEST(survivors_slabs_fill_up_before_empty_ones) {
    tenure_heap heap = use_heap(4 * MIB);
    struct job old = new_job(heap, 2 * MIB / 1024, 1024, 1024);
    run(old, ALLOCATE);
    run(all_but_every(old, 4), FREE);
    struct job young = new_job(heap, old.count / 2, 1024, 1024);
    run(young, ALLOCATE);

    struct job slabs = new_job(heap, 32, 64 * KIB, 64 * KIB);
    run(slabs, ALLOCATE);
    CHECK(granted(slabs) >= 24);
}

/* A heap this size gives large slots several cursors. The lanes need several slabs at once. */
TEST(crowd_is_counted_to_the_byte) {
    tenure_heap heap = use_heap(128 * MIB);
    struct job jobs[] = {new_job(heap, 500, 1, 4 * KIB), new_job(heap, 500, 17 * KIB, 21 * KIB),
                         new_job(heap, 50, 30 * KIB, 200 * KIB)};
    size_t bytes = 0;
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        run(jobs[i], ALLOCATE);
        CHECK_EQUAL(granted(jobs[i]), jobs[i].count);
        check_disjoint(jobs[i]);
        for (unsigned thread = 0; thread < jobs[i].count; thread++) {
            size_t asked = bytes_of(jobs[i], thread);
            size_t slot = tnr_slot_bytes(tnr_kind_for(asked));
            bytes += (asked + slot - 1) / slot * slot;
        }
        CHECK_EQUAL(kernel_stats().live_bytes, bytes);
    }
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        run(jobs[i], VERIFY | FREE);
    check_heap_is_empty(heap);
}

TEST(crowd_churns_through_all_sizes) {
    tenure_heap heap = use_heap(scaled(8 * MIB, 4 * GIB));
    struct job small = new_job(heap, scaled(200, 1 << 20), 1, 4096);
    small.rounds = 8;
    run(small, ALLOCATE | VERIFY | FREE);
    struct job large = new_job(heap, scaled(100, 1 << 11), 1, 200 * KIB);
    large.rounds = 8;
    run(large, ALLOCATE | VERIFY | FREE);
    CHECK_EQUAL(heap_info_of(0).failed_allocations, 0);
    CHECK_EQUAL(kernel_stats().allocations, 8 * (small.count + large.count));
    check_heap_is_empty(heap);
}

/* Threads fight over a few slots, and over two slabs that keep changing their kind. */
TEST(churn_in_a_nearly_full_heap_damages_nothing) {
    tenure_heap heap = use_heap(2 * MIB);
    struct job ballast = new_job(heap, 28, 64 * KIB, 64 * KIB);
    run(ballast, ALLOCATE);
    struct job jobs[] = {new_job(heap, 4096, 16, 48), new_job(heap, 4096, 20 * KIB, 130 * KIB)};
    CUstream streams[] = {new_stream(), new_stream()};
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        jobs[i].rounds = 8;
        launch(jobs[i], ALLOCATE | VERIFY | FREE, streams[i]);
    }
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    CHECK_EQUAL(*jobs[0].damaged | *jobs[1].damaged, 0);
    CHECK_EQUAL(kernel_stats().allocations + heap_info_of(0).failed_allocations, 28 + 2 * 8 * 4096);
    run(ballast, VERIFY | FREE);
    check_heap_is_empty(heap);
}

TEST(churn_gets_no_null_while_there_is_room_for_every_thread) {
    tenure_heap heap = use_heap(2 * MIB);
    struct job ballast = new_job(heap, 2 * MIB / 512, 512, 512);
    run(ballast, ALLOCATE);
    run(every(ballast, 16), FREE);
    struct job job = new_job(heap, 64, 512, 512);
    job.rounds = 300;
    run(job, ALLOCATE | VERIFY | FREE);
    CHECK_EQUAL(heap_info_of(0).failed_allocations, 0);
    run(all_but_every(ballast, 16), VERIFY | FREE);
    check_heap_is_empty(heap);
}

TEST(mixed_sizes_fill_most_of_the_heap_before_the_first_null) {
    size_t capacity = scaled(32 * MIB, GIB);
    tenure_heap heap = use_heap(capacity);
    struct job job = new_job(heap, capacity / 2056 * 85 / 100, 16, 4096);
    run(job, ALLOCATE);
    CHECK_EQUAL(granted(job), job.count);
    check_disjoint(job);
}

TEST(blocks_can_be_as_large_as_a_segment) {
    tenure_heap heap = use_heap(256 * MIB);
    struct job largest = new_job(heap, 3, 128 * MIB, 128 * MIB);
    run(largest, ALLOCATE);
    CHECK_EQUAL(granted(largest), 2);
    run(largest, VERIFY | FREE);

    struct job too_large = new_job(heap, 2, 128 * MIB + 1, 128 * MIB + 1);
    run(too_large, ALLOCATE);
    struct job nothing = new_job(heap, 2, 0, 0);
    run(nothing, ALLOCATE | FREE);
    CHECK_EQUAL(granted(too_large) + granted(nothing), 0);
    CHECK_EQUAL(heap_info_of(0).failed_allocations, 3);

    struct job mixed = new_job(heap, 16, MIB, 6 * MIB);
    run(mixed, ALLOCATE);
    CHECK_EQUAL(granted(mixed), mixed.count);
    check_disjoint(mixed);
    check_on_host(mixed, 0);
    for (unsigned thread = 0; thread < mixed.count; thread++)
        CHECK_OK(tenure_free(mixed.blocks[thread], NULL));
    CHECK_OK(tenure_synchronize(NULL));
    run(largest, ALLOCATE);
    CHECK_EQUAL(granted(largest), 2);
}

TEST(crowd_that_frees_one_block_frees_it_once) {
    tenure_heap heap = use_heap(2 * MIB);
    struct job made = new_job(heap, 2, 100, 100);
    run(made, ALLOCATE);
    struct job crowd = new_job(heap, 64, 1, 1);
    for (unsigned thread = 0; thread < crowd.count; thread++)
        crowd.blocks[thread] = made.blocks[1];
    run(crowd, FREE);
    CHECK_STATUS(tenure_synchronize(NULL), TENURE_ALREADY_FREED);
    CHECK_CONTAINS(tenure_last_error(), "ignored 63 wrong frees");
    CHECK_EQUAL(kernel_stats().live_blocks, 1);
    run(every(made, 2), VERIFY | FREE);
    check_heap_is_empty(heap);
}

static void *offered_block(CUstream stream) {
    void *block;
    tenure_alloc_options options = {.size = sizeof options, .flags = TENURE_KERNEL_FREE};
    CHECK_OK(tenure_alloc_with(&block, 300, TENURE_DEVICE, stream, &options));
    return block;
}

/* One stream churns throughout. On the other, kernels make blocks for the host to free, and free
 * the host's. The heap is too small for that unless the host's frees come back. */
TEST(two_streams_and_the_host_work_at_once) {
    size_t capacity = scaled(4 * MIB, 512 * MIB);
    tenure_heap heap = use_heap(capacity);
    CUstream churning = new_stream();
    CUstream making = new_stream();
    struct job churn = new_job(heap, scaled(64, 1 << 14), 16, 256);
    churn.rounds = 32;
    struct job made = new_job(heap, capacity / 4 / 2048, 1800, 2304);
    struct job offered = new_job(heap, 100, 1, 1);
    for (int round = 0; round < 12; round++) {
        launch(churn, ALLOCATE | VERIFY | FREE, churning);
        made.seed++;
        launch(made, ALLOCATE, making);
        for (unsigned thread = 0; thread < offered.count; thread++)
            offered.blocks[thread] = offered_block(making);
        launch(offered, FREE, making);
        launch(made, VERIFY, making);
        CHECK_OK(tenure_synchronize(making));
        CHECK_EQUAL(granted(made), made.count);
        launch(churn, ALLOCATE | VERIFY | FREE, churning);
        for (unsigned thread = 0; thread < made.count; thread++)
            CHECK_OK(tenure_free(made.blocks[thread], making));
        CHECK_OK(tenure_synchronize(making));
    }
    CHECK_OK(tenure_synchronize(churning));
    CHECK_EQUAL(*churn.damaged | *made.damaged, 0);
    CHECK_EQUAL(heap_info_of(0).failed_allocations, 0);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).live_blocks, 0);
    check_heap_is_empty(heap);
}

struct resizer {
    atomic_bool done;
    atomic_uint rounds;
};

static void *resize_until_done(void *argument) {
    struct resizer *resizer = argument;
    for (; !resizer->done; resizer->rounds++) {
        CHECK_OK(tenure_heap_resize(NULL, 0, 8 * MIB));
        CHECK_OK(tenure_heap_resize(NULL, 0, 2 * MIB));
        CHECK_OK(tenure_trim());
    }
    return NULL;
}

/* The trim unmaps what the heap gives back, so a kernel that still used it would fault. */
TEST(heap_grows_and_shrinks_under_running_kernels) {
    tenure_heap heap = use_heap(2 * MIB);
    struct job job = new_job(heap, 400, 4 * KIB, 16 * KIB);
    struct resizer resizer = {0};
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, resize_until_done, &resizer), 0);
    for (int round = 0; round < 40 || (resizer.rounds < 4 && round < 400); round++) {
        run(job, ALLOCATE);
        run(job, VERIFY | FREE);
    }
    resizer.done = true;
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
    check_heap_is_empty(heap);
}
