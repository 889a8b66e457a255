/* Stream-ordered allocations: the default pool's are served, and its attributes still count. */
#include "stand_in/unchanged.h"

#include <pthread.h>

static void set_threshold(cuuint64_t bytes) {
    CHECK_CUDA(cuda.pool_set_attribute(default_pool(), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes));
}

TEST(default_pool_is_served_by_either_call) {
    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr first = new_ordered(1000, stream), second = 0;
    CHECK_CUDA(cuda.pool_alloc_async(&second, 2000, default_pool(), stream));
    CHECK(is_served(first) && is_served(second));
    CUmemoryPool pool = NULL;
    CHECK_CUDA(cuda.pointer_attribute(&pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, first));
    CHECK(pool == default_pool());
    CHECK_EQUAL(pool_count(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 3000);
    CHECK_CUDA(cuda.free_async(first, stream));
    CHECK_EQUAL(new_ordered(1000, stream), first);
}

TEST(another_stream_gets_a_block_only_behind_its_work) {
    use_small_pool();
    CUstream stream = new_stream(), rival = new_stream();
    CUdeviceptr block = new_ordered(POOL, stream);
    struct race race = race_begin(stream, false);
    fill((void *)block, POOL, OLD, stream);
    CHECK_CUDA(cuda.free_async(block, stream));
    CUdeviceptr next = new_ordered(POOL, rival);
    fill((void *)next, POOL, NEW, rival);
    race_end(race, rival);
    CHECK_FILLED((void *)next, POOL, NEW);
}

static void free_behind_a_gate(void *argument) {
    struct gate *gate = argument;
    use_device(0);
    PFN_cuMemAllocAsync_v11020 allocate = find_per_thread_call("cuMemAllocAsync", 11020);
    PFN_cuMemFreeAsync_v11020 release = find_per_thread_call("cuMemFreeAsync", 11020);
    CUdeviceptr block = 0;
    CHECK_CUDA(allocate(&block, POOL, NULL));
    CHECK(is_served(block));
    *gate = gate_close(CU_STREAM_PER_THREAD, GATE_BRIEF);
    fill((void *)block, POOL, OLD, CU_STREAM_PER_THREAD);
    CHECK_CUDA(release(block, NULL));
}

static void allocate_and_fill(void *argument) {
    use_device(0);
    PFN_cuMemAllocAsync_v11020 allocate = find_per_thread_call("cuMemAllocAsync", 11020);
    CHECK_CUDA(allocate(argument, POOL, NULL));
    fill((void *)*(CUdeviceptr *)argument, POOL, NEW, CU_STREAM_PER_THREAD);
}

/* Taken for the legacy stream, the block would be reused at once. */
TEST(null_stream_of_a_per_thread_call_is_that_threads) {
    use_small_pool();
    struct gate gate;
    CUdeviceptr next = 0;
    run_on_thread(free_behind_a_gate, &gate);
    allocate_and_fill(&next);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED((void *)next, POOL, NEW);
}

TEST(plain_free_of_an_ordered_block_does_not_wait) {
    use_device(0);
    CUdeviceptr block = new_ordered(MIB, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    CHECK_CUDA(cuda.memory_free(block));
    CHECK(gate_open(gate));
    check_all_returned();
}

TEST(small_blocks_leave_the_reserved_count_as_it_is) {
    use_device(0);
    new_ordered(KIB, NULL);
    uint64_t reserved = pool_count(default_pool(), CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    new_ordered(4 * KIB, NULL);
    CHECK_EQUAL(pool_count(default_pool(), CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), reserved);
    CHECK_EQUAL(pool_count(default_pool(), CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 5 * KIB);
}

TEST(threshold_decides_what_a_synchronize_gives_back) {
    use_device(0);
    size_t bytes = 2 * share_kept() / (2 * MIB) * (2 * MIB);
    set_threshold(UINT64_MAX);
    CHECK_CUDA(cuda.free_async(new_ordered(bytes, NULL), NULL));
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    CHECK(reserved_on_card() >= bytes);
    CHECK_EQUAL(pool_count(default_pool(), CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), bytes);
    set_threshold(0);
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    CHECK(reserved_on_card() <= share_kept());
    CHECK_EQUAL(pool_count(default_pool(), CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
    CHECK_EQUAL(pool_count(default_pool(), CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH), bytes);
    CHECK_CUDA(cuda.pool_trim(default_pool(), 0));
    CHECK(reserved_on_card() <= 2 * MIB);
}

TEST(loop_that_synchronizes_keeps_its_pages) {
    require_cpu_driver();
    use_device(0);
    uint64_t creations = 0;
    for (int round = 0; round < 40; round++) {
        CHECK_CUDA(cuda.free_async(new_ordered(share_kept() / 4, NULL), NULL));
        CHECK_CUDA(cuda.stream_synchronize(NULL));
        creations = round ? creations : cpu.calls("cuMemCreate");
    }
    CHECK_EQUAL(cpu.calls("cuMemCreate"), creations);
}

TEST(pool_that_may_reuse_less_is_the_drivers) {
    use_device(0);
    CUdeviceptr before = new_ordered(MIB, NULL);
    CHECK_CUDA(cuda.pool_set_attribute(default_pool(), CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC,
                                       &(int){0}));
    CUdeviceptr after = new_ordered(MIB, NULL);
    CHECK(is_served(before) && !is_served(after));
    CHECK_EQUAL(pool_count(default_pool(), CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 2 * MIB);
    CHECK(live_bytes_of("CUDA driver") >= MIB);
    CHECK_CUDA(cuda.free_async(before, NULL));
    CHECK_CUDA(cuda.free_async(after, NULL));
    CHECK_CUDA(cuda.context_synchronize());
    check_all_returned();
}

TEST(pool_of_the_programs_own_is_counted_and_limited) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "256MiB"));
    CUmemoryPool pool = new_pool();
    CHECK_CUDA(cuda.device_set_pool(0, pool));
    CHECK_CUDA(cuda.memory_free(new_plain(192 * MIB)));
    CUdeviceptr block = new_ordered(192 * MIB, NULL), more;
    CHECK(!is_served(block));
    CHECK_EQUAL(live_bytes_of("CUDA driver"),
                pool_count(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT));
    CHECK(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes <= 256 * MIB);
    CHECK_RESULT(cuda.alloc_async(&more, 128 * MIB, NULL), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_RESULT(cuda.memory_alloc(&more, 128 * MIB), CUDA_ERROR_OUT_OF_MEMORY);

    /* What it keeps idle gives way, as it does on a full card. */
    CHECK_CUDA(cuda.pool_set_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                       &(cuuint64_t){UINT64_MAX}));
    CHECK_CUDA(cuda.free_async(block, NULL));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_CUDA(cuda.memory_free(new_plain(128 * MIB)));
    CHECK_CUDA(cuda.pool_destroy(pool));
    CHECK(is_served(block = new_ordered(KIB, NULL)));
    CHECK_CUDA(cuda.free_async(block, NULL));
    check_all_returned();
}

static void use_limit_of_64_mib(void) {
    use_card_of("256MiB");
    CHECK_OK(tenure_set_option("device_limit", "64MiB"));
}

/* The synchronize has Tenure ask the driver what the pool has reserved. */
static void take_exactly_the_rest(void *unused) {
    (void)unused;
    use_device(0);
    CHECK_CUDA(cuda.context_synchronize());
    CUmemGenericAllocationHandle rest = new_page(24 * MIB);
    CHECK_RESULT(cuda.memory_alloc(&(CUdeviceptr){0}, 1), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_CUDA(cuda.page_release(rest));
}

static void take_the_rest_on_another_thread(void *unused) {
    run_on_thread(take_exactly_the_rest, unused);
}

TEST(pool_that_is_growing_counts_once) {
    use_limit_of_64_mib();
    for (enum tenure_cpu_moment moment = TENURE_CPU_BEFORE; moment <= TENURE_CPU_AFTER; moment++) {
        CUmemoryPool pool = new_pool();
        CUdeviceptr block;
        CHECK_CUDA(
            cpu.pause("cuMemAllocFromPoolAsync", 1, moment, take_the_rest_on_another_thread, NULL));
        CHECK_CUDA(cuda.pool_alloc_async(&block, 40 * MIB, pool, NULL));
        take_exactly_the_rest(NULL);
        CHECK_CUDA(cuda.free_async(block, NULL));
        CHECK_CUDA(cuda.context_synchronize());
        CHECK_CUDA(cuda.pool_destroy(pool));
    }
}

TEST(pool_that_fails_to_grow_keeps_no_room) {
    use_limit_of_64_mib();
    CUmemoryPool pool = new_pool();
    CHECK_CUDA(cpu.fail("cuMemAllocFromPoolAsync", 1, CUDA_ERROR_INVALID_VALUE, false));
    CHECK_RESULT(cuda.pool_alloc_async(&(CUdeviceptr){0}, 40 * MIB, pool, NULL),
                 CUDA_ERROR_INVALID_VALUE);
    new_plain(64 * MIB);
}

static void *take_half_of_the_limit(void *unused) {
    use_device(0);
    new_page(32 * MIB);
    return unused;
}

static void let_another_thread_run_short(void *thread) {
    CHECK_EQUAL(pthread_create(thread, NULL, take_half_of_the_limit, NULL), 0);
    sleep_milliseconds(GATE_BRIEF);
}

TEST(room_that_one_thread_gets_from_a_pool_serves_another_too) {
    use_limit_of_64_mib();
    new_pool_with_idle(64 * MIB);
    pthread_t other;
    CHECK_CUDA(
        cpu.pause("cuMemPoolTrimTo", 1, TENURE_CPU_BEFORE, let_another_thread_run_short, &other));
    take_half_of_the_limit(NULL);
    CHECK_EQUAL(pthread_join(other, NULL), 0);
}

TEST(pools_idle_memory_gives_way_to_a_library_with_an_adapter) {
    use_card_of("256MiB");
    tenure_owner tenant = new_tenant("library");
    new_pool_with_idle(192 * MIB);
    CHECK_OK(tenure_free(new_block_of(tenant, 192 * MIB, TENURE_DEVICE, NULL), NULL));

    CHECK_OK(tenure_set_option("device_limit", "64MiB"));
    new_pool_with_idle(48 * MIB);
    new_block_of(tenant, 48 * MIB, TENURE_DEVICE, NULL);
}

TEST(graphs_memory_is_the_drivers_and_is_counted_from_its_launch) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "256MiB"));
    CHECK_CUDA(cuda.memory_free(new_plain(192 * MIB)));
    CUstream stream = new_stream();
    CUdeviceptr block;
    begin_capture(stream);
    CHECK_RESULT(cuda.alloc_async(&block, 512 * MIB, stream), CUDA_ERROR_OUT_OF_MEMORY);
    block = new_ordered(128 * MIB, stream);
    fill((void *)block, KIB, NEW, stream);
    CHECK_CUDA(cuda.free_async(block, stream));
    CUgraphExec graph = end_capture(stream);
    CHECK_CUDA(cuda.graph_launch(graph, stream));
    CHECK(live_bytes_of("CUDA driver") >= 128 * MIB);
    CHECK(reserved_on_card() <= 256 * MIB);
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_CUDA(cuda.executable_destroy(graph));
    CHECK_CUDA(cuda.graph_memory_trim(0));
    check_all_returned();
}

TEST(access_to_the_default_pool_reaches_tenures_pages) {
    require_devices(2);
    use_device(0);
    CUdeviceptr block = new_ordered(MIB, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 1},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK_CUDA(cuda.pool_set_access(default_pool(), &access, 1));
    use_device(1);
    fill((void *)block, MIB, NEW, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED((void *)block, MIB, NEW);
}
