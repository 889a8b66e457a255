/* A job that is larger than its card or its limit goes on, and its results are the same. */
#include "heap/launch.h"
#include "host/kernel_files.h"
#include "stand_in/spill_limit.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

TEST(without_the_option_it_fails_and_suggests_it) {
    CHECK(!setenv("TENURE_DEVICE_LIMIT", "48MiB", 1));
    use_device(0);
    void *block;
    CHECK_REFUSED(tenure_alloc(&block, 2 * LIMIT, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY,
                  "--spill");
    new_plain(LIMIT);
    CHECK_REFUSED(tenure_alloc(&block, BLOCK, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY,
                  "--spill");
    CHECK_STATUS(tenure_set_option("spill", "on"), TENURE_INVALID_OPTION);
}

TEST(job_that_fits_spills_nothing) {
    spill_beyond_the_limit("random");
    struct sum sums[3];
    new_sums(sums, 3);
    go_round(sums, 3, REREADING, 3);
    check_sums(sums, 3);
    CHECK_EQUAL(counts().peak_spilled_bytes + counts().spill_nanoseconds, 0);
}

TEST(only_the_excess_is_spilled) {
    spill_beyond_the_limit("learn");
    struct sum sums[4];
    new_sums(sums, 4);
    go_round(sums, 4, STREAMING, 3);
    check_sums(sums, 4);
    CHECK_EQUAL(counts().peak_spilled_bytes, BLOCK);
    CHECK(counts().spill_nanoseconds);
}

static uint64_t questions_about_parameters(void) {
    return cpu.calls("cuFuncGetParamInfo") + cpu.calls("cuKernelGetParamInfo");
}

TEST(known_kernel_costs_one_question_a_launch) {
    if (!on_cpu_driver())
        skip("only the CPU driver counts calls");
    spill_beyond_the_limit("learn");
    struct sum sums[4];
    new_sums(sums, 4);
    sum_add(&sums[0], STREAMING, IN_ARGUMENTS, NULL);
    uint64_t before = questions_about_parameters();
    sum_add(&sums[1], STREAMING, IN_ARGUMENTS, NULL);
    CHECK_EQUAL(questions_about_parameters() - before, 1);
    check_sums(sums, 4);
}

static uint64_t take_no_time(const uint64_t *arguments) {
    (void)arguments;
    return 0;
}

TEST(handle_that_passes_to_a_kernel_with_fewer_parameters_has_no_more_read) {
    if (!on_cpu_driver())
        skip("only the CPU driver lets a test choose a handle");
    spill_beyond_the_limit("learn");
    struct sum sums[4];
    new_sums(sums, 4);
    static struct tenure_cpu_kernel kernel = {.run = do_nothing, .nanoseconds = take_no_time};
    void *arguments[] = {&sums[0].block, &sums[1].block, &sums[2].block};
    for (kernel.parameter_count = 3; kernel.parameter_count; kernel.parameter_count--) {
        CHECK_CUDA(
            cuda.launch_kernel((CUfunction)&kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
        CHECK_CUDA(cuda.context_synchronize());
        arguments[kernel.parameter_count - 1] = (void *)8; /* where nothing is mapped */
    }
    check_sums(sums, 4);
}

TEST(one_block_can_be_larger_than_the_card) {
    ask_for_spilling("random");
    use_card_of("128MiB");
    adder_load();
    struct sum sum = new_sum(200 * MIB);
    go_round(&sum, 1, REREADING, 3);
    check_sums(&sum, 1);
    CHECK(counts().spilled_bytes < 80 * MIB);
    CHECK(free_on_card() >= 2 * MIB); /* for the driver's modules */
}

TEST(large_limit_has_large_pages_that_small_blocks_share) {
    ask_for_spilling("learn");
    CHECK(!setenv("TENURE_DEVICE_LIMIT", "1GiB", 1));
    use_device(0);
    adder_load();
    CUdeviceptr unused = new_plain(GIB);
    struct sum sums[] = {new_sum(4 * KIB), new_sum(300 * KIB), new_sum(3 * MIB), new_sum(17 * MIB)};
    CHECK_EQUAL(counts().spilled_bytes, 28 * MIB);
    go_round(sums, 4, REREADING, 12);
    /* On a GPU the kernel touches too little to be worth a move. */
    CHECK(!on_cpu_driver() || !bytes_on_host(sums[3].block, 17 * MIB));
    CHECK(!on_cpu_driver() || bytes_on_host(unused, GIB) >= 20 * MIB);
    for (size_t i = 0; i < COUNT_OF(sums); i++)
        check_sum(sums[i]);
    CHECK_OK(tenure_check());
}

TEST(spilled_addresses_are_device_memory) {
    spill_beyond_the_limit("newest");
    CUdeviceptr last = new_plain(2 * LIMIT) + 2 * LIMIT - MIB;
    CHECK_EQUAL(bytes_on_host(last, MIB), MIB);
    unsigned type = 0, other_type = 0;
    int device = -1;
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    CHECK_CUDA(cuda.pointer_attribute(&type, names[0], last));
    CHECK_CUDA(cuda.pointer_attributes(2, names, (void *[]){&other_type, &device}, last));
    CHECK(type == CU_MEMORYTYPE_DEVICE && other_type == type && device == 0);
    size_t free_bytes, total_bytes;
    CHECK_CUDA(cuda.memory_info(&free_bytes, &total_bytes));
    CHECK(free_bytes == 0 && total_bytes == LIMIT);
}

TEST(caches_are_emptied_first) {
    spill_beyond_the_limit("learn");
    CHECK_OK(tenure_free(new_block_of(new_tenant("one"), 2 * BLOCK, TENURE_DEVICE, NULL), NULL));
    void *fits = new_block_of(new_tenant("two"), 2 * BLOCK, TENURE_DEVICE, NULL);
    CHECK_EQUAL(counts().peak_spilled_bytes, 0);
    CHECK_OK(tenure_free(fits, NULL));
    new_plain(LIMIT + BLOCK);
    CHECK_EQUAL(counts().peak_spilled_bytes, BLOCK);
}

TEST(idle_memory_of_the_drivers_pools_goes_first) {
    spill_beyond_the_limit("learn");
    new_pool_with_idle(2 * BLOCK);
    new_plain(LIMIT);
    CHECK_EQUAL(counts().peak_spilled_bytes, 0);
}

TEST(past_the_spill_limit_it_runs_out_as_ever) {
    CHECK(!setenv("TENURE_SPILL_LIMIT", "20MiB", 1));
    spill_beyond_the_limit("random");
    struct sum sums[4];
    new_sums(sums, 4);
    void *block;
    CUdeviceptr plain;
    CHECK_REFUSED(tenure_alloc(&block, BLOCK, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY,
                  "16.0 MiB has been spilled, and TENURE_SPILL_LIMIT allows 4.0 MiB more");
    CHECK_RESULT(cuda.memory_alloc(&plain, BLOCK), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_RESULT(cuda.memory_alloc(&plain, SIZE_MAX), CUDA_ERROR_OUT_OF_MEMORY);
    go_round(sums, 4, REREADING, 3);
    check_sums(sums, 4);
    CHECK_EQUAL(counts().peak_spilled_bytes, BLOCK);
}

TEST(host_keeps_an_eighth_of_its_room) {
    spill_beyond_the_limit("learn");
    show_file("/proc", "meminfo", "MemAvailable: 32768 kB\n");
    void *block;
    CHECK_REFUSED(tenure_alloc(&block, LIMIT + 30 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY,
                  "the host can spare 28.0 MiB more");
    CHECK_EQUAL(counts().peak_reserved_bytes, 0);
    new_plain(LIMIT + 28 * MIB);
}

TEST(tenants_own_limit_still_holds) {
    spill_beyond_the_limit("learn");
    tenure_owner tenant = new_tenant("library");
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, 2 * LIMIT, TENURE_BOUND_RESERVED));
    new_block_of(tenant, 2 * LIMIT, TENURE_DEVICE, NULL);
    tenure_alloc_options options = {
        .size = sizeof options, .flags = TENURE_AS_TENANT, .owner = tenant};
    void *block;
    CHECK_REFUSED(tenure_alloc_with(&block, BLOCK, TENURE_DEVICE, NULL, &options),
                  TENURE_OUT_OF_MEMORY, "its own limit");
}

TEST(tenants_limit_allows_for_the_larger_pages) {
    ask_for_spilling("learn");
    use_device(0);
    tenure_owner tenant = new_tenant("library");
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, 120 * MIB, TENURE_BOUND_RESERVED));
    new_block_of(tenant, KIB, TENURE_DEVICE, NULL);
    new_block_of(tenant, 100 * MIB, TENURE_DEVICE, NULL);
    CHECK(counts().reserved_bytes <= 180 * MIB);
}

TEST(idle_memory_does_not_pile_up_on_the_host) {
    spill_beyond_the_limit("learn");
    new_plain(LIMIT + BLOCK);
    tenure_owner tenant = new_tenant("library");
    for (int i = 0; i < 100; i++) {
        CUstream stream = new_stream();
        CHECK_OK(tenure_free(new_block_of(tenant, 4 * MIB, TENURE_DEVICE, stream), stream));
    }
    CHECK(counts().peak_reserved_bytes <= counts().peak_live_bytes / 4 * 5 + 4 * MIB);
}

static size_t frames_alive(void) {
    return cpu.calls("cuMemCreate") - cpu.calls("cuMemRelease");
}

TEST(unused_host_pages_go_at_a_trim_and_when_the_host_is_short) {
    require_cpu_driver();
    spill_beyond_the_limit("learn");
    tenure_owner tenant = new_tenant("library");
    for (int round = 0; round < 2; round++) {
        CHECK_OK(tenure_free(new_block_of(tenant, LIMIT + BLOCK, TENURE_DEVICE, NULL), NULL));
        CHECK_OK(tenure_tenant_trim(tenant, TENURE_DEVICE, 0));
        CHECK_EQUAL(frames_alive() * 2 * MIB, BLOCK);
        void *pinned;
        if (round) {
            show_file("/proc", "meminfo", "MemAvailable: 8192 kB\n");
            CHECK_STATUS(tenure_alloc(&pinned, BLOCK, TENURE_PINNED, NULL), TENURE_OUT_OF_MEMORY);
        } else {
            CHECK_OK(tenure_trim());
        }
        CHECK_EQUAL(frames_alive(), 0);
    }
}

TEST(first_block_spills_where_pages_cannot_be_marked) {
    CHECK(!setenv("TENURE_CPU_WSL", "1", 1));
    require_cpu_driver();
    spill_beyond_the_limit("learn");
    struct sum sum = new_sum(2 * LIMIT);
    check_sums(&sum, 1);
}

TEST(driver_without_host_pages_runs_out_as_ever) {
    CHECK(!setenv("TENURE_CPU_HOST_PAGES", "0", 1));
    require_cpu_driver();
    spill_beyond_the_limit("learn");
    CUdeviceptr block;
    new_plain(LIMIT);
    CHECK_RESULT(cuda.memory_alloc(&block, BLOCK), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST(driver_that_cannot_fence_a_context_leaves_pages_where_they_are) {
    CHECK(!setenv("TENURE_CPU_VERSION", "12020", 1));
    require_cpu_driver();
    spill_beyond_the_limit("random");
    struct sum sums[4];
    new_sums(sums, 4);
    go_round(sums, 4, REREADING, 3);
    check_sums(sums, 4);
    CHECK_EQUAL(counts().spill_moved_bytes, 0);
}

/* ---- Wrong guesses -------------------------------------------------------------------------- */

TEST(pointers_in_memory_and_replayed_graphs_are_right_under_any_guess) {
    spill_beyond_the_limit("random");
    struct sum sums[5];
    new_sums(sums, 5);
    CUstream streams[] = {new_stream(), new_stream()};
    begin_capture(streams[0]);
    sum_add(&sums[0], STREAMING, IN_ARGUMENTS, streams[0]);
    sum_add(&sums[4], STREAMING, THROUGH_MEMORY, streams[0]);
    CUgraphExec graph = end_capture(streams[0]);
    for (int turn = 0; turn < 12; turn++) {
        CHECK_CUDA(cuda.graph_launch(graph, streams[0]));
        for (int i = 1; i < 4; i++)
            sum_add(&sums[i], REREADING, (enum naming)(i - 1), streams[1]);
    }
    sums[0].value = sums[4].value = 12;
    check_sums(sums, 5);
    CHECK(counts().spill_moved_bytes > LIMIT);
}

TEST(capture_spills_without_breaking) {
    spill_beyond_the_limit("random");
    struct sum sums[4];
    new_sums(sums, 3);
    CUstream stream = new_stream(), other = new_stream();
    begin_capture(stream);
    sums[3] = (struct sum){(uintptr_t)new_block(BLOCK, TENURE_DEVICE, stream), BLOCK, 0};
    fill((void *)sums[3].block, BLOCK, 0, stream);
    sum_add(&sums[3], REREADING, IN_ARGUMENTS, stream);
    for (int i = 0; i < 8; i++)
        sum_add(&sums[i % 3], REREADING, IN_ARGUMENTS, other);
    CHECK_CUDA(cuda.graph_launch(end_capture(stream), stream));
    check_sums(sums, 4);
}

TEST(stitched_block_moves_at_both_of_its_addresses) {
    spill_beyond_the_limit("random");
    void *blocks[3];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = new_block(BLOCK, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(blocks[0], NULL));
    CHECK_OK(tenure_free(blocks[2], NULL));
    char *joined = new_block(2 * BLOCK, TENURE_DEVICE, NULL);
    CHECK(joined + 2 * BLOCK <= (char *)blocks[0] || joined >= (char *)blocks[2] + BLOCK);
    struct sum sums[] = {sum_in((uintptr_t)joined, 2 * BLOCK), sum_in((uintptr_t)blocks[1], BLOCK),
                         new_sum(2 * BLOCK)};
    go_round(sums, 3, REREADING, 8);
    check_sums(sums, 3);
    CHECK(counts().spill_moved_bytes > LIMIT);
}

TEST(in_kernel_heap_can_spill) {
    spill_beyond_the_limit("random");
    struct sum sums[3];
    new_sums(sums, 3);
    struct job job = new_job(use_heap(8 * MIB), 64, 16, 4 * KIB);
    run(job, ALLOCATE);
    go_round(sums, 3, REREADING, 6);
    CHECK(counts().spill_moved_bytes);
    run(job, VERIFY | FREE);
    CHECK_OK(tenure_check());
}

static void *work_alone(void *context) {
    CHECK_CUDA(cuda.context_set_current(context));
    CUstream stream = new_stream();
    for (int round = 0; round < 4; round++) {
        struct sum sum = new_sum(BLOCK + (size_t)round * MIB);
        for (int i = 0; i < 6; i++)
            sum_add(&sum, REREADING, (enum naming)(i % 3), stream);
        if (round == 2)
            CHECK_OK(tenure_pause(NULL));
        check_sum(sum);
        CHECK_CUDA(cuda.memory_free(sum.block));
    }
    return NULL;
}

TEST(threads_allocate_launch_and_pause_at_once) {
    CHECK(!setenv("TENURE_CONTROL", "on", 1));
    spill_beyond_the_limit("random");
    struct sum kept = new_sum(2 * BLOCK);
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, work_alone, current_context()), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK_EQUAL(pthread_join(threads[i], NULL), 0);
    check_sum(kept);
    CHECK(counts().spill_moved_bytes);
    CHECK_CUDA(cuda.memory_free(kept.block));
    check_all_returned();
    CHECK_EQUAL(counts().spilled_bytes, 0);
}

TEST(kernel_that_waits_for_a_later_launch_gets_it) {
    spill_beyond_the_limit("random");
    struct sum sums[4];
    new_sums(sums, 4);
    CUstream stream = new_stream();
    struct gate kernel = gate_close(new_stream(), GATE_LONG);
    for (int i = 0; i < 8; i++)
        sum_add(&sums[i % 4], REREADING, IN_ARGUMENTS, stream);
    CHECK(gate_open(kernel));
    CHECK_EQUAL(counts().spill_moved_bytes, 0);
    check_sums(sums, 4);
}

static void add_late(const uint64_t *arguments) {
    sleep_milliseconds(GATE_BRIEF);
    ++*(uint64_t *)arguments[1];
}

static const struct tenure_cpu_kernel late_adder = {add_late, take_no_time, 2, false};

/* As in `kernel(x.contiguous().data_ptr())`. The job fits again, so its caches are emptied while
 * the launch waits for earlier work. */
TEST(launch_that_waits_for_a_move_keeps_the_block_that_was_just_freed) {
    require_cpu_driver();
    CHECK(!setenv("TENURE_CONTROL", "on", 1));
    spill_beyond_the_limit("newest");
    tenure_owner tenant = new_tenant("library");
    void *cached = new_block_of(tenant, 2 * BLOCK, TENURE_DEVICE, NULL);
    void *temporary = new_block_of(tenant, BLOCK, TENURE_DEVICE, NULL);
    struct sum sum = new_sum(BLOCK);
    CHECK_OK(tenure_free(cached, NULL));
    sleep_milliseconds(1000);
    gate_close(NULL, 1200);
    for (int i = 0; i < 8; i++)
        sum_add(&sum, REREADING, IN_ARGUMENTS, NULL);
    CHECK_OK(tenure_set_option("spill_policy", "learn"));
    CHECK_OK(tenure_free(temporary, NULL));
    CHECK_CUDA(cuda.launch_kernel((CUfunction)&late_adder, 1, 1, 1, 1, 1, 1, 0, NULL,
                                  (void *[]){&sum.block, (void *)&temporary}, NULL));
    check_sum(sum);
}

TEST(buffer_whose_size_is_an_int_is_read_no_further) {
    require_cpu_driver();
    spill_beyond_the_limit("learn");
    struct sum sum = sum_in(new_plain(LIMIT + BLOCK), KIB);
    uint64_t words[] = {0, sum.block};
    int size_and_its_neighbour[] = {sizeof words, 1};
    void *packed[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, words, CU_LAUNCH_PARAM_BUFFER_SIZE,
                      size_and_its_neighbour, CU_LAUNCH_PARAM_END};
    CHECK_CUDA(
        cuda.launch_kernel((CUfunction)&late_adder, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, packed));
    sum.value++;
    check_sum(sum);
}

/* ---- Coming home, and the rest of Tenure ---------------------------------------------------- */

TEST(pages_come_home_at_the_next_launch_after_a_trim) {
    spill_beyond_the_limit("learn");
    struct sum sums[4];
    new_sums(sums, 4);
    CHECK_CUDA(cuda.memory_free(sums[0].block));
    CHECK_OK(tenure_trim());
    go_round(sums + 1, 1, STREAMING, 1);
    CHECK_EQUAL(counts().spilled_bytes, 0);
    check_sums(sums + 1, 3);
}

TEST(pages_come_home_in_a_silent_process_whose_cache_has_the_room) {
    CHECK(!setenv("TENURE_CONTROL", "on", 1));
    spill_beyond_the_limit("learn");
    void *tensor = new_block_of(new_tenant("library"), LIMIT, TENURE_DEVICE, NULL);
    struct sum sum = new_sum(BLOCK);
    go_round(&sum, 1, STREAMING, 1);
    CHECK_OK(tenure_free(tensor, NULL));
    CHECK_EVENTUALLY(!counts().spilled_bytes);
    check_sums(&sum, 1);
}

TEST(lowered_limit_sends_more_away) {
    spill_beyond_the_limit("learn");
    struct sum sums[4];
    new_sums(sums, 4);
    CHECK_OK(tenure_set_option("device_limit", "32MiB"));
    CHECK_EVENTUALLY((go_round(sums, 1, STREAMING, 1), counts().spilled_bytes == 2 * BLOCK));
    check_sums(sums, 4);
}

TEST(pause_saves_what_is_on_the_card_and_leaves_the_rest) {
    spill_beyond_the_limit("random");
    struct sum sums[5];
    new_sums(sums, 5);
    for (int round = 0; round < 4; round++) {
        go_round(sums, 5, REREADING, 1);
        tenure_pause_info info = {.size = sizeof info};
        CHECK_OK(tenure_pause(&info));
        CHECK(info.saved_bytes == LIMIT && !info.staying_bytes);
        if (round % 2)
            CHECK_OK(tenure_resume());
    }
    check_sums(sums, 5);
    CHECK_OK(tenure_pause(NULL));
    for (size_t i = 0; i < COUNT_OF(sums); i++)
        CHECK_CUDA(cuda.memory_free(sums[i].block));
    check_all_returned();
}

TEST(spilled_block_can_be_sent_and_then_stays) {
    struct process importer = process_start();
    spill_beyond_the_limit("random");
    struct sum sums[3];
    new_sums(sums, 3);
    struct parcel parcel = {.kind = TENURE_DEVICE, .bytes = BLOCK, .value = OLD};
    parcel_create(&parcel);
    struct parcel opened = open_in(importer, parcel);
    go_round(sums, 3, REREADING, 4);
    CHECK_EQUAL(bytes_on_host((uintptr_t)parcel.block, BLOCK), BLOCK);
    opened.value = parcel.value = NEW;
    RUN_IN(importer, parcel_write, &opened);
    parcel_check(&parcel);
    process_finish(importer);
}
