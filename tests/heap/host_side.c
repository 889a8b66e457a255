/* The heap as the host sees it: counts, queries, wrong frees, its size, and the library's promises.
 */
#include "heap/crossing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

TEST(leak_is_counted_exactly_and_can_be_cleared) {
    tenure_heap heap = use_heap(scaled(2 * MIB, 256 * MIB));
    void *ordinary = new_block(1000, TENURE_DEVICE, NULL);
    struct job job = new_job(heap, scaled(1000, 1 << 20), 64, 64);
    for (size_t launches = 1; launches <= 3; launches++) {
        run(job, ALLOCATE);
        CHECK_EQUAL(kernel_stats().live_blocks, launches * job.count);
        CHECK_EQUAL(kernel_stats().live_bytes, launches * job.count * 64);
    }
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).live_bytes, 1000);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).allocations, 1);
    CHECK_EQUAL(stats_of(TENURE_KERNEL, TENURE_ALL_DEVICES).live_blocks, 3 * job.count);
    tenure_stats stats = kernel_stats();
    CHECK_EQUAL(stats.live_bytes + stats.cached_bytes, heap_info_of(0).capacity_bytes);
    CHECK(stats.reserved_bytes > heap_info_of(0).capacity_bytes);

    CHECK_OK(tenure_free(job.blocks[0], NULL));
    CHECK_OK(tenure_heap_clear(0));
    CHECK_EQUAL(kernel_stats().peak_live_bytes, 3 * job.count * 64);
    CHECK_OK(tenure_reset_peaks());
    CHECK_EQUAL(kernel_stats().peak_live_bytes, 0);
    CHECK_EQUAL(info_of(job.blocks[1]).state, TENURE_ADDRESS_IDLE);
    CHECK_EQUAL(info_of(ordinary).state, TENURE_ADDRESS_LIVE);
    check_heap_is_empty(heap);
}

static void leak_and_exit(void *path) {
    CHECK_OK(tenure_set_option("summary_file", path));
    tenure_heap heap = use_heap(2 * MIB);
    run(new_job(heap, 10, 64, 64), ALLOCATE);
    run(new_job(heap, 3, 4 * MIB, 4 * MIB), ALLOCATE);
    CHECK_OK(tenure_synchronize(NULL));
    exit(EXIT_SUCCESS);
}

static void find_driver(void *unused) {
    (void)unused;
    use_heap(0);
}

TEST(exit_summary_lists_the_leak_and_not_the_heaps_memory) {
    if (run_in_child(find_driver, NULL))
        use_heap(0); /* skips or fails, as the child did */
    char path[] = "/tmp/tenure-summary-XXXXXX";
    int descriptor = mkstemp(path);
    CHECK(descriptor >= 0);
    FILE *file = fdopen(descriptor, "r");
    CHECK(file);
    CHECK_EQUAL(run_in_child(leak_and_exit, path), 0);
    char line[1000];
    CHECK(fgets(line, sizeof line, file));
    fclose(file);
    remove(path);
    CHECK_CONTAINS(line, "\"kind\":\"kernel\",\"device\":0,\"live_bytes\":640,\"live_blocks\":10,");
    CHECK_CONTAINS(line, "\"refused_in_kernels\":3,");
    CHECK(!strstr(line, "\"kind\":\"device\""));
}

TEST(query_and_copy_know_a_kernels_block) {
    tenure_heap heap = use_heap(2 * MIB);
    const size_t sizes[][2] = {{100, 112}, {200 * KIB, 256 * KIB}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        char *block = block_from_kernel(heap, sizes[i][0]);
        tenure_address_info info = info_of(block + sizes[i][0] - 1);
        CHECK(info.state == TENURE_ADDRESS_LIVE && info.kind == TENURE_DEVICE && info.device == 0);
        CHECK(info.block == block && info.kernel_made && info.kernel_free);
        CHECK_EQUAL(info.bytes, sizes[i][1]);
        fill(block, info.bytes, 7, NULL);
        CHECK_OK(tenure_synchronize(NULL));
        CHECK_FILLED(block, info.bytes, 7);

        static char copy[257 * KIB];
        CHECK_STATUS(tenure_copy(copy, block, info.bytes + 1, NULL), TENURE_INVALID_ARGUMENT);
        char token[TENURE_TOKEN_BYTES];
        CHECK_STATUS(tenure_export(token, block, 1), TENURE_UNSUPPORTED);
        CHECK_OK(tenure_free(block, NULL));
        CHECK_EQUAL(info_of(block).state, TENURE_ADDRESS_IDLE);
        CHECK_OK(tenure_synchronize(NULL));
        CHECK(tenure_copy(copy, block, 1, NULL) != TENURE_OK);
        CHECK_EQUAL(info_of(block + sizes[i][0] - 1).state, TENURE_ADDRESS_IDLE);
    }
}

TEST(wrong_frees_in_a_kernel_are_named_and_harmless) {
    tenure_heap heap = use_heap(2 * MIB);
    struct job small = new_job(heap, 8, 100, 100);
    struct job large = new_job(heap, 1, 200 * KIB, 200 * KIB);
    run(small, ALLOCATE);
    run(large, ALLOCATE);
    void *freed = block_from_kernel(heap, 100);
    void *freed_by_host = block_from_kernel(heap, 100);
    free_in_kernel(heap, freed);
    CHECK_OK(tenure_free(freed_by_host, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    void *withdrawn = offered_block(100, NULL);
    void *ordinary = new_block(100, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(withdrawn, NULL));
    CHECK_OK(tenure_synchronize(NULL));

    const struct {
        void *address;
        tenure_status status;
    } wrong[] = {{freed, TENURE_ALREADY_FREED},
                 {freed_by_host, TENURE_ALREADY_FREED},
                 {(char *)small.blocks[0] + 16, TENURE_INTERIOR_POINTER},
                 {(char *)large.blocks[0] + 1, TENURE_INTERIOR_POINTER},
                 {(char *)large.blocks[0] + 64 * KIB, TENURE_INTERIOR_POINTER},
                 {ordinary, TENURE_UNKNOWN_POINTER},
                 {withdrawn, TENURE_UNKNOWN_POINTER},
                 {heap, TENURE_UNKNOWN_POINTER},
                 {(void *)8, TENURE_UNKNOWN_POINTER}};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        free_in_kernel(heap, wrong[i].address);
        check_named(wrong[i].status, "a kernel", wrong[i].address);
    }
    CHECK_EQUAL(heap_info_of(0).wrong_frees, COUNT_OF(wrong));
    CHECK_EQUAL(info_of(ordinary).state, TENURE_ADDRESS_LIVE);
    run(small, VERIFY | FREE);
    run(large, VERIFY | FREE);
    check_heap_is_empty(heap);
}

TEST(wrong_frees_on_the_host_are_named_and_harmless) {
    tenure_heap heap = use_heap(2 * MIB);
    char *block = block_from_kernel(heap, 100);
    void *freed_by_kernel = block_from_kernel(heap, 100);
    free_in_kernel(heap, freed_by_kernel);

    CHECK_STATUS(tenure_free(heap, NULL), TENURE_UNKNOWN_POINTER);
    CHECK_STATUS(tenure_free(block - 4 * KIB, NULL), TENURE_UNKNOWN_POINTER);
    CHECK_STATUS(tenure_free(block + 1, NULL), TENURE_INTERIOR_POINTER);
    CHECK_STATUS(tenure_free_exact(block, 1, NULL), TENURE_ALREADY_FREED);
    CHECK_OK(tenure_free(block + 16, NULL));
    check_named(TENURE_INTERIOR_POINTER, "the host", block + 16);
    CHECK_OK(tenure_free(freed_by_kernel, NULL));
    check_named(TENURE_ALREADY_FREED, "the host", freed_by_kernel);
    CHECK_EQUAL(kernel_stats().live_blocks, 1);

    CHECK_OK(tenure_free(block, NULL));
    CHECK_STATUS(tenure_free(block, NULL), TENURE_ALREADY_FREED);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_OK(tenure_free(block, NULL));
    check_named(TENURE_ALREADY_FREED, "the host", block);
    check_heap_is_empty(heap);
}

/* The heap has one free slab, so each block is the last one's memory. */
TEST(hosts_free_is_carried_out_once_however_often_its_slot_is_reused) {
    tenure_heap heap = use_heap(2 * MIB);
    run(new_job(heap, 31, 64 * KIB, 64 * KIB), ALLOCATE);
    void *first = block_from_kernel(heap, 64 * KIB);
    for (int round = 0; round < 5; round++) {
        CHECK_OK(tenure_free(first, NULL));
        CHECK_OK(tenure_synchronize(NULL));
        CHECK(block_from_kernel(heap, round % 2 ? 16 : 64 * KIB) == first);
        CHECK_OK(tenure_synchronize(NULL));
        CHECK(!block_from_kernel(heap, 32));
        CHECK_EQUAL(info_of(first).state, TENURE_ADDRESS_LIVE);
    }
}

TEST(shrinking_gives_back_empty_segments_and_keeps_live_blocks) {
    tenure_heap heap = use_heap(2 * MIB);
    CHECK_OK(tenure_heap_resize(NULL, 0, 6 * MIB));
    struct job survivor = new_job(heap, 1, 3 * MIB, 3 * MIB);
    run(survivor, ALLOCATE);
    CHECK_OK(tenure_heap_resize(NULL, 0, 14 * MIB));
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(heap_info_of(0).capacity_bytes, 14 * MIB);

    CHECK_OK(tenure_heap_resize(NULL, 0, 0));
    CHECK_EQUAL(heap_info_of(0).capacity_bytes, 4 * MIB);
    run(survivor, VERIFY);
    CHECK_OK(tenure_free(survivor.blocks[0], NULL));
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(heap_info_of(0).capacity_bytes, 0);
    CHECK(kernel_stats().reserved_bytes + stats_of(TENURE_DEVICE, 0).reserved_bytes <= 4 * MIB);
    CHECK(!block_from_kernel(heap, 1));

    CHECK_OK(tenure_heap_resize(NULL, 0, 1));
    CHECK_EQUAL(heap_info_of(0).capacity_bytes, 2 * MIB);
    check_heap_is_empty(heap);
}

TEST(heap_counts_toward_the_limit_and_a_failed_growth_changes_nothing) {
    CHECK_OK(tenure_set_option("device_limit", "200MiB"));
    tenure_heap heap = use_heap(4 * MIB);
    uint64_t reserved = kernel_stats().reserved_bytes;
    CHECK_STATUS(tenure_heap_resize(NULL, 0, 260 * MIB), TENURE_OUT_OF_MEMORY);
    CHECK_CONTAINS(tenure_last_error(), "growing the in-kernel heap by 256.0 MiB");
    CHECK_EQUAL(kernel_stats().reserved_bytes, reserved);
    void *block;
    CHECK_STATUS(tenure_alloc(&block, 198 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_CONTAINS(tenure_last_error(), "the in-kernel heap has 4.");
    check_heap_is_empty(heap);
}

TEST(pressure_takes_back_what_kernels_have_freed) {
    CHECK_OK(tenure_set_option("device_limit", "16MiB"));
    tenure_heap heap = use_heap(0);
    free_in_kernel(heap, offered_block(10 * MIB, NULL));
    CHECK(new_block(10 * MIB, TENURE_DEVICE, NULL));
}

TEST(bad_input_is_refused) {
    open_driver();
    tenure_heap heap = (tenure_heap)1;
    CHECK_STATUS(tenure_heap_resize(&heap, -1, MIB), TENURE_NO_DEVICE);
    CHECK(!heap);
    CHECK_STATUS(tenure_heap_resize(&heap, 1000, MIB), TENURE_NO_DEVICE);
    CHECK_STATUS(tenure_heap_resize(&heap, 0, SIZE_MAX), TENURE_OUT_OF_MEMORY);
    CHECK_STATUS(tenure_heap_clear(1000), TENURE_NO_DEVICE);
    CHECK_STATUS(tenure_get_heap_info(0, NULL), TENURE_INVALID_ARGUMENT);
    CHECK_OK(tenure_heap_clear(0));
    CHECK(!heap_info_of(0).heap);
    CHECK_EQUAL(kernel_stats().reserved_bytes, 0);
    CHECK(!primary_is_active(0));

    void *block;
    tenure_alloc_options options = {.size = sizeof options, .flags = TENURE_KERNEL_FREE};
    CHECK_STATUS(tenure_alloc(&block, 1, TENURE_KERNEL, NULL), TENURE_INVALID_ARGUMENT);
    CHECK_STATUS(tenure_alloc_with(&block, 1, TENURE_HOST, NULL, &options),
                 TENURE_INVALID_ARGUMENT);
    options.flags |= TENURE_CLASSIC;
    CHECK_STATUS(tenure_alloc_with(&block, 1, TENURE_DEVICE, NULL, &options),
                 TENURE_INVALID_ARGUMENT);

    CHECK_OK(tenure_set_option("device_backing", "classic"));
    CHECK_STATUS(tenure_heap_resize(&heap, 0, MIB), TENURE_UNSUPPORTED);
    options.flags = TENURE_KERNEL_FREE;
    CHECK_STATUS(tenure_alloc_with(&block, 1, TENURE_DEVICE, NULL, &options), TENURE_UNSUPPORTED);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).live_blocks, 0);
}

TEST(no_call_breaks_a_capture_and_graphs_can_use_the_heap) {
    tenure_heap heap = use_heap(2 * MIB);
    CUstream stream = new_stream();
    CUstream other = new_stream();
    void *block = block_from_kernel(heap, 100);
    struct job job = new_job(heap, 100, 64, 64);

    begin_capture(stream);
    launch(job, ALLOCATE, stream);
    void *offered = offered_block(100, stream);
    CHECK_EQUAL(info_of(block).state, TENURE_ADDRESS_LIVE);
    CHECK_OK(tenure_free(block, stream));
    CHECK_OK(tenure_heap_resize(NULL, 0, 4 * MIB));
    CHECK_STATUS(tenure_heap_resize(NULL, 0, 0), TENURE_CAPTURING);
    CHECK_STATUS(tenure_heap_clear(0), TENURE_CAPTURING);
    CHECK_OK(tenure_synchronize(other));
    CHECK_OK(tenure_trim());
    CUgraphExec graph = end_capture(stream);

    for (int i = 0; i < 2; i++)
        CHECK_CUDA(cuda.graph_launch(graph, stream));
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    CHECK_EQUAL(kernel_stats().live_blocks, 1 + 2 * job.count); /* the graph holds the one */
    CHECK_EQUAL(heap_info_of(0).capacity_bytes, 4 * MIB);
    CHECK_OK(tenure_free(offered, stream));
}

TEST(heap_and_its_blocks_outlive_a_reset) {
    tenure_heap heap = use_heap(2 * MIB);
    void *blocks[] = {block_from_kernel(heap, 64), offered_block(100, NULL),
                      block_from_kernel(heap, 64), block_from_kernel(heap, 64)};
    fill(blocks[0], 64, 9, NULL);
    CHECK_OK(tenure_free(blocks[2], NULL));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_CUDA(cuda.primary_reset(0));
    CHECK_OK(tenure_free(blocks[3], NULL));
    kernel_stats();
    CHECK(!primary_is_active(0));

    CHECK(use_heap(2 * MIB) == heap);
    CHECK(info_of(blocks[0]).block == blocks[0]);
    CHECK_FILLED(blocks[0], 64, 9);
    run(job_of(heap, blocks, 2), FREE);
    check_heap_is_empty(heap);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).live_blocks, 0);
}

TEST(calls_leave_the_context_stack_alone) {
    require_devices(2);
    tenure_heap heap = use_heap(2 * MIB);
    void *block = block_from_kernel(heap, 64);
    CUcontext elsewhere = use_device(1);
    CHECK_EQUAL(info_of(block).device, 0);
    CHECK_OK(tenure_free(block, NULL));
    CHECK_OK(tenure_heap_resize(NULL, 0, 0));
    CHECK_EQUAL(heap_info_of(0).capacity_bytes, 0);
    CHECK(current_context() == elsewhere);

    CHECK_CUDA(cuda.context_set_current(NULL));
    tenure_heap second;
    CHECK_OK(tenure_heap_resize(&second, 1, MIB));
    CHECK_OK(tenure_heap_clear(1));
    CHECK(second != heap && !current_context());
}

static void free_in_child(void *argument) {
    void **blocks = argument;
    CHECK_OK(tenure_free(blocks[0], NULL));
    CHECK_OK(tenure_free(blocks[1], NULL));
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(kernel_stats().live_blocks, 1);
    CHECK_STATUS(tenure_heap_resize(NULL, 0, 0), TENURE_FORKED);
    CHECK_STATUS(tenure_heap_clear(0), TENURE_FORKED);
}

TEST(frees_in_a_forked_child_leave_the_parents_blocks_alone) {
    tenure_heap heap = use_heap(2 * MIB);
    void *blocks[] = {block_from_kernel(heap, 64), offered_block(100, NULL)};
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_OK(tenure_free(block_from_kernel(heap, 64), NULL)); /* so that kernels read the notices */
    CHECK_EQUAL(run_in_child(free_in_child, blocks), 0);
    run(job_of(heap, blocks, 2), FREE);
    check_heap_is_empty(heap);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).live_blocks, 0);
}

TEST(frees_and_counts_work_after_a_kernel_fault) {
    void *block = block_from_kernel(use_heap(2 * MIB), 64);
    void *offered = offered_block(100, NULL);
    CHECK_OK(tenure_synchronize(NULL));
    launch_fault(NULL);
    CHECK_STATUS(tenure_synchronize(NULL), TENURE_DRIVER_ERROR);
    CHECK_OK(tenure_free(block, NULL));
    CHECK_OK(tenure_free(offered, NULL));
    CHECK_EQUAL(kernel_stats().allocations, 1);
    CHECK_STATUS(tenure_heap_clear(0), TENURE_DRIVER_ERROR);
}
